// The threads that share memory and barriers. Each warp runs from one barrier to the next.
#pragma once

#include <memory>
#include <vector>

#include "harness/emulator/kernels/copies_in_flight.h"
#include "harness/emulator/kernels/global_memory.h"
#include "harness/emulator/kernels/global_races.h"
#include "harness/emulator/kernels/shared_races.h"
#include "harness/emulator/kernels/warp.h"

namespace ranktest::internal::ptx {

// A word of global memory that a thread has polled, with what it found.
struct PolledWord {
  const char* data;
  U32 bytes;
  U64 value;
};

// What all blocks of a launch have in common.
struct LaunchState {
  const Kernel& kernel;
  const Launch& launch;
  Device& device;
  GlobalMemory memory{kernel, launch, device};
  // It sums up what has been polled, and stays the same from round to round if threads are waiting.
  U64 polls = 0;
  bool lists_polls = false;
  std::vector<PolledWord> polled{};
  const Instruction* last_poll = nullptr;
  U64 clock = 0;
  bool finds_races = launch.finds_races;
  GlobalRaces global_races{};
};

// How a barrier's instruction says what it does. Its registers are the result, the barrier's
// number, the count of threads or 0 for all, and the vote.
enum class BarrierMode : U8 { kWait, kArrive, kCount, kAll, kAny };

class Block {
 public:
  explicit Block(LaunchState& state);
  Block(const Block&) = delete;
  Block& operator=(const Block&) = delete;

  // It may be used for one block after another.
  void Start(U64 index);
  // False if it has not ended, and its threads only poll. Throws a Fault.
  bool Run();

  // Such as "block (1,0,0)".
  std::string Name() const;
  U64 Fingerprint() const;

  LaunchState& shared_by_blocks;
  std::vector<char> shared;
  SharedRaces races;
  CopiesInFlight copies;
  CopiesInFlight copies_out;
  bool has_fenced = false;

 private:
  struct alignas(64) FileLine {
    std::array<char, 64> bytes;
  };
  struct Waiter {
    Warp* warp;
    Warp::Path* path;
    const Instruction* instruction;
  };

  U64 ValueOf(const Preset& preset) const;
  void FillPreset(Register r, const Preset& preset) const;
  // False if no thread can go on.
  bool PassBarriers();
  bool PassBarrier(U64 number);
  void Release(const std::vector<Waiter>& waiters);
  [[noreturn]] void FailAsStuck();

  U64 index_ = 0;
  // NOLINTNEXTLINE(modernize-avoid-c-arrays): a vector would fill it, and much is never used.
  std::unique_ptr<FileLine[]> files_;
  std::vector<Warp> warps_;
  std::vector<std::pair<Register, U64>> block_indices_;  // With their axes.
  std::array<U32, 16> warps_passed_by_{};  // For each barrier, those that have arrived and gone on.
  std::vector<Waiter> waiters_;
};

}  // namespace ranktest::internal::ptx
