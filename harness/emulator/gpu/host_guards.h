// Keeps the host from pinned and managed memory that a stream may still use. Host code that follows
// a pointer there gets a SIGSEGV, by which the race is found: see host_faults.h.
//
// A page that a command uses only in part is closed too, for as long as the host can be stepped
// over its uses of the rest. On such a page a write also shows by the bytes that it changes.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <tuple>
#include <vector>

#include "harness/emulator/gpu/command.h"
#include "harness/emulator/gpu/range_table.h"

namespace ranktest::internal::gpu {

// A read that may be part of a loop, in which the host waits for a command to set a flag.
struct Poll {
  Event command;
  std::string before;  // The bytes from the address on as they were, at most a word.
  bool is_repeated;
};

// Not thread-safe, but for MayConflict().
class HostGuards {
 public:
  // For a race that shows later than it happens. Without a `host`, that has changed the bytes.
  using OnRace = std::function<void(const Allocation&, const Access& earlier, const Access* host)>;
  explicit HostGuards(OnRace on_race) : on_race_(std::move(on_race)) {}

  void CloseSharedPages(bool closes);

  // Call it before the command uses the bytes.
  void Guard(const std::shared_ptr<Allocation>& allocation, const Access& access,
             const Event& command);
  // The host has learnt of more of this stream's commands.
  void Release(const Timeline& stream);
  void Release(const Allocation& allocation);

  bool empty() const { return entries_.empty(); }
  // The accesses with which this use of the host's races.
  std::vector<Access> Conflicts(const Use& use) const;
  // True at least if there are any. It is safe in a signal's handler.
  bool MayConflict(std::uintptr_t begin, std::size_t bytes, bool write) const;

  // For a read of one byte that conflicts. If it may be a poll, it is a race only if no
  // `instruction` repeats its read before the guard ends. It has the number of the latest launch.
  std::optional<Poll> NotePoll(const Access& read, const void* instruction);
  // Reports those now.
  void ReportSingleReads();

 private:
  // What a command found on a page that it uses in part.
  struct Sample {
    std::uintptr_t begin;
    std::string bytes;
  };
  struct Entry {
    std::shared_ptr<Allocation> allocation;
    Access access;
    std::size_t slot;  // Among the busy ranges.
    ByteRuns closed{};
    std::vector<Sample> samples{};
    // These are for a write that has samples.
    Event command{};
    std::set<std::pair<std::uintptr_t, const void*>> reads{};
    bool is_polled = false;
  };

  std::vector<std::uint64_t> Overlapping(const ByteRegion& region, bool reads_too) const;
  bool MayCloseSharedPages(const Allocation& allocation, const Use& use);
  ByteRuns BytesToClose(const Allocation& allocation, const Use& use);
  void TakeSamples(Entry& entry) const;
  void CompareSamples(Entry& entry) const;
  bool MayBeWithinPoll(std::uint64_t id, const Launch& writer) const;
  void ReportSingleRead(std::uint64_t id);
  void Drop(std::uint64_t id);

  OnRace on_race_;
  std::atomic<bool> closes_shared_pages_{false};
  std::atomic<std::uint64_t> uses_of_parts_{0};
  std::map<std::uint64_t, Entry> entries_;
  std::map<std::uint64_t, Access> single_reads_;  // By the entry.
  FootprintIndex index_;
  std::set<std::tuple<std::uint64_t, std::uint64_t, std::uint64_t>> by_tick_;  // Stream, tick, id.
  std::uint64_t added_ = 0;
  std::size_t closed_runs_ = 0;
  RangeTable busy_;
};

}  // namespace ranktest::internal::gpu
