#include "harness/frontends/python/set_table.h"

#include <algorithm>
#include <bit>

namespace ranktest::internal::python {
namespace {

// The slots in which Python 3.11 to 3.13 seek a hash, until one has never been used: ten in a row
// where they fit, and then those after a jump that takes in more of its bits.
class Search {
 public:
  Search(Py_hash_t hash, std::size_t size) : bits_(hash), size_(size), start_(bits_ % size) {}

  std::size_t NextUnused(const std::vector<setentry>& table) {
    while (table[start_ + step_].key != nullptr) {
      if (++step_ < kRow && start_ + kRow <= size_) continue;
      bits_ >>= 5;
      start_ = (start_ * 5 + 1 + bits_) % size_;
      step_ = 0;
    }
    return start_ + step_;
  }

 private:
  static constexpr std::size_t kRow = 10;

  std::size_t bits_;
  std::size_t size_;
  std::size_t start_;
  std::size_t step_ = 0;
};

}  // namespace

std::vector<setentry> LaidOutByHashes(std::span<const setentry> table) {
  std::vector<setentry> entries;
  std::ranges::copy_if(table, std::back_inserter(entries), IsInUse);
  std::ranges::stable_sort(entries, {}, &setentry::hash);
  std::vector<setentry> plain(std::max<std::size_t>(16, std::bit_ceil(2 * entries.size())));
  for (const setentry& entry : entries)
    plain[Search(entry.hash, plain.size()).NextUnused(plain)] = entry;
  return plain;
}

std::vector<setentry> Rearranged(std::span<const setentry> table, std::size_t moved,
                                 const setentry& removed) {
  std::vector<setentry> others;
  std::ranges::copy_if(table, std::back_inserter(others), IsInUse);
  const setentry own = others.at(moved);
  others.erase(others.begin() + static_cast<std::ptrdiff_t>(moved));

  // Twice the size stirs the order of many entries, but may keep that of a few. So the one that
  // must move is pushed on, past removed entries, while the table has room for those.
  const std::size_t largest = std::max<std::size_t>(4 * table.size(), 2048);
  for (std::size_t size = 2 * table.size(); size <= largest; size *= 2) {
    std::vector<setentry> larger(size);
    for (const setentry& entry : others)
      larger[Search(entry.hash, size).NextUnused(larger)] = entry;
    Search search(own.hash, size);
    for (std::size_t filled = others.size(); filled < size / 2; ++filled) {
      const auto slot = larger.begin() + static_cast<std::ptrdiff_t>(search.NextUnused(larger));
      const bool has_moved =
          std::cmp_not_equal(std::count_if(larger.begin(), slot, IsInUse), moved);
      *slot = has_moved ? own : removed;
      if (has_moved) return larger;
    }
  }
  return {};
}

}  // namespace ranktest::internal::python
