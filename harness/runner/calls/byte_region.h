// The bytes that a strided tensor covers, to tell whether a write touches a call in flight.
#pragma once

#include <cstdint>
#include <utility>
#include <vector>

namespace ranktest::internal {

// Where each begins and ends, in their order.
using ByteRuns = std::vector<std::pair<std::uintptr_t, std::uintptr_t>>;

class ByteRegion {
 public:
  // Strides are in elements, and none is negative.
  ByteRegion(std::uintptr_t start, std::int64_t element_size,
             const std::vector<std::int64_t>& sizes, const std::vector<std::int64_t>& strides);
  static ByteRegion Between(std::uintptr_t begin, std::uintptr_t end) {
    return {begin, static_cast<std::int64_t>(end - begin), {}, {}};
  }

  // The bounds of its bytes. They are equal if it has none.
  std::uintptr_t begin() const { return start_; }
  std::uintptr_t end() const { return run_ == 0 ? start_ : start_ + Extent(0); }
  bool has_gaps() const { return !dimensions_.empty(); }

  // Exact: two columns of one matrix do not overlap.
  bool Overlaps(const ByteRegion& other) const;
  // May say no for a region with gaps that does cover `other`, unless the two are the same.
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
    bool operator==(const Dimension&) const = default;
  };
  std::uintptr_t start_;
  std::uintptr_t run_;                 // The length of each unbroken run. 0 if the region is empty.
  std::vector<Dimension> dimensions_;  // Over which the runs repeat, the widest stride first.
};

}  // namespace ranktest::internal
