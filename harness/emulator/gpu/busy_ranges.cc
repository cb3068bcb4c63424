#include "harness/emulator/gpu/busy_ranges.h"

#include <algorithm>

namespace ranktest::internal {

void BusyRanges::Range::CopyFrom(const Range& other) {
  begin = other.begin.load();
  end = other.end.load();
  write = other.write.load();
  owner = other.owner;
  launch = other.launch;
}

void BusyRanges::Add(const void* owner, const Access& access) {
  const std::size_t count = count_;
  if (arrays_.empty() || count == arrays_.back().size()) {
    std::vector<Range>& larger = arrays_.emplace_back(std::max<std::size_t>(16, 2 * count));
    for (std::size_t i = 0; i < count; ++i) larger[i].CopyFrom(ranges_[i]);
    ranges_ = larger.data();
  }
  ranges_[count].CopyFrom(
      {access.region.begin(), access.region.end(), access.write, owner, access.launch});
  lowest_ = std::min(lowest_.load(), access.region.begin());
  highest_ = std::max(highest_.load(), access.region.end());
  count_ = count + 1;
}

void BusyRanges::RemoveIf(const std::function<bool(const void*, const Launch&)>& is_over) {
  std::size_t kept = 0;
  for (std::size_t i = 0; i < count_; ++i) {
    if (!is_over(ranges_[i].owner, ranges_[i].launch)) ranges_[kept++].CopyFrom(ranges_[i]);
  }
  count_ = kept;
}

bool BusyRanges::MayConflict(std::uintptr_t begin, std::size_t bytes, bool write) const {
  if (begin >= highest_ || begin + bytes <= lowest_) return false;
  // The count first, so that the array is long enough. And from the back, since RemoveIf() moves
  // ranges to the front.
  std::size_t i = count_;
  for (const Range* const ranges = ranges_; i-- > 0;) {
    const Range& range = ranges[i];
    if (begin < range.end && range.begin < begin + bytes && (write || range.write)) return true;
  }
  return false;
}

}  // namespace ranktest::internal
