// Which thread holds which element of a matrix for the tensor cores, and their arithmetic.
//
// A matrix is made of tiles of 8 rows. Four lanes share a row, and each has a run of neighbouring
// elements. That is what PTX's manual draws for mma. For wmma it leaves the layout open.
#pragma once

#include "harness/emulator/kernels/warp.h"

namespace ranktest::internal::ptx {

U32 ElementsPerRegister(const Fragment& fragment);
// A fragment of wmma may have more, which repeat these.
U32 RegistersNeeded(const Fragment& fragment);

struct ElementPlace {
  U8 first_row;
  U8 first_column;
  U8 run;

  U32 Row(U32 lane) const { return first_row + lane / 4; }
  U32 Column(U32 lane) const { return first_column + lane % 4 * run; }
};
// For the nth element of each lane.
ElementPlace PlaceOfElement(const Fragment& fragment, U32 n);

// The handler whose target is one of the kernel's products.
void MultiplyFragments(Warp& warp, const Instruction& instruction);

}  // namespace ranktest::internal::ptx
