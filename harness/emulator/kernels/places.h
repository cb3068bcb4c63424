// Where the lanes of a warp find the bytes that an instruction names. Every access to memory comes
// through here, and is checked and noted.
#pragma once

#include "harness/emulator/kernels/warp.h"

namespace ranktest::internal::ptx {

struct Places {
  // From `base`. Those of the other lanes are safe to read.
  Lanes<U32> offsets;
  char* base;
  Mask lanes;
  bool is_dense;  // The bytes of all 32 lanes follow each other, from `start` on.
  U32 start = 0;
  bool host_may_use;
  bool is_shared = false;  // Then no other command uses the bytes of the other lanes.
};

Locator LocatorFor(Space space, Width of_address);

// For one lane, of any generic address. The instruction gives the line, and the numbers of two
// accesses. Races on shared memory are not looked for.
char* ReachForLane(Warp& warp, const Instruction& instruction, U32 lane, U64 address, U8 bytes,
                   bool writes);

}  // namespace ranktest::internal::ptx
