// The variables of device code. Each GPU has its own, but for those that are __managed__. They are
// made at their first use, and anew in each case.
#pragma once

#include "harness/emulator/gpu/allocation.h"
#include "harness/libraries/cuda/binaries.h"

namespace ranktest::internal {

// Throws ptx::Damaged, and as Memory::Allocate() does.
std::shared_ptr<gpu::Allocation> MemoryOf(const ptx::Module& module, const ptx::Variable& variable,
                                          int gpu);
void ForgetVariablesOf(int gpu);

// Host code reaches it through `pointer`.
void AddManagedVariable(DeviceSymbol& symbol, void** pointer);
// Sets those pointers, now and for each later case. False if it cannot.
bool PointAtManagedVariables(Binary& binary);

}  // namespace ranktest::internal
