#include "harness/support/os/network.h"

#include <ifaddrs.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <memory>
#include <stdexcept>

namespace ranktest::internal {

namespace {

using AddressList = std::unique_ptr<addrinfo, void (*)(addrinfo*)>;

AddressList LookUp(const std::string& name, int port, int flags) {
  addrinfo hints{};
  hints.ai_socktype = SOCK_STREAM;
  hints.ai_flags = flags | AI_NUMERICSERV;
  addrinfo* list = nullptr;
  if (const int error = getaddrinfo(name.c_str(), std::to_string(port).c_str(), &hints, &list)) {
    throw std::runtime_error("cannot resolve " + name + ": " + gai_strerror(error));
  }
  return {list, freeaddrinfo};
}

struct Endpoint {
  std::string address;
  int port = 0;
  bool operator==(const Endpoint&) const = default;
};

Endpoint Describe(const sockaddr* address) {
  std::array<char, NI_MAXHOST> host{};
  std::array<char, NI_MAXSERV> port{};
  const socklen_t size = address->sa_family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6);
  if (getnameinfo(address, size, host.data(), host.size(), port.data(), port.size(),
                  NI_NUMERICHOST | NI_NUMERICSERV) != 0)
    return {};
  return {host.data(), std::stoi(port.data())};
}

Endpoint EndOf(int socket, int (*get)(int, sockaddr*, socklen_t*)) {
  sockaddr_storage storage{};
  socklen_t size = sizeof storage;
  auto* const address = reinterpret_cast<sockaddr*>(&storage);
  const bool is_known = get(socket, address, &size) == 0 &&
                        (address->sa_family == AF_INET || address->sa_family == AF_INET6);
  return is_known ? Describe(address) : Endpoint();
}

template <typename Value>
void SetOption(int socket, int level, int name, const Value& value) {
  setsockopt(socket, level, name, &value, sizeof value);
}

Descriptor SocketFor(const addrinfo& address) {
  return Own(socket(address.ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0), "make a socket");
}

std::string NamePort(const std::string& address, int number) {
  return (number == 0 ? "a port" : "port " + std::to_string(number)) + " on " + address;
}

}  // namespace

Port ReservePort(const std::string& address, int number) {
  const AddressList where = LookUp(address, number, AI_NUMERICHOST);
  Descriptor fd = SocketFor(*where);
  SetOption(fd.get(), SOL_SOCKET, SO_REUSEADDR, 1);
  if (bind(fd.get(), where->ai_addr, where->ai_addrlen) != 0)
    ThrowErrno("bind " + NamePort(address, number));
  number = EndOf(fd.get(), getsockname).port;
  return {std::move(fd), number, address};
}

Port Listen(const std::string& address, int number) {
  Port port = ReservePort(address, number);
  if (listen(port.socket.get(), SOMAXCONN) != 0)
    ThrowErrno("listen at " + NamePort(address, number));
  return port;
}

Descriptor Connect(const std::string& address, int port, std::chrono::milliseconds patience) {
  const AddressList where = LookUp(address, port, AI_NUMERICHOST);
  Descriptor fd = SocketFor(*where);
  SetOption(fd.get(), SOL_SOCKET, SO_REUSEADDR, 1);
  SetOption(fd.get(), IPPROTO_TCP, TCP_USER_TIMEOUT, static_cast<int>(patience.count()));
  if (connect(fd.get(), where->ai_addr, where->ai_addrlen) == 0) {
    // With no listener, TCP may connect a socket to itself.
    if (EndOf(fd.get(), getsockname) != EndOf(fd.get(), getpeername)) return fd;
    errno = ECONNREFUSED;
  }
  ThrowErrno("connect to " + NamePort(address, port));
}

std::vector<std::string> Resolve(const std::string& name) {
  std::vector<std::string> addresses;
  const AddressList list = LookUp(name, 0, 0);
  for (const addrinfo* entry = list.get(); entry != nullptr; entry = entry->ai_next) {
    addresses.push_back(Describe(entry->ai_addr).address);
  }
  return addresses;
}

void FailAfterSilence(int socket, std::chrono::seconds silence) {
  SetOption(socket, IPPROTO_TCP, TCP_NODELAY, 1);
  SetOption(socket, SOL_SOCKET, SO_KEEPALIVE, 1);
  SetOption(socket, IPPROTO_TCP, TCP_KEEPIDLE, 1);
  SetOption(socket, IPPROTO_TCP, TCP_KEEPINTVL, 1);
  SetOption(socket, IPPROTO_TCP, TCP_USER_TIMEOUT, static_cast<int>(silence.count() * 1000));
}

std::string OwnAddress(int socket) { return EndOf(socket, getsockname).address; }

std::string PeerAddress(int socket) { return EndOf(socket, getpeername).address; }

bool IsLoopback(const std::string& address) {
  return address.starts_with("127.") || address == "::1";
}

std::string InterfaceWith(const std::string& address) {
  std::string name = "lo";
  ifaddrs* list = nullptr;
  if (getifaddrs(&list) != 0) return name;
  for (const ifaddrs* entry = list; entry != nullptr; entry = entry->ifa_next) {
    if (entry->ifa_addr != nullptr && Describe(entry->ifa_addr).address == address)
      name = entry->ifa_name;
  }
  freeifaddrs(list);
  return name;
}

int PeerPort(int socket) { return EndOf(socket, getpeername).port; }

void SkipTimeWait(int socket) { SetOption(socket, SOL_SOCKET, SO_LINGER, linger{1, 0}); }

}  // namespace ranktest::internal
