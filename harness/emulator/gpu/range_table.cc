#include "harness/emulator/gpu/range_table.h"

#include <algorithm>
#include <span>

namespace ranktest::internal::gpu {

void RangeTable::Range::Set(std::uintptr_t new_begin, std::uintptr_t new_end,
                            std::uintptr_t new_note) {
  begin = new_begin;
  note = new_note;
  end = new_end;
}

std::size_t RangeTable::Add(std::uintptr_t begin, std::uintptr_t end, std::uintptr_t note) {
  const std::size_t count = count_;
  if (free_.empty() && (arrays_.empty() || count == arrays_.back().size())) {
    std::vector<Range>& larger = arrays_.emplace_back(std::max<std::size_t>(16, 2 * count));
    for (std::size_t i = 0; i < count; ++i)
      larger[i].Set(ranges_[i].begin, ranges_[i].end, ranges_[i].note);
    ranges_ = larger.data();
  }
  if (free_.empty()) free_.push_back(count_++);
  const std::size_t slot = free_.back();
  free_.pop_back();
  ranges_[slot].Set(begin, end, note);
  lowest_ = std::min(lowest_.load(), begin);
  highest_ = std::max(highest_.load(), end);
  return slot;
}

void RangeTable::Remove(std::size_t slot) {
  ranges_[slot].end = 0;
  free_.push_back(slot);
  if (free_.size() < count_) return;
  free_.clear();
  count_ = 0;
}

std::uintptr_t RangeTable::Find(std::uintptr_t begin, std::size_t bytes,
                                std::uintptr_t bits) const {
  if (begin >= highest_ || begin + bytes <= lowest_) return 0;
  // The count first, so that the array is long enough.
  const std::size_t count = count_;
  for (const Range& range : std::span(ranges_.load(), count)) {
    if (begin >= range.end || range.begin >= begin + bytes) continue;
    if (const std::uintptr_t note = range.note; (note & bits) != 0) return note;
  }
  return 0;
}

}  // namespace ranktest::internal::gpu
