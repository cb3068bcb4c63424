// The bytes that a strided tensor covers, to tell whether a write touches a call in flight.
#pragma once

#include <cstdint>
#include <utility>
#include <vector>

namespace ranktest::internal {

class ByteRegion {
 public:
  // Strides are in elements, and none is negative.
  ByteRegion(std::uintptr_t start, std::int64_t element_size,
             const std::vector<std::int64_t>& sizes, const std::vector<std::int64_t>& strides);

  // Exact: two columns of one matrix do not overlap.
  bool Overlaps(const ByteRegion& other) const;
  // May say no for a region with gaps that does cover `other`.
  bool Covers(const ByteRegion& other) const;

 private:
  // Whether a byte of [begin, end) is in the part that starts at `base` and spans the dimensions
  // from `dimension` on.
  bool Touches(std::size_t dimension, std::uintptr_t base, std::uintptr_t begin,
               std::uintptr_t end) const;
  bool AnyRunTouches(std::size_t dimension, std::uintptr_t base, const ByteRegion& other) const;
  std::uintptr_t Extent(std::size_t dimension) const;

  struct Dimension {
    std::uintptr_t stride;  // In bytes.
    std::uintptr_t size;
  };
  std::uintptr_t start_;
  std::uintptr_t run_;                 // The length of each unbroken run. 0 if the region is empty.
  std::vector<Dimension> dimensions_;  // Over which the runs repeat, the widest stride first.
};

}  // namespace ranktest::internal
