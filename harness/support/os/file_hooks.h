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

}  // namespace ranktest::internal
