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

// The CPU's generator within a GPU's: within the device's default one, if none is given.
at::Generator HostGenerator(const std::optional<at::Generator>& given, c10::Device device);

}  // namespace ranktest::internal
