// 32 threads that run the same instructions. Lanes that branch apart go on as separate paths. The
// path that is furthest behind runs first, so paths join again where their ways meet.
#pragma once

#include <vector>

#include <boost/container/static_vector.hpp>

#include "harness/emulator/kernels/lanes.h"
#include "harness/emulator/kernels/launch.h"

namespace ranktest::internal::ptx {

class Block;

class Warp {
 public:
  enum class Wait : U8 {
    kNone,
    kForTurn,  // It has polled in a loop, and lets the others go first.
    kForLanes,
    kAtBarrier,
  };
  struct Path {
    U32 next;  // The instruction. For the last two waits, the one at which it stands.
    Mask lanes;
    Wait wait = Wait::kNone;
  };

  // No two have a lane in common.
  using Paths = boost::container::static_vector<Path, kLanes>;

  Warp(Block& block, char* file, U32 first_thread, Mask threads);

  // Sets all threads to the start of the kernel.
  void Start();
  // Until each path has ended or waits. Throws a Fault.
  void Run();
  Paths& paths() { return paths_; }
  Mask live() const { return live_; }

  // ---- For instructions ----

  template <typename T>
  T* Values(Register r) const {
    return static_cast<T*>(__builtin_assume_aligned(file_ + r.at, 64));
  }
  Mask& Predicate(Register r) const { return *reinterpret_cast<Mask*>(file_ + r.at); }
  // For registers of any width.
  U64 Get(Register r, U32 lane) const;
  void Set(Register r, U32 lane, U64 value) const;
  void Fill(Register r, U64 value) const;

  // Gives each of `lanes` the value that the function has for it, which may read the old ones.
  template <typename T, typename Function>
  void Write(Register r, Mask lanes, const Function& value_of) const {
    T* const to = Values<T>(r);
    if (lanes == kAllLanes) {
      ForAllLanes([&](U32 lane) { to[lane] = value_of(lane); });
    } else {
      ForAllLanes([&](U32 lane) {
        const T value = value_of(lane);
        const T old = to[lane];
        to[lane] = HasLane(lanes, lane) ? value : old;
      });
    }
  }
  void WritePredicate(Register r, Mask values) const {
    Predicate(r) = (Predicate(r) & ~active) | (values & active);
  }

  // Such as "thread (1,0,0)".
  std::string NameOfThread(U32 thread) const;
  [[noreturn]] void Fail(const Instruction& instruction, U32 lane, Fault fault) const;
  // Gives each thread at least so much local memory.
  void ReserveLocal(U32 bytes);
  char* Local(U32 lane) { return local.data() + std::size_t{lane} * local_bytes; }
  // It changes with any register, local memory or path.
  U64 Fingerprint() const;

  Block& block;
  const Kernel& kernel;
  const U32 first_thread;
  Mask active = 0;  // The lanes for which the current instruction runs.
  bool has_polled = false;
  std::vector<char> local;
  U32 local_bytes = 0;
  // For each lane, the registers of the routines that it has entered again.
  std::vector<std::vector<U64>> saved;

 private:
  void RunPathsInTurn();
  // Until it comes to `limit`, where another path stands.
  [[gnu::always_inline]] inline void RunPath(U32 next, Mask lanes, U32 limit);
  void Divert(U32 at, Mask lanes);
  // Those of `lanes` whose partners at a warp sync are all among `present`.
  Mask ReadyLanes(const Instruction& instruction, Mask lanes, Mask present) const;
  void RunWarpSync(const Instruction& instruction);
  bool ReleaseWaitingLanes();

  char* const file_;
  const Mask threads_;
  Mask live_ = 0;
  Paths paths_;
};

// Such as "(1,0,0)".
std::string NameOfIndex(U64 index, const Size& size);

}  // namespace ranktest::internal::ptx
