#include "harness/os/tuning.h"

#include <link.h>
#include <sched.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdint>
#include <span>
#include <sstream>
#include <string>

#include "harness/os/descriptor.h"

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

void JoinMappings() {
  const auto join = [](dl_phdr_info* library, std::size_t /*size*/, void* /*data*/) {
    if (*library->dlpi_name == '\0') return 0;
    const auto page = static_cast<std::uintptr_t>(getpagesize());
    for (const auto& segment : std::span(library->dlpi_phdr, library->dlpi_phnum)) {
      if (segment.p_type != PT_LOAD || segment.p_flags != PF_R) continue;
      const std::uintptr_t begin = library->dlpi_addr + segment.p_vaddr;
      // NOLINTNEXTLINE(performance-no-int-to-ptr)
      mprotect(reinterpret_cast<void*>(begin - begin % page), segment.p_memsz + begin % page,
               PROT_READ | PROT_EXEC);
    }
    return 0;
  };
  dl_iterate_phdr(join, nullptr);
}

void RunAsBatch() {
  const sched_param priority{};
  if (sched_getscheduler(0) == SCHED_OTHER) sched_setscheduler(0, SCHED_BATCH, &priority);
}

}  // namespace ranktest::internal
