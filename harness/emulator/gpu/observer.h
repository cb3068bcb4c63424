// What the machine tells the rank that it runs on, and what it asks of that.
#pragma once

#include <cstdint>
#include <memory>

#include "harness/emulator/gpu/race_detector.h"
#include "harness/runner/protocol/event.h"

namespace ranktest::internal::gpu {

// All but the last two are called with the machine's lock held.
class Observer {
 public:
  virtual ~Observer() = default;

  // The place in the program that has called the machine.
  virtual int CallerSite() { return 0; }
  // How many assertions have failed so far.
  virtual std::uint64_t Failures() { return 0; }
  // Whether a report should say which GPU it is about.
  virtual bool HasSeveralGpus() { return false; }
  // Once for each pair of sites.
  virtual void OnRace(const BadAccess& /*race*/) {}

  // In microseconds, or 0 unless commands are traced.
  virtual std::int64_t Now() { return 0; }
  virtual void OnTraced(const Launch& /*launch*/, std::int64_t /*begin_us*/) {}

  // The calling thread blocks for as long as the result of one of these lives. The second is for an
  // answer that is held back, and that needs no other thread's help to come.
  virtual std::shared_ptr<void> BeginWait(GpuWait&& /*wait*/) { return nullptr; }
  virtual std::shared_ptr<void> BeginHold() { return nullptr; }

  // The host has learnt of the end of this call.
  virtual void AfterCall(std::uint64_t /*call*/) {}
  // A query has said no.
  virtual void AfterPoll() {}
};

}  // namespace ranktest::internal::gpu
