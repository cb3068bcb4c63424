// Keeps the host from pinned and managed memory that a stream may still use. Host code that follows
// a pointer there gets a SIGSEGV, by which the race is found. Only whole pages can be closed, so
// where a stream reads part of one, a write shows by the bytes that it changes.
#pragma once

#include <map>
#include <set>
#include <string>
#include <tuple>
#include <vector>

#include "harness/emulator/gpu/busy_ranges.h"
#include "harness/emulator/gpu/command.h"

namespace ranktest::internal::gpu {

// Not thread-safe, but for busy().
class HostGuards {
 public:
  // It is told of each read whose bytes the host has changed.
  using OnChange = std::function<void(const Allocation&, const Access&)>;
  explicit HostGuards(OnChange on_change) : on_change_(std::move(on_change)) {}

  // Call it before the command uses the bytes.
  void Guard(const std::shared_ptr<Allocation>& allocation, const Access& access);
  // The host has learnt of more of this stream's commands.
  void Release(const Timeline& stream);
  void Release(const Allocation& allocation);

  // The accesses with which this use of the host's races.
  std::vector<Access> Conflicts(const Use& use) const;
  // It has at least all bytes that the host is kept from.
  const BusyRanges& busy() const { return busy_; }

 private:
  // What a read found on a page that it uses in part.
  struct Sample {
    std::uintptr_t begin;
    std::string bytes;
  };
  struct Entry {
    std::shared_ptr<Allocation> allocation;
    Access access;
    std::size_t slot;  // Among the busy ranges.
    Runs pages{};      // That it closes.
    std::vector<Sample> samples{};
  };

  std::vector<std::uint64_t> Overlapping(const ByteRegion& region, bool reads_too) const;
  void TakeSamples(Entry& entry) const;
  void CompareSamples(Entry& entry) const;
  // Closes the pages of `run` as far as the entries ask for. They are open, or as `from` says.
  void Close(const Runs::value_type& run, Rights from) const;
  // With `reopens`, unless another entry closes all its pages.
  void Drop(std::uint64_t id, bool reopens);

  OnChange on_change_;
  std::map<std::uint64_t, Entry> entries_;
  FootprintIndex index_;
  std::set<std::tuple<std::uint64_t, std::uint64_t, std::uint64_t>> by_tick_;  // Stream, tick, id.
  std::uint64_t added_ = 0;
  std::size_t closed_runs_ = 0;
  BusyRanges busy_;
};

}  // namespace ranktest::internal::gpu
