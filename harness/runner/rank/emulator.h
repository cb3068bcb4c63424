// What a rank asks of the emulated GPUs. They install an implementation when they are linked.
#pragma once

#include <cstdint>

#include "harness/support/stacks/crash_handler.h"

namespace ranktest::internal {

class Emulator {
 public:
  virtual ~Emulator() = default;

  // In the fork server: what all ranks would otherwise do for themselves.
  virtual void BeforeForks() = 0;
  // Whether the program holds pinned or managed memory, which its forks would all share.
  virtual bool HoldsSharedMemory() = 0;

  // On a rank, before any of the user's code. Outside ranks, at the first use of a GPU.
  virtual void BeginCase() = 0;
  // On all ranks of a case that has emulated GPUs, before the fixture's constructor.
  virtual void Join() = 0;
  // Waits for all that has been launched, and reports what the test has left open.
  virtual void FinishWork() = 0;
  virtual bool IsIdle() = 0;
  // After the destructors of the program's static objects.
  virtual void AtExit() = 0;
  // False if anything is still allocated on a GPU, or if the test has hidden some of the GPUs,
  // which autograd counts only once.
  virtual bool IsAsNew() = 0;
  // What has been reported once will be again.
  virtual void ForgetReports() = 0;

  // For the crash handler.
  virtual FaultHandler fault_handler() = 0;
  // The rank is about to crash or to exit early, perhaps because of something not yet reported.
  virtual void BeforeDeath() = 0;
  // As ranktest::PeakGpuMemory().
  virtual std::int64_t PeakBytes() = 0;

  // Just before an injected fault kills or freezes the rank.
  virtual void BeforeFault(bool kills) = 0;
  // These two are for the control thread, which calls the first at short intervals.
  virtual void EndOverdueCalls() = 0;
  virtual void GiveWay() = 0;
};

// Null in a program without them.
Emulator*& InstalledEmulator();

}  // namespace ranktest::internal
