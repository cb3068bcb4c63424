#include "harness/emulator/gpu/busy_ranges.h"

#include <algorithm>
#include <span>

namespace ranktest::internal::gpu {

void BusyRanges::Range::Set(std::uintptr_t new_begin, std::uintptr_t new_end, bool new_write) {
  begin = new_begin;
  write = new_write;
  end = new_end;
}

std::size_t BusyRanges::Add(std::uintptr_t begin, std::uintptr_t end, bool write) {
  const std::size_t count = count_;
  if (free_.empty() && (arrays_.empty() || count == arrays_.back().size())) {
    std::vector<Range>& larger = arrays_.emplace_back(std::max<std::size_t>(16, 2 * count));
    for (std::size_t i = 0; i < count; ++i)
      larger[i].Set(ranges_[i].begin, ranges_[i].end, ranges_[i].write);
    ranges_ = larger.data();
  }
  if (free_.empty()) free_.push_back(count_++);
  const std::size_t slot = free_.back();
  free_.pop_back();
  ranges_[slot].Set(begin, end, write);
  lowest_ = std::min(lowest_.load(), begin);
  highest_ = std::max(highest_.load(), end);
  return slot;
}

void BusyRanges::Remove(std::size_t slot) {
  ranges_[slot].end = 0;
  free_.push_back(slot);
  if (free_.size() < count_) return;
  free_.clear();
  count_ = 0;
}

bool BusyRanges::MayConflict(std::uintptr_t begin, std::size_t bytes, bool write) const {
  if (begin >= highest_ || begin + bytes <= lowest_) return false;
  // The count first, so that the array is long enough.
  const std::size_t count = count_;
  return std::ranges::any_of(std::span(ranges_.load(), count), [&](const Range& range) {
    return begin < range.end && range.begin < begin + bytes && (write || range.write);
  });
}

}  // namespace ranktest::internal::gpu
