// Runs the blocks of a launch in their order. One that waits stays resident while the next starts.
#pragma once

#include <list>

#include "harness/emulator/kernels/block.h"

namespace ranktest::internal::ptx {

class Grid {
 public:
  enum class State : U8 {
    kEnded,
    kPolling,  // Its threads seem to wait, and yet they change.
    kWaiting,  // Nothing will change until one of the words does that they poll.
  };

  // All three must outlast it.
  Grid(const Kernel& kernel, const Launch& launch, Device& device)
      : state_{kernel, launch, device} {}

  // It may be called again until the launch has ended. Throws a Fault.
  State Run();
  gpu::Operands TakeUses(bool has_ended) { return state_.memory.TakeUses(has_ended); }

  // These two are for a launch that is waiting.
  bool HasPolledWordChanged() const;
  std::string_view LineOfPoll() const;

 private:
  // False if all blocks are as they were, and have polled what they did in the last round.
  bool RunRound();
  U64 Fingerprint() const;

  LaunchState state_;
  std::list<Block> resident_;
  std::list<Block> spare_;
  U64 started_ = 0;
  U64 last_polls_ = 0;
  int patience_ = 2;
};

}  // namespace ranktest::internal::ptx
