#include "harness/support/os/socket.h"

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>
#include <cstring>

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

Descriptor WithName(const std::string& name, int (*attach)(int, const sockaddr*, socklen_t)) {
  Descriptor fd = Own(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0), "make a socket");
  sockaddr_un address{};
  address.sun_family = AF_UNIX;
  const std::size_t size = offsetof(sockaddr_un, sun_path) + 1 +
                           name.copy(address.sun_path + 1, sizeof address.sun_path - 1);
  return attach(fd.get(), reinterpret_cast<sockaddr*>(&address), static_cast<socklen_t>(size)) == 0
             ? std::move(fd)
             : Descriptor();
}

}  // namespace

Descriptor ListenAtName(const std::string& name) {
  Descriptor fd = WithName(name, bind);
  return fd && listen(fd.get(), SOMAXCONN) == 0 ? std::move(fd) : Descriptor();
}

Descriptor ConnectToName(const std::string& name) { return WithName(name, connect); }

Descriptor Accept(int listener) {
  return Descriptor(accept4(listener, nullptr, nullptr, SOCK_CLOEXEC));
}

pid_t OwnUsersPeer(int socket) {
  ucred peer{};
  socklen_t size = sizeof peer;
  return getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 && peer.uid == geteuid()
             ? peer.pid
             : 0;
}

bool SendDescriptor(int socket, int descriptor) {
  Parcel parcel;
  cmsghdr* const header = CMSG_FIRSTHDR(parcel.message());
  header->cmsg_level = SOL_SOCKET;
  header->cmsg_type = SCM_RIGHTS;
  header->cmsg_len = CMSG_LEN(sizeof(int));
  std::memcpy(CMSG_DATA(header), &descriptor, sizeof descriptor);
  return sendmsg(socket, parcel.message(), MSG_NOSIGNAL) == 1;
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

}  // namespace ranktest::internal
