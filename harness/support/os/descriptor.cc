#include "harness/support/os/descriptor.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <system_error>

namespace ranktest::internal {
namespace {

void NullStandardInput() {
  const Descriptor null = Own(open("/dev/null", O_RDONLY | O_CLOEXEC), "open /dev/null");
  dup2(null.get(), STDIN_FILENO);
}

}  // namespace

void ThrowErrno(const std::string& action) {
  const int error = errno;
  throw std::system_error(error, std::generic_category(), "cannot " + action);
}

Descriptor& Descriptor::operator=(Descriptor&& other) noexcept {
  const Descriptor old(std::exchange(fd_, other.Release()));
  return *this;
}

Descriptor::~Descriptor() {
  if (fd_ >= 0) close(fd_);
}

Descriptor Own(int fd, const std::string& action) {
  if (fd < 0) ThrowErrno(action);
  Descriptor owned(fd);
  if (fd > STDERR_FILENO) return owned;
  // The program lacks a standard stream. A child may overwrite that number.
  return Own(fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1), action);
}

Ends MakeSocketPair() {
  std::array<int, 2> fds{-1, -1};
  socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, fds.data());
  return {Own(fds[0], "make a socket pair"), Own(fds[1], "make a socket pair")};
}

Ends MakePipe() {
  std::array<int, 2> fds{-1, -1};
  if (pipe2(fds.data(), O_CLOEXEC) != 0) ThrowErrno("make a pipe");
  return {Own(fds[0], "make a pipe"), Own(fds[1], "make a pipe")};
}

Descriptor TakeStandardInput() {
  Descriptor taken =
      Own(fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, STDERR_FILENO + 1), "take the channel");
  NullStandardInput();
  return taken;
}

void OpenMissingStandardStreams() {
  int fd = 0;
  while (fd >= 0 && fd <= STDERR_FILENO) fd = open("/dev/null", O_RDWR);
  const Descriptor surplus(fd);
}

void RedirectStandardStreams(const Descriptor& output) {
  dup2(output.get(), STDOUT_FILENO);
  dup2(output.get(), STDERR_FILENO);
  NullStandardInput();
}

bool SendAll(int socket, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t sent = send(socket, bytes.data(), bytes.size(), MSG_NOSIGNAL);
    if (sent >= 0) {
      bytes.remove_prefix(static_cast<std::size_t>(sent));
    } else if (errno == EAGAIN) {
      pollfd writable{socket, POLLOUT, 0};
      poll(&writable, 1, -1);
    } else if (errno != EINTR) {
      return false;
    }
  }
  return true;
}

std::string_view ReadSome(int fd, std::span<char> buffer) {
  while (true) {
    const ssize_t size = read(fd, buffer.data(), buffer.size());
    if (size >= 0) return {buffer.data(), static_cast<std::size_t>(size)};
    if (errno == EAGAIN) {
      WaitReadable(fd, std::chrono::milliseconds(-1));
    } else if (errno != EINTR) {
      return {};
    }
  }
}

bool WaitReadable(int fd, std::chrono::milliseconds timeout) {
  pollfd readable{fd, POLLIN, 0};
  return poll(&readable, 1, static_cast<int>(timeout.count())) > 0;
}

std::set<int> WaitForAny(const std::vector<int>& fds, std::chrono::milliseconds timeout) {
  std::vector<pollfd> entries;
  entries.reserve(fds.size());
  for (const int fd : fds) entries.push_back({fd, POLLIN, 0});
  poll(entries.data(), entries.size(), static_cast<int>(timeout.count()));
  std::set<int> ready;
  for (const pollfd& entry : entries) {
    if (entry.revents != 0) ready.insert(entry.fd);
  }
  return ready;
}

std::size_t BytesWaiting(int fd) {
  int count = 0;
  return ioctl(fd, FIONREAD, &count) == 0 ? static_cast<std::size_t>(count) : 0;
}

std::optional<std::string> ReadFile(const std::string& path) {
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file) return std::nullopt;
  std::string text;
  std::array<char, 4096> buffer{};
  for (std::string_view bytes; !(bytes = ReadSome(file.get(), buffer)).empty();) text += bytes;
  return text;
}

std::uint64_t RaiseDescriptorLimit(std::uint64_t needed) {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  if (limit.rlim_cur < needed) {
    limit.rlim_cur = std::min<rlim_t>(needed, limit.rlim_max);
    setrlimit(RLIMIT_NOFILE, &limit);
  }
  return limit.rlim_cur;
}

}  // namespace ranktest::internal
