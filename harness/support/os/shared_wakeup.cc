#include "harness/support/os/shared_wakeup.h"

#include <fcntl.h>
#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <climits>

#include "harness/support/os/descriptor.h"

namespace ranktest::internal {

SharedWakeup::SharedWakeup(const std::string& path) {
  const Descriptor file =
      Own(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600), "open " + path);
  // A byte behind the count reserves room, since writing to a mapped hole on a full disk raises
  // SIGBUS. posix_fallocate would take a block at once, and giving that back waits for the disk.
  if (pwrite(file.get(), "", 1, sizeof *count_) != 1) ThrowErrno("write " + path);
  void* const memory =
      mmap(nullptr, sizeof *count_, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
  if (memory == MAP_FAILED) ThrowErrno("map " + path);
  count_ = static_cast<std::uint32_t*>(memory);
}

SharedWakeup::~SharedWakeup() { munmap(count_, sizeof *count_); }

void SharedWakeup::Wake() {
  ++std::atomic_ref(*count_);
  syscall(SYS_futex, count_, FUTEX_WAKE, INT_MAX);
}

std::uint32_t SharedWakeup::count() const { return std::atomic_ref(*count_); }

void SharedWakeup::Wait(std::uint32_t seen, std::chrono::milliseconds at_most) const {
  const timespec timeout{at_most.count() / 1000, at_most.count() % 1000 * 1'000'000};
  syscall(SYS_futex, count_, FUTEX_WAIT, seen, &timeout);
}

}  // namespace ranktest::internal
