// The asynchronous copies into or out of a block's shared memory that nobody has waited for yet.
#pragma once

#include <vector>

#include "harness/emulator/kernels/code.h"

namespace ranktest::internal::ptx {

class CopiesInFlight {
 public:
  // Its offset and its bytes are multiples of 4.
  struct Copy {
    const Instruction* instruction;
    U32 thread;
    U32 offset;
    U32 bytes;
  };

  bool empty() const { return count_ == 0; }
  void Clear();
  void Start(const Copy& copy);
  // One that uses any of these bytes, or null.
  const Copy* At(U32 offset, U32 bytes) const;

  // The thread's copies so far become a group.
  void Commit(U32 thread) { Mark(thread, kEndOfGroup); }
  // Ends all its groups but the latest `open` ones, and returns their copies.
  std::vector<Copy> AwaitGroups(U32 thread, U32 open);

  // The thread's copies so far end when any thread gets past the barrier at this offset.
  void Tie(U32 thread, U32 barrier) { Mark(thread, barrier); }
  void PassBarrier(U32 barrier);

 private:
  static constexpr U32 kEndOfGroup = UINT32_MAX;

  // A mark is an entry with no instruction.
  void Mark(U32 thread, U32 offset);
  // All up to the latest such mark, after `skipped` of them.
  std::vector<Copy> EndUpTo(std::vector<Copy>& queue, U32 mark, U32 skipped);
  void Count(const Copy& copy, int change);

  std::vector<std::vector<Copy>> by_thread_;
  std::vector<int> by_word_;
  int count_ = 0;
};

}  // namespace ranktest::internal::ptx
