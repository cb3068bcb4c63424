// The warm process: a test program that has loaded its libraries and not yet begun, and that forks
// a copy of itself for each case that ctest runs. Its client is ctest/client.cc.
//
// The client sends its standard streams, its folder and a WarmRequest. The answer is a CopyStarted
// and then the Exited of the copy, or the end of the stream if the client is to start the program
// itself.
#pragma once

#include <span>

#include "harness/support/os/descriptor.h"

namespace ranktest::internal {

// Serves until ctest ends or no case has come for a while, and exits. It returns only in a copy,
// which has its client's streams, folder, environment and, in `argv`, arguments. `setup` brings the
// listening socket, and a descriptor that is readable once ctest has ended.
void ServeCtest(Descriptor setup, std::span<char*> argv);

}  // namespace ranktest::internal
