// The bytes that calls read and write, and an index that finds the calls that use some bytes.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <map>
#include <utility>
#include <vector>

#include "harness/runner/calls/byte_region.h"

namespace ranktest::internal {

struct Footprint {
  std::vector<ByteRegion> read;  // And not written.
  std::vector<ByteRegion> written;
};

// Regions, each with the number of its call. A search takes time for those nearby, not for all.
class RegionIndex {
 public:
  void Insert(std::uint64_t call, const ByteRegion& region) {
    by_length_[LengthClass(region)].emplace(std::pair(region.begin(), call), region);
  }

  void Erase(std::uint64_t call, const ByteRegion& region) {
    auto& regions = by_length_[LengthClass(region)];
    auto [entry, end] = regions.equal_range({region.begin(), call});
    while (entry != end) entry = region.Covers(entry->second) ? regions.erase(entry) : ++entry;
  }

  // Calls `visit(call, region)` for each region that overlaps `wanted`, until that returns true.
  bool AnyOverlapping(const ByteRegion& wanted, const auto& visit) const {
    for (const auto& [length_class, regions] : by_length_) {
      const std::uintptr_t longest = std::uintptr_t{1} << length_class;
      auto entry = regions.lower_bound({wanted.begin() - std::min(longest, wanted.begin()), 0});
      for (; entry != regions.end() && entry->first.first < wanted.end(); ++entry) {
        if (entry->second.Overlaps(wanted) && visit(entry->first.second, entry->second))
          return true;
      }
    }
    return false;
  }

  bool Overlaps(const ByteRegion& wanted) const {
    return AnyOverlapping(wanted, [](const auto&...) { return true; });
  }

  // Calls `visit(call)` at least for each region that `wanted` covers.
  void ForEachWithin(const ByteRegion& wanted, const auto& visit) const {
    const std::uintptr_t end = wanted.has_gaps() ? wanted.begin() + 1 : wanted.end();
    for (const auto& [length_class, regions] : by_length_) {
      auto entry = regions.lower_bound({wanted.begin(), 0});
      for (; entry != regions.end() && entry->first.first < end; ++entry)
        visit(entry->first.second);
    }
  }

 private:
  static unsigned LengthClass(const ByteRegion& region) {
    return static_cast<unsigned>(std::bit_width(region.end() - region.begin()));
  }

  // Within a class, a region cannot begin far before one that it overlaps.
  std::map<unsigned, std::multimap<std::pair<std::uintptr_t, std::uint64_t>, ByteRegion>>
      by_length_;
};

inline bool OverlapEachOther(const std::vector<ByteRegion>& regions) {
  RegionIndex earlier;
  return regions.size() > 1 && std::ranges::any_of(regions, [&](const ByteRegion& region) {
           if (earlier.Overlaps(region)) return true;
           earlier.Insert(0, region);
           return false;
         });
}

struct FootprintIndex {
  RegionIndex read;
  RegionIndex written;

  RegionIndex& Of(bool write) { return write ? written : read; }

  void Insert(std::uint64_t call, const Footprint& footprint) {
    for (const ByteRegion& region : footprint.read) read.Insert(call, region);
    for (const ByteRegion& region : footprint.written) written.Insert(call, region);
  }

  void Erase(std::uint64_t call, const Footprint& footprint) {
    for (const ByteRegion& region : footprint.read) read.Erase(call, region);
    for (const ByteRegion& region : footprint.written) written.Erase(call, region);
  }

  // These two visit as RegionIndex::AnyOverlapping() does.
  bool AnyUser(const ByteRegion& region, const auto& visit) const {
    return written.AnyOverlapping(region, visit) || read.AnyOverlapping(region, visit);
  }

  // The calls that use what `footprint` writes, or write what it uses.
  bool AnyConflict(const Footprint& footprint, const auto& visit) const {
    return std::ranges::any_of(footprint.written,
                               [&](const ByteRegion& r) { return AnyUser(r, visit); }) ||
           std::ranges::any_of(footprint.read, [&](const ByteRegion& r) {
             return written.AnyOverlapping(r, visit);
           });
  }
};

}  // namespace ranktest::internal
