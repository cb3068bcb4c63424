#include "harness/support/os/tuning.h"

#include <sched.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdint>
#include <memory>
#include <sstream>
#include <string>

#include "harness/support/os/descriptor.h"

namespace ranktest::internal {

void CollapseHeap() {
  constexpr int kCollapse = 25;  // MADV_COLLAPSE, of Linux 6.1, which older headers lack.
  std::istringstream maps(ReadFile("/proc/self/smaps").value_or(""));
  std::uintptr_t begin = 0;
  std::uintptr_t end = 0;
  // What is moved is no longer shared with the parent, and may be a large set of data.
  std::uintptr_t room = std::uintptr_t{512} << 20;
  for (std::string line; std::getline(maps, line);) {
    std::istringstream words(line);
    std::string name;
    std::uintptr_t kib = 0;
    char dash = 0;
    if (line.find('-') < line.find(' ')) {
      words >> std::hex >> begin >> dash >> end;
    } else if (words >> name >> kib && name == "Anonymous:" && kib << 11 > end - begin &&
               end - begin <= room) {
      room -= end - begin;
      // NOLINTNEXTLINE(performance-no-int-to-ptr)
      madvise(reinterpret_cast<void*>(begin), end - begin, kCollapse);
    }
  }
}

void FillHolesOfHeap() {
  [[maybe_unused]] static void* volatile last = nullptr;
  const void* const end = sbrk(0);
  std::ptrdiff_t left = 64 << 20;
  // malloc() keeps each small size in lists of its own.
  for (std::ptrdiff_t size = 64 << 10; size > 0; size -= size > 1024 ? size / 2 : 16) {
    do last = operator new(static_cast<std::size_t>(size));
    while (last < end && (left -= size) > 0);
  }
}

void RunAsBatch() {
  const sched_param priority{};
  if (sched_getscheduler(0) == SCHED_OTHER) sched_setscheduler(0, SCHED_BATCH, &priority);
}

void StartThreadsAsBatch(const std::function<void()>& start) {
  const std::shared_ptr<void> restore(nullptr, [before = sched_getscheduler(0)](void* /*nothing*/) {
    const sched_param priority{};
    if (before == SCHED_OTHER) sched_setscheduler(0, SCHED_OTHER, &priority);
  });
  RunAsBatch();
  start();
}

}  // namespace ranktest::internal
