// Stands before dlopen(), so that a program that loads an emulated library by its name gets the
// emulation, and never the real one.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <string_view>

namespace ranktest::internal {

enum class Loading : std::uint8_t {
  kAsUsual,
  kStoodIn,  // The handle is the program's, where the emulated functions are.
  kMissing,
};

// The libraries define these. Without one, they are null. `file` has no folder, and `caller` is the
// code that asks for it.
[[gnu::weak]] Loading HowToLoadCuda(std::string_view file, const void* caller);
[[gnu::weak]] Loading HowToLoadMpi(std::string_view file);

// Whether it is any version of one of these, which are named as in "libnccl".
bool IsOneOf(std::string_view file, std::initializer_list<std::string_view> libraries);

}  // namespace ranktest::internal
