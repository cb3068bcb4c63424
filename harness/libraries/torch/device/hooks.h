// How libtorch learns that there are GPUs, and their random generators.
#pragma once

#include <cstdint>
#include <optional>

#include <ATen/core/Generator.h>

namespace ranktest::internal {

// At load time, since libtorch asks for the hooks only once.
void RegisterCudaHooks();

// Gives each of so many GPUs a new default generator.
void SeedGpus(int count, std::uint64_t seed);

// A generator of the CPU's for one op, seeded from the given one or else from the device's default
// one. So the numbers follow the order in which ops are launched, and not that in which they run.
at::Generator GeneratorForOp(const std::optional<at::Generator>& given, c10::Device device);

}  // namespace ranktest::internal
