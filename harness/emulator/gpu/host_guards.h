// Keeps the host from pinned and managed memory that a stream may still use. Host code that follows
// a pointer there gets a SIGSEGV, by which the race is found. Only whole pages can be closed, so
// where a stream reads part of one, a write shows by the bytes that it changes.
#pragma once

#include <deque>
#include <map>
#include <set>
#include <string>
#include <thread>

#include "harness/emulator/gpu/allocation.h"
#include "harness/emulator/gpu/busy_ranges.h"

namespace ranktest::internal {

// Not thread-safe, but for busy().
class HostGuards {
 public:
  explicit HostGuards(const RaceDetector& detector) : detector_(detector) {}

  // The last access in its log is new.
  void Guard(Allocation& allocation);
  // The reads whose bytes the host has changed. Call it before Refresh().
  std::vector<std::pair<const Allocation*, Access>> TakeChanged();
  // Call it when the host has waited.
  void Refresh();
  // For an allocation that is freed, or with `for_good`, one on which a race has been reported.
  void Release(Allocation& allocation, bool for_good);
  // Those that were released for good, from their next access on.
  void GuardAllAgain() { given_up_.clear(); }
  // A host function may use what the host may not, and nobody knows what it will. Calls nest.
  void Pause(bool pause);

  // It has at least all bytes that the host is kept from.
  const BusyRanges& busy() const { return busy_; }

 private:
  // What a read found on a page that it uses in part.
  struct Sample {
    Access read;
    std::uintptr_t begin;
    std::string bytes;
    // Only it compares. Another thread might look between an op's write and its entry in the log.
    std::thread::id thread = std::this_thread::get_id();
  };

  void Restrict(Allocation& allocation, const Access& access) const;
  static void TakeSamples(const Allocation& allocation, std::deque<Sample>& samples);

  const RaceDetector& detector_;
  std::map<Allocation*, std::deque<Sample>> guarded_;
  std::set<Allocation*> given_up_;
  int pauses_ = 0;
  BusyRanges busy_;
};

}  // namespace ranktest::internal
