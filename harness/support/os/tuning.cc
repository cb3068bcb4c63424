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
  std::istringstream maps(ReadFile("/proc/self/maps").value_or(""));
  std::uintptr_t begin = 0;
  std::uintptr_t end = 0;
  char dash = 0;
  for (std::string rest; maps >> std::hex >> begin >> dash >> end && std::getline(maps, rest);) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    if (rest.ends_with("[heap]")) madvise(reinterpret_cast<void*>(begin), end - begin, kCollapse);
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
