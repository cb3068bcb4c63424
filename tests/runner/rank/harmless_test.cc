// A rank is to the program what a process of its own would be.

#include <sched.h>

#include <cstring>
#include <fstream>

#include <ranktest/ranktest.h>

#include "harness/support/os/machine.h"

namespace harmless {
namespace {

// Such as "r--p".
std::string RightsOf(const void* pointer) {
  const auto address = reinterpret_cast<std::uintptr_t>(pointer);
  std::ifstream maps("/proc/self/maps");
  std::uintptr_t begin = 0;
  std::uintptr_t end = 0;
  char dash = 0;
  for (std::string rights, rest; maps >> std::hex >> begin >> dash >> end >> rights;) {
    if (begin <= address && address < end) return rights;
    std::getline(maps, rest);
  }
  return "";
}

// The fork server prepares more from the fourth run on.
DIST_TEST(Harmless, ALibrarysConstantsCannotBeRun, Stages(1, 1, 1, 1)) {
  EXPECT_EQ(RightsOf(std::strerror(ENOENT)), "r--p");
}

DIST_TEST(Harmless, OnlyRanksThatOutnumberTheCoresAreBatched, WorldSizes(1, 5)) {
  EXPECT_EQ(sched_getscheduler(0) == SCHED_BATCH,
            ranktest::WorldSize() > ranktest::internal::UsableCores());
}

}  // namespace
}  // namespace harmless
