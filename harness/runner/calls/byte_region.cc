#include "harness/runner/calls/byte_region.h"

#include <algorithm>
#include <functional>

namespace ranktest::internal {

ByteRegion::ByteRegion(std::uintptr_t start, std::int64_t element_size,
                       const std::vector<std::int64_t>& sizes,
                       const std::vector<std::int64_t>& strides)
    : start_(start), run_(static_cast<std::uintptr_t>(element_size)) {
  for (std::size_t i = 0; i < sizes.size(); ++i) {
    if (sizes[i] == 0) run_ = 0;
    if (sizes[i] > 1 && strides[i] > 0) {
      dimensions_.push_back({static_cast<std::uintptr_t>(strides[i] * element_size),
                             static_cast<std::uintptr_t>(sizes[i])});
    }
  }
  std::ranges::sort(dimensions_, std::greater(), &Dimension::stride);
  while (!dimensions_.empty() && dimensions_.back().stride <= run_) {
    run_ += dimensions_.back().stride * (dimensions_.back().size - 1);
    dimensions_.pop_back();
  }
}

std::uintptr_t ByteRegion::Extent(std::size_t dimension) const {
  std::uintptr_t extent = run_;
  for (std::size_t i = dimension; i < dimensions_.size(); ++i) {
    extent += dimensions_[i].stride * (dimensions_[i].size - 1);
  }
  return extent;
}

bool ByteRegion::Touches(std::size_t dimension, std::uintptr_t base, std::uintptr_t begin,
                         std::uintptr_t end) const {
  if (end <= base || base + Extent(dimension) <= begin) return false;
  if (dimension == dimensions_.size()) return true;
  const auto [stride, size] = dimensions_[dimension];
  const std::uintptr_t first_end = base + Extent(dimension + 1);
  for (std::uintptr_t i = begin < first_end ? 0 : (begin - first_end) / stride;
       i < size && base + i * stride < end; ++i) {
    if (Touches(dimension + 1, base + i * stride, begin, end)) return true;
  }
  return false;
}

bool ByteRegion::AnyRunTouches(std::size_t dimension, std::uintptr_t base,
                               const ByteRegion& other) const {
  if (!other.Touches(0, other.start_, base, base + Extent(dimension))) return false;
  if (dimension == dimensions_.size()) return true;
  const auto [stride, size] = dimensions_[dimension];
  for (std::uintptr_t i = 0; i < size; ++i) {
    if (AnyRunTouches(dimension + 1, base + i * stride, other)) return true;
  }
  return false;
}

bool ByteRegion::Overlaps(const ByteRegion& other) const {
  return run_ != 0 && other.run_ != 0 && AnyRunTouches(0, start_, other);
}

bool ByteRegion::Covers(const ByteRegion& other) const {
  if (other.run_ == 0) return false;
  if (!dimensions_.empty())
    return start_ == other.start_ && run_ == other.run_ && dimensions_ == other.dimensions_;
  return start_ <= other.start_ && other.end() <= end();
}

}  // namespace ranktest::internal
