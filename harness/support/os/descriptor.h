// File descriptors with an owner, and reading and writing them.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace ranktest::internal {

// Throws std::system_error for errno. `action` completes "cannot ...".
[[noreturn]] void ThrowErrno(const std::string& action);

class Descriptor {
 public:
  Descriptor() = default;
  explicit Descriptor(int fd) : fd_(fd) {}
  Descriptor(Descriptor&& other) noexcept : fd_(other.Release()) {}
  Descriptor& operator=(Descriptor&& other) noexcept;
  ~Descriptor();

  int get() const { return fd_; }
  explicit operator bool() const { return fd_ >= 0; }
  int Release() { return std::exchange(fd_, -1); }

 private:
  int fd_ = -1;
};

// Takes the result of a call that makes a descriptor, or throws.
Descriptor Own(int fd, const std::string& action);

// All descriptors made here close on exec.
struct Ends {
  Descriptor ours;
  Descriptor theirs;
};
Ends MakeSocketPair();
// We read, they write.
Ends MakePipe();
// Moves standard input to a new descriptor, and puts /dev/null in its place.
Descriptor TakeStandardInput();
// Opens /dev/null for each standard stream that the program was started without, so that no other
// descriptor takes that number and is then mistaken for it.
void OpenMissingStandardStreams();
// Standard input from /dev/null; standard output and error to `output`.
void RedirectStandardStreams(const Descriptor& output);

// False if the other end has gone. Raises no SIGPIPE, and is safe in a signal handler.
bool SendAll(int socket, std::string_view bytes);
// Waits for bytes. Empty at the end of the stream, and on an error.
std::string_view ReadSome(int fd, std::span<char> buffer);
// Whether a read would return without waiting, within `timeout`.
bool WaitReadable(int fd, std::chrono::milliseconds timeout);
// Those of `fds` for which that holds. It may return early with none.
std::set<int> WaitForAny(const std::vector<int>& fds, std::chrono::milliseconds timeout);

// How many bytes can be read now.
std::size_t BytesWaiting(int fd);
// The whole of a small file, or nothing if it cannot be read.
std::optional<std::string> ReadFile(const std::string& path);

// Raises the soft limit on descriptors to at least `needed` where it can. Returns the limit.
std::uint64_t RaiseDescriptorLimit(std::uint64_t needed);

}  // namespace ranktest::internal
