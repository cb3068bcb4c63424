// TCP: names, ports and connections. An address is numeric, IPv4 or IPv6.
#pragma once

#include <chrono>
#include <string>
#include <vector>

#include "harness/support/os/descriptor.h"

namespace ranktest::internal {

inline constexpr const char* kLoopback = "127.0.0.1";

struct Port {
  Descriptor socket;
  int number = 0;
  std::string address;
};

// A port, picked by the kernel if `number` is 0, that is bound but not listening. No other bind to
// port 0 gets it, while a server that asks for it by number with SO_REUSEADDR, as TCPStore does,
// can have it. This and the next three throw std::runtime_error.
Port ReservePort(const std::string& address, int number = 0);

// Clients that come before the server is ready wait in its backlog.
Port Listen(const std::string& address, int number = 0);

Descriptor Connect(const std::string& address, int port, std::chrono::milliseconds patience);

std::vector<std::string> Resolve(const std::string& name);

// Makes the connection fail once the other machine has not answered for so long, however busy or
// idle the process there is.
void FailAfterSilence(int socket, std::chrono::seconds silence);

std::string OwnAddress(int socket);
std::string PeerAddress(int socket);
bool IsLoopback(const std::string& address);
// "lo" if no other has it.
std::string InterfaceWith(const std::string& address);

// 0 unless it is a connection.
int PeerPort(int socket);
// Makes the connection end with a reset, which loses what the other side has not read, and leaves
// no port in TIME_WAIT.
void SkipTimeWait(int socket);

}  // namespace ranktest::internal
