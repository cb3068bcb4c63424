// CUDA loads device code at its first use on a GPU. That waits for all the work on that GPU, and so
// can deadlock. It is no synchronisation that a program could count on, since a second use has
// none.
#pragma once

#include <string_view>

namespace ranktest::internal {

// `code` stands for a kernel or an object file. Returns whether this use loads it on the current
// GPU, which none does if CUDA_MODULE_LOADING is EAGER.
bool LoadsLazily(const void* code);

// For a part of a library, which is never loaded early. The first use blocks the host in `op`.
// `name` must outlast the rank.
void LoadLibraryCode(std::string_view name, std::string_view op);

}  // namespace ranktest::internal
