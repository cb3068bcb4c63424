// What libtorch_cuda adds to c10d: Gloo's allreduce of CUDA tensors, and the timer of DDP's
// Reducer.
#pragma once

namespace ranktest::internal {

void RegisterC10dParts();

}  // namespace ranktest::internal
