// Sockets between the processes of one machine, and passing a descriptor over them.
#pragma once

#include <sys/types.h>

#include <string>

#include "harness/support/os/descriptor.h"

namespace ranktest::internal {

// The name is in no file system, and goes with the socket. Both are empty if they fail.
Descriptor ListenAtName(const std::string& name);
Descriptor ConnectToName(const std::string& name);

// Empty if the client has gone again.
Descriptor Accept(int listener);

// The process at the other end, or 0 if it is another user's.
pid_t OwnUsersPeer(int socket);

// False if the other end has gone.
bool SendDescriptor(int socket, int descriptor);

// Empty at the end of the stream.
Descriptor ReceiveDescriptor(int socket);

// Ends the stream for the other side, even if a forked child holds a copy of the socket.
void ShutDown(int socket);

}  // namespace ranktest::internal
