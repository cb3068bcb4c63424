// Stands before the C library's reads and writes. The kernel raises no SIGSEGV for memory that the
// host is kept from: the call would fail with EFAULT, and the race would go unseen.

#include <dlfcn.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>

#include "harness/emulator/gpu/own_gpus.h"

namespace ranktest::internal {
namespace {

// A buffer that the program passes. Unless it is part of a race, this takes no lock.
class FileBuffer {
 public:
  FileBuffer(const void* pointer, std::size_t bytes, bool write)
      : address_(gpu::AddressOf(pointer)), bytes_(bytes), write_(write) {
    if (TheGpus().MayBeBusy(pointer, bytes, write)) allocation_ = TheGpus().memory().Find(pointer);
  }

  // The same bytes, in reach.
  void* open() const {
    return allocation_ == nullptr ? gpu::AsPointer(address_) : allocation_->Reach(address_, bytes_);
  }

  void Used(const char* op, std::size_t bytes) const {
    if (allocation_ == nullptr || !allocation_->host_may_use() || bytes == 0) return;
    const int error = errno;
    TheGpus().HostUses({allocation_, {ByteRegion::Between(address_, address_ + bytes), write_}}, op,
                       CallerSite());
    errno = error;
  }

 private:
  std::uintptr_t address_;
  std::size_t bytes_;
  bool write_;
  std::shared_ptr<gpu::Allocation> allocation_;
};

// The C library's own function.
template <auto kStandIn>
auto Next(const char* name) {
  static const auto next = reinterpret_cast<decltype(kStandIn)>(dlsym(RTLD_NEXT, name));
  return next;
}

// For a call that fills or empties the buffer after its descriptor, and returns how far.
template <auto kStandIn, typename Byte, typename... Rest>
ssize_t PassOn(const char* name, int fd, Byte* bytes, std::size_t count, Rest... rest) {
  const FileBuffer buffer(bytes, count, !std::is_const_v<Byte>);
  const ssize_t moved = Next<kStandIn>(name)(fd, buffer.open(), count, rest...);
  if (moved > 0) buffer.Used(name, static_cast<std::size_t>(moved));
  return moved;
}

template <auto kStandIn, typename Byte>
std::size_t PassOnItems(const char* name, Byte* items, std::size_t size, std::size_t count,
                        FILE* file) {
  const FileBuffer buffer(items, size * count, !std::is_const_v<Byte>);
  const std::size_t moved = Next<kStandIn>(name)(buffer.open(), size, count, file);
  buffer.Used(name, moved * size);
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
  const auto next = Next<WriteParts>("writev");
  const std::span given(parts, static_cast<std::size_t>(std::max(count, 0)));
  if (std::ranges::none_of(given, [](const iovec& part) {
        return TheGpus().MayBeBusy(part.iov_base, part.iov_len, false);
      }))
    return next(fd, parts, count);
  std::vector<iovec> open;
  for (const iovec& part : given)
    open.push_back({FileBuffer(part.iov_base, part.iov_len, false).open(), part.iov_len});
  const ssize_t moved = next(fd, open.data(), count);
  auto left = static_cast<std::size_t>(std::max<ssize_t>(moved, 0));
  for (const iovec& part : given) {
    const std::size_t used = std::min(left, part.iov_len);
    FileBuffer(part.iov_base, used, false).Used("writev", used);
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

namespace {

// A first call takes locks, so it must not be left to a signal's handler.
[[gnu::constructor(103)]] void PrepareFileCalls() {
  TheGpus();
  Next<stand_ins::Read>("read");
  Next<stand_ins::Write>("write");
  Next<stand_ins::ReadAt>("pread");
  Next<stand_ins::WriteAt>("pwrite");
  Next<stand_ins::WriteParts>("writev");
}

}  // namespace

}  // namespace ranktest::internal
