// Ports on loopback, and passing a descriptor to another process.
#pragma once

#include "harness/os/descriptor.h"

namespace ranktest::internal {

struct Port {
  Descriptor socket;
  int number = 0;
};

// A port that the kernel picked, bound but not listening. No other bind to port 0 gets it, while
// a server that asks for it by number with SO_REUSEADDR, as TCPStore does, can have it.
Port ReservePort();
// A listening port. Clients that come before the server is ready wait in its backlog.
Port ListenOnLoopback();

void SendDescriptor(int socket, const Descriptor& descriptor);
// Empty at the end of the stream, and if a signal interrupts the wait.
Descriptor ReceiveDescriptor(int socket);

// Ends the stream for the other side, even if a forked child holds a copy of the socket.
void ShutDown(int socket);

// Makes this process's TCP connections end without TIME_WAIT. A case of N ranks would otherwise
// leave N(N-1)/2 ports unusable for a minute, and a long run would find none left.
void SkipTimeWait();

}  // namespace ranktest::internal
