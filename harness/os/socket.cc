#include "harness/os/socket.h"

#include <netinet/in.h>
#include <sys/socket.h>

#include <array>
#include <cstring>

#include "harness/os/process.h"

namespace ranktest::internal {
namespace {

// A message of one byte with room for one descriptor.
class Parcel {
 public:
  Parcel() {
    message_.msg_iov = &data_;
    message_.msg_iovlen = 1;
    message_.msg_control = control_.data();
    message_.msg_controllen = control_.size();
  }
  Parcel(const Parcel&) = delete;
  Parcel& operator=(const Parcel&) = delete;

  msghdr* message() { return &message_; }

 private:
  char byte_ = 0;
  iovec data_{&byte_, 1};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control_{};
  msghdr message_{};
};

}  // namespace

Port ReservePort() {
  Descriptor fd = Own(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0), "make a socket");
  const int on = 1;
  setsockopt(fd.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  sockaddr_in address{};
  address.sin_family = AF_INET;
  address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
  socklen_t size = sizeof address;
  auto* const generic = reinterpret_cast<sockaddr*>(&address);
  if (bind(fd.get(), generic, size) != 0 || getsockname(fd.get(), generic, &size) != 0) {
    ThrowErrno("bind a port on 127.0.0.1");
  }
  return {std::move(fd), ntohs(address.sin_port)};
}

Port ListenOnLoopback() {
  Port port = ReservePort();
  if (listen(port.socket.get(), SOMAXCONN) != 0) ThrowErrno("listen on 127.0.0.1");
  return port;
}

void SendDescriptor(int socket, const Descriptor& descriptor) {
  Parcel parcel;
  cmsghdr* const header = CMSG_FIRSTHDR(parcel.message());
  header->cmsg_level = SOL_SOCKET;
  header->cmsg_type = SCM_RIGHTS;
  header->cmsg_len = CMSG_LEN(sizeof(int));
  const int fd = descriptor.get();
  std::memcpy(CMSG_DATA(header), &fd, sizeof fd);
  if (sendmsg(socket, parcel.message(), MSG_NOSIGNAL) != 1)
    ThrowErrno("reach the template process");
}

Descriptor ReceiveDescriptor(int socket) {
  Parcel parcel;
  if (recvmsg(socket, parcel.message(), MSG_CMSG_CLOEXEC) != 1) return {};
  cmsghdr* const header = CMSG_FIRSTHDR(parcel.message());
  if (header == nullptr) return {};
  int fd = -1;
  std::memcpy(&fd, CMSG_DATA(header), sizeof fd);
  return Own(fd, "receive a descriptor");
}

void ShutDown(int socket) { shutdown(socket, SHUT_RDWR); }

void SkipTimeWait() {
  for (const int fd : NumberedEntries("/proc/self/fd")) {
    int protocol = 0;
    socklen_t size = sizeof protocol;
    if (getsockopt(fd, SOL_SOCKET, SO_PROTOCOL, &protocol, &size) == 0 && protocol == IPPROTO_TCP) {
      const linger at_once{1, 0};
      setsockopt(fd, SOL_SOCKET, SO_LINGER, &at_once, sizeof at_once);
    }
  }
}

}  // namespace ranktest::internal
