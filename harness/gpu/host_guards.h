// Keeps the host from pinned and managed memory that a stream may still use. Host code that follows
// a pointer there gets a SIGSEGV, by which the race is found.
#pragma once

#include <set>

#include "harness/gpu/allocation.h"

namespace ranktest::internal {

// Not thread-safe.
class HostGuards {
 public:
  explicit HostGuards(const RaceDetector& detector) : detector_(detector) {}

  // The last access in its log is new.
  void Guard(Allocation& allocation);
  // Call it when the host has waited.
  void Refresh();
  // For an allocation that is freed, or with `for_good`, one on which a race has been reported.
  void Release(Allocation& allocation, bool for_good);
  // A host function may use what the host may not, and nobody knows what it will. Calls nest.
  void Pause(bool pause);

 private:
  static void Restrict(Allocation& allocation, const Access& access);

  const RaceDetector& detector_;
  std::set<Allocation*> guarded_;
  std::set<Allocation*> given_up_;
  int pauses_ = 0;
};

}  // namespace ranktest::internal
