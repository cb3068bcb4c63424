// Cases about signals that a program handles itself, and about the very end of a rank.

#include <sys/mman.h>

#include <csetjmp>
#include <csignal>
#include <cstdlib>
#include <string_view>
#include <thread>

#include <gmock/gmock.h>
#include <ranktest/ranktest.h>

#include "tests/subjects/mishaps.h"

namespace ending {
namespace {

using ranktest::Rank;

// Rank 1 runs the function when its static objects are destroyed.
struct AtExit {
  void (*function)();
  ~AtExit() {
    if (function != nullptr && ranktest::InRank() && Rank() == 1) function();
  }
};
AtExit older_than_the_rank{nullptr};

DIST_TEST(AtExit, Terminates) { static const AtExit own{std::terminate}; }
DIST_TEST(AtExit, Crashes) {
  static const AtExit own{[] { DEREFERENCE_NULL(); }};  // <crash at exit>
}
DIST_TEST(AtExit, Hangs, Timeout(1s)) {
  static const AtExit own{[] { SleepForEver(); }};  // <hang at exit>
}
DIST_TEST(AtExit, LeavesAThreadJoinable) {
  if (Rank() == 1) static const std::thread thread([] {});
}
DIST_TEST(AtExit, IsSound) {
  static const std::jthread thread([] {});
  static const AtExit own{[] { std::puts("destroyed in the rank"); }};
}
DIST_TEST(OlderAtExit, Terminates) { older_than_the_rank.function = std::terminate; }

struct MeetsAtExit {
  bool meets;
  ~MeetsAtExit() {                   // NOLINT(bugprone-exception-escape)
    if (meets) ranktest::Barrier();  // <late barrier>
  }
};
DIST_TEST(Late, AllMeet) { static const MeetsAtExit own{true}; }
DIST_TEST(Late, OneStaysAway) { static const MeetsAtExit own{Rank() == 0}; }

// pause() returns when the stacks are taken, and the rank would then run to its end.
bool pause_in_tear_down = false;
class Pausing : public testing::Environment {
  void TearDown() override {
    if (pause_in_tear_down) pause();  // <paused environment>
    if (pause_in_tear_down) std::exit(3);
  }
};
[[maybe_unused]] const auto* const kPausing = testing::AddGlobalTestEnvironment(new Pausing);
DIST_TEST(Paused, InAnEnvironment, Timeout(1s)) { pause_in_tear_down = Rank() == 1; }

// A handler that was there before the rank, as a garbage collector or a JVM has.
void* page = nullptr;
sigjmp_buf before_the_fault;
void Recover(int /*signal*/) {
  if (std::getenv("RECOVER") == std::string_view("by jumping")) siglongjmp(before_the_fault, 1);
  mprotect(page, 1, PROT_READ | PROT_WRITE);
}
[[maybe_unused]] const bool kHandles =
    std::getenv("RECOVER") != nullptr && std::signal(SIGSEGV, Recover) != SIG_ERR;

void FaultAndRecover() {
  page = mmap(nullptr, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (sigsetjmp(before_the_fault, 1) == 0) *static_cast<volatile char*>(page) = 1;
}

DIST_TEST(Recovered, Often) {
  for (int i = 0; i < 100; ++i) FaultAndRecover();
}
DIST_TEST(Recovered, ThenAborts) {
  FaultAndRecover();
  if (Rank() == 1) std::abort();  // <abort after recovery>
}
DIST_TEST(Recovered, ThenExits) {
  FaultAndRecover();
  if (Rank() == 1) std::exit(3);
}
DIST_TEST(Recovered, ThenHangs, Timeout(1s)) {
  FaultAndRecover();
  if (Rank() == 1) SleepForEver();
}

}  // namespace
}  // namespace ending
