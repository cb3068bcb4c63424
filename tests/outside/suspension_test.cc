// Time in which a run cannot go on does not count against the deadlines of its cases.
#include <csignal>
#include <fstream>
#include <regex>
#include <thread>

#include "tests/tools/subject.h"

namespace outside {
namespace {

using namespace std::chrono_literals;

// These tests are about time, so they must let it pass. This is above the cases' deadline of 3 s.
constexpr auto kPastTheDeadline = 3500ms;

class Suspension : public testing::Test {
 protected:
  // Types Ctrl-Z at a shell that runs `command`, and resumes the job after the deadline.
  void SuspendAndResume(const std::string& command) const {
    Process shell({"bash", "--norc", "-i"}, {"MARKS=" + marks_.path().string(), "HISTFILE="},
                  Streams::kTerminal);
    shell.Type(command + "\n");
    const std::string output = shell.AwaitOutput("waits.", 2);
    shell.Type("\x1a");
    const std::regex announcement("process ([0-9]+) waits");
    for (std::sregex_iterator rank(output.begin(), output.end(), announcement), end; rank != end;
         ++rank) {
      while (Occurrences(Contents("/proc/" + rank->str(1) + "/stat"), ") T ") == 0)
        std::this_thread::sleep_for(1ms);
    }
    shell.AwaitOutput("Stopped");
    std::this_thread::sleep_for(kPastTheDeadline);
    std::ofstream(marks_.path() / "go") << "x";
    shell.Type("fg; exit\n");
    const Result result = shell.Finish();
    EXPECT_EQ(result.status, 0) << result.output;
  }

  ranktest::internal::ScratchDir marks_;
};

TEST_F(Suspension, CtrlZStopsTheRanksAndTheClock) {
  SuspendAndResume("'" FEATURE_SUBJECT "' --gtest_filter=Held.Waits --ranktest_output=all");
}

TEST_F(Suspension, CtrlZReachesACaseThatTheWarmProcessRuns) {
  std::ofstream(marks_.path() / "CTestTestfile.cmake")
      << "add_test(held [[" RANKTEST_CLIENT "]] key [[" FEATURE_SUBJECT
         "]] --gtest_filter=Held.Waits/ws2 --ranktest_ctest_case --ranktest_output=all)\n";
  SuspendAndResume("'" CTEST "' -V --test-dir \"$MARKS\"");
}

TEST_F(Suspension, APagerThatHoldsUpLiveOutputStopsTheClock) {
  Process run({FEATURE_SUBJECT, "--gtest_filter=Held.Loud", "--ranktest_output=all"});
  run.AwaitOutput("[rank ");
  std::this_thread::sleep_for(kPastTheDeadline);
  run.AwaitEndOfOutput();
  const Result result = run.Finish();
  EXPECT_TRUE(result.only().passed()) << result.only().text;
}

}  // namespace
}  // namespace outside
