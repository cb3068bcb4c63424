// Tells of the program's operations on files, by standing before the C library's functions that
// take a path. Until there is an observer they only pass their calls on.
#pragma once

#include <cstdint>

namespace ranktest::internal {

enum class FileMoment : std::uint8_t {
  kBefore,
  kAfterChange,  // The file has been removed, or opened to be written.
};

// `observer` runs on the thread that makes the call, which may be in a signal's handler.
void ObserveFiles(void (*observer)(const char* path, FileMoment moment));

// Gives the address at which the kernel is to find a path, or a result that it `fills`. It may be
// called in a signal's handler too.
using Reach = std::intptr_t (*)(const char* function, std::intptr_t address, bool fills);
void ReachArgumentsWith(Reach reach);

}  // namespace ranktest::internal
