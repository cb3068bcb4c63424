#include "harness/emulator/gpu/guarded_pages.h"

#include <algorithm>
#include <mutex>

#include "harness/emulator/gpu/address_space.h"
#include "harness/emulator/gpu/range_table.h"

namespace ranktest::internal::gpu {
namespace {

constinit std::mutex table_mutex;
constinit std::atomic<RangeTable*> table_of_pages{nullptr};

Rights RightsFor(const std::array<std::atomic<int>, 3>& claims) {
  const auto& [readers, writers, borrowers] = claims;
  if (borrowers > 0) return Rights::kAll;
  if (writers > 0) return Rights::kNone;
  return readers > 0 ? Rights::kRead : Rights::kAll;
}

}  // namespace

GuardedPages::GuardedPages(std::uintptr_t begin, std::uintptr_t end, char* second)
    : begin_(begin), second_(second), pages_((end - begin) / PageSize()) {
  const std::scoped_lock lock(table_mutex);
  if (table_of_pages == nullptr) table_of_pages = new RangeTable;
  slot_ = table_of_pages.load()->Add(begin, end, AddressOf(this));
}

GuardedPages::~GuardedPages() {
  const std::scoped_lock lock(table_mutex);
  table_of_pages.load()->Remove(slot_);
}

bool GuardedPages::AnyExist() { return table_of_pages != nullptr; }

GuardedPages* GuardedPages::Find(std::uintptr_t address) {
  const RangeTable* const table = table_of_pages;
  return table == nullptr ? nullptr
                          : reinterpret_cast<GuardedPages*>(AsPointer(table->Find(address, 1)));
}

std::size_t GuardedPages::IndexOf(std::uintptr_t address) const {
  return std::min(pages_.size(), (std::max(address, begin_) - begin_) / PageSize());
}

void GuardedPages::Count(Claim claim, int change, std::uintptr_t begin, std::uintptr_t end) {
  const std::size_t last = IndexOf(RoundUp(end, PageSize()));
  std::size_t changed_from = last;
  std::size_t changed_to = 0;
  for (std::size_t i = IndexOf(begin); i < last; ++i) {
    const Rights before = RightsFor(pages_[i]);
    pages_[i].at(static_cast<std::size_t>(claim)) += change;
    if (RightsFor(pages_[i]) == before) continue;
    changed_from = std::min(changed_from, i);
    changed_to = i + 1;
  }
  Apply(changed_from, changed_to);
}

void GuardedPages::Apply(std::size_t first, std::size_t last) const {
  while (first < last) {
    const Rights rights = RightsFor(pages_[first]);
    const auto end_of_same = [&](std::size_t limit) {
      std::size_t end = first;
      while (end < limit && RightsFor(pages_[end]) == rights) ++end;
      return end;
    };
    const std::size_t end = end_of_same(last);
    Protect(begin_ + first * PageSize(), begin_ + end * PageSize(), rights);
    // Another thread may have changed the claims meanwhile, and this would then undo its work.
    first = end_of_same(end);
  }
}

bool GuardedPages::IsClaimed(std::uintptr_t address) const {
  return RightsFor(pages_[IndexOf(address)]) != Rights::kAll;
}

void GuardedPages::Open(std::uintptr_t address) {
  const std::uintptr_t page = address / PageSize() * PageSize();
  Protect(page, page + PageSize(), Rights::kAll);
}

void GuardedPages::Close(std::uintptr_t address) const {
  Apply(IndexOf(address), IndexOf(address) + 1);
}

void GuardedPages::OpenForGood(std::uintptr_t address) {
  constexpr int kMoreThanAllLoans = 1 << 24;
  std::atomic<int>& borrowers = pages_[IndexOf(address)].back();
  if (borrowers < kMoreThanAllLoans) borrowers += kMoreThanAllLoans;
  Open(address);
}

}  // namespace ranktest::internal::gpu
