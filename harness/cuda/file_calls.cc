// Stands before the C library's reads and writes. The kernel raises no SIGSEGV for memory that the
// host is kept from: the call would fail with EFAULT, and the race would go unseen.

#include <dlfcn.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>

#include "harness/gpu/own_gpus.h"

namespace ranktest::internal {
namespace {

// A buffer that the program passes.
class FileBuffer {
 public:
  explicit FileBuffer(const void* pointer) : address_(AddressOf(pointer)) {
    if (TheGpus().MayBeGuarded(pointer)) allocation_ = TheGpus().Find(pointer);
  }

  // The same bytes, in reach.
  void* open() const {
    return allocation_ == nullptr ? AsPointer(address_) : allocation_->Data(address_);
  }

  void Used(const char* op, std::size_t bytes, bool write) const {
    if (allocation_ == nullptr || !allocation_->host_may_use() || bytes == 0 || InHostFunction())
      return;
    const int error = errno;
    TheGpus().HostUses({allocation_, {address_, static_cast<std::int64_t>(bytes), {}, {}}, write},
                       op, CallerSite());
    errno = error;
  }

 private:
  std::uintptr_t address_;
  Allocation* allocation_ = nullptr;
};

// For a call that fills or empties the buffer after its descriptor, and returns how far.
template <auto kStandIn, typename Byte, typename... Rest>
ssize_t PassOn(const char* name, int fd, Byte* bytes, Rest... rest) {
  static const auto next = reinterpret_cast<decltype(kStandIn)>(dlsym(RTLD_NEXT, name));
  const FileBuffer buffer(bytes);
  const ssize_t moved = next(fd, buffer.open(), rest...);
  if (moved > 0) buffer.Used(name, static_cast<std::size_t>(moved), !std::is_const_v<Byte>);
  return moved;
}

template <auto kStandIn, typename Byte>
std::size_t PassOnItems(const char* name, Byte* items, std::size_t size, std::size_t count,
                        FILE* file) {
  static const auto next = reinterpret_cast<decltype(kStandIn)>(dlsym(RTLD_NEXT, name));
  const FileBuffer buffer(items);
  const std::size_t moved = next(buffer.open(), size, count, file);
  buffer.Used(name, moved * size, !std::is_const_v<Byte>);
  return moved;
}

}  // namespace

// They are weak, so that a program's own win.
// NOLINTBEGIN(misc-use-internal-linkage)
namespace stand_ins {

[[gnu::weak]] ssize_t Read(int fd, void* bytes, size_t count) __asm__("read");
[[gnu::weak]] ssize_t Write(int fd, const void* bytes, size_t count) __asm__("write");
[[gnu::weak]] ssize_t ReadAt(int fd, void* bytes, size_t count, off_t at) __asm__("pread");
[[gnu::weak]] ssize_t WriteAt(int fd, const void* bytes, size_t count, off_t at) __asm__("pwrite");
[[gnu::weak, gnu::alias("pread")]] decltype(ReadAt) ReadAt64 __asm__("pread64");
[[gnu::weak, gnu::alias("pwrite")]] decltype(WriteAt) WriteAt64 __asm__("pwrite64");
[[gnu::weak]] ssize_t WriteParts(int fd, const iovec* parts, int count) __asm__("writev");
[[gnu::weak]] size_t ReadItems(void* items, size_t size, size_t count, FILE* file) __asm__("fread");
[[gnu::weak]] size_t WriteItems(const void* items, size_t size, size_t count,
                                FILE* file) __asm__("fwrite");

ssize_t Read(int fd, void* bytes, size_t count) { return PassOn<Read>("read", fd, bytes, count); }

ssize_t Write(int fd, const void* bytes, size_t count) {
  return PassOn<Write>("write", fd, bytes, count);
}

ssize_t ReadAt(int fd, void* bytes, size_t count, off_t at) {
  return PassOn<ReadAt>("pread", fd, bytes, count, at);
}

ssize_t WriteAt(int fd, const void* bytes, size_t count, off_t at) {
  return PassOn<WriteAt>("pwrite", fd, bytes, count, at);
}

// std::ofstream writes so.
ssize_t WriteParts(int fd, const iovec* parts, int count) {
  static const auto next = reinterpret_cast<decltype(&WriteParts)>(dlsym(RTLD_NEXT, "writev"));
  const std::span given(parts, static_cast<std::size_t>(std::max(count, 0)));
  if (std::ranges::none_of(given,
                           [](const iovec& part) { return TheGpus().MayBeGuarded(part.iov_base); }))
    return next(fd, parts, count);
  std::vector<iovec> open;
  for (const iovec& part : given) open.push_back({FileBuffer(part.iov_base).open(), part.iov_len});
  const ssize_t moved = next(fd, open.data(), count);
  auto left = static_cast<std::size_t>(std::max<ssize_t>(moved, 0));
  for (const iovec& part : given) {
    const std::size_t used = std::min(left, part.iov_len);
    FileBuffer(part.iov_base).Used("writev", used, false);
    left -= used;
  }
  return moved;
}

size_t ReadItems(void* items, size_t size, size_t count, FILE* file) {
  return PassOnItems<ReadItems>("fread", items, size, count, file);
}

size_t WriteItems(const void* items, size_t size, size_t count, FILE* file) {
  return PassOnItems<WriteItems>("fwrite", items, size, count, file);
}

}  // namespace stand_ins
// NOLINTEND(misc-use-internal-linkage)

}  // namespace ranktest::internal
