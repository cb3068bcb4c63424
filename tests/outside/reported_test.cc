// The kinds of bug that users report: each is named, and its report leads to its line.

#include "tests/tools/libtorch_version.h"
#include "tests/tools/rounds.h"
#include "tests/tools/subject.h"

namespace outside::reported {
namespace {

using testing::HasSubstr;
using testing::Not;

struct Expected {
  std::string name;  // Also the mark of a line that the report must show.
  std::string cause;
  std::string ranks;  // A regular expression, since some vary.
  Words words;
  std::string cause_on_gpu{};  // If it differs, and then the words do too.
};

std::string Line(const std::string& mark) { return Marked("reported_cases.cc", mark); }

std::vector<Expected> Bugs() {
  return {
      {"Read", "misuse", "0,1", {"aten::sum", "read a tensor that call 1"}, "race"},
      {"ReadInALoop", "misuse", "0,1", {"read a tensor that call 1"}, "race"},
      {"ReadAfterAnotherWait", "misuse", "0,1", {"aten::min"}, "race"},
      {"RawWrite", "misuse", "0,1", {"data_ptr()"}, "misuse"},
      {"RawWriteToABucket", "misuse", "0,1", {"data_ptr()"}, "misuse"},
      {"PickedRow", "misuse", "0,1", {"aten::index_select", "read a tensor"}, "race"},
      {"RawWriteToASend", "misuse", "0", {"call 1 (send", "raw pointer"}},
      {"OneOutput", "misuse", "0,1", {"overlap each other"}},
      {"SharedReceives", "misuse", "0", {"recv from 2", "call 1 (recv"}, "race"},
      {"SharedBetweenGroups", "misuse", "0,1", {"on another group", "read a tensor"}, "race"},
      {"InPlace", "portability", "1", {"the rank's own part"}},
      {"Transposed", "mismatch", "0,1", {"permuted(1,4)", "contiguous one"}},
      {"GroupsInACircle", "portability", "0,1,2", {"different orders"}, kNccl2 ? "" : "deadlock"},
      {"CrossedLines", "warning", "0,1", {"the other way round"}},
      {"CutGraph", "warning", "0,1", {"no gradient flows"}},
      {"Throw", "assertion", "1", {"thrown on rank 1", "(in at::", "Layer"}},
      {"ThrowInAWorker", "assertion", "1", {"thrown on rank 1", Line("Throw")}},
      {"Wrapped",
       "mismatch",
       "0,1",
       {"rank 0 made the marked call", "Mlp", "rank 1 made", Line("Attention")}},
      {"SkippedStep",
       "deadlock",
       "1",
       {"parted", "call 1 of rank 0", Line("SkippedStep"), Line("loop")}},
      {"BesideAnExpect", "assertion", "1", {"Expected: false", "Deadlock: rank 0 waits in call 1"}},
      {"Key",
       "deadlock",
       "1",
       {"rank 1 waits for the store's key \"address\"", "rank 2 waits in call 2"}},
      {"SharedKeys", "misuse", "[0-3](,[0-3])+", {"two groups write the same keys", "\"pair/"}},
      {"Wildcard", "deadlock", "0(,1)?", {"rank 0 waits in call"}},
      {"TooFewWildcards", "deadlock", "0,[12]", {"recvAnysource has taken another message"}},
      {"Twins", "deadlock", "0,1", {"in {0-1} #1", "in {0-1} #2"}},
      {"Refused",
       "assertion",
       "0,1",
       {"C++ exception", "Mismatch: the ranks differ in the kind of call"}},
      {"NullGroup", "crash", "2", {"NewGroup({0-1}) had given it a null group"}},
      {"InGroup", "divergence", "1,3", {"EXPECT_SAME_IN_GROUP(pair, ", "rank 3 against rank 1"}},
  };
}

class Reported : public testing::TestWithParam<std::string> {
 protected:
  static bool OnGpu() { return GetParam() == "emulated"; }
  static Result RunCases(const std::string& filter, const char* reuse = "--ranktest_reuse=off") {
    return Execute({OnGpu() ? EMULATED_SUBJECT : CPU_SUBJECT, "--gtest_filter=" + filter, reuse,
                    "--ranktest_warnings=error", "--ranktest_timeout_scale=3"});
  }
};
INSTANTIATE_TEST_SUITE_P(, Reported, testing::Values("cpu", "emulated"),
                         [](const auto& device) { return device.param; });

TEST_P(Reported, EachBugIsNamedWithItsLine) {
  const Result result = RunCases("Bug.*");
  ASSERT_EQ(result.cases.size(), Bugs().size());
  for (const Expected& bug : Bugs()) {
    SCOPED_TRACE(bug.name);
    const Case& failed = result.cases.lower_bound("Bug." + bug.name + "/")->second;
    const bool differs = OnGpu() && !bug.cause_on_gpu.empty();
    // The group's one stream orders the two.
    if (kNccl2 && OnGpu() && bug.name == "SharedReceives") {
      EXPECT_EQ(failed.text, "");
      continue;
    }
    // A sanitizer takes the signal, and has its own words for it.
    if (UNDER_SANITIZER && bug.cause == "crash") {
      EXPECT_EQ(failed.cause, "crash");
      continue;
    }
    EXPECT_EQ(failed.cause, differs ? bug.cause_on_gpu : bug.cause) << failed.text;
    EXPECT_THAT(failed.ranks, testing::MatchesRegex(bug.ranks)) << failed.text;
    EXPECT_LT(failed.seconds, 40) << failed.text;
    if (differs) continue;
    ExpectInOrder(failed.text, bug.words);
    EXPECT_THAT(failed.text, HasSubstr(Line(bug.name)));
  }
  EXPECT_EQ(result["Bug.ReadInALoop/ws2"].failures.size(), 1);
}

TEST_P(Reported, EachMendedTwinPasses) {
  ExpectAllPassed(RunCases("Mended.*", kReuseUnderSanitizer), Bugs().size());
}

TEST(ReportedOnTheStore, ATcpStoreGivesTheSameVerdicts) {
  const Result result = Execute({CPU_SUBJECT, "--gtest_filter=*Key:*Keys", "--ranktest_store=tcp",
                                 "--ranktest_timeout_scale=3"});
  ExpectFailure(result["Bug.Key/ws3"], "deadlock", "1");
  EXPECT_EQ(result["Bug.SharedKeys/ws4"].cause, "misuse");
  for (const std::string name : {"Mended.Key/ws3", "Mended.SharedKeys/ws4"})
    EXPECT_TRUE(result[name].passed()) << result[name].text;
}

TEST(UnprovenCycle, IsShownAtOnceAndLeadsTheTimeout) {
  const Result result = Execute({CPU_SUBJECT, "--gtest_filter=Unproven.*"});
  EXPECT_EQ(result.only().cause, "timeout");
  ExpectInOrder(result.output, {"may be deadlocked: rank 0 waits in call 1 for rank 1", "Failure"});
  ExpectInOrder(result.only().text, {"seem to be deadlocked", "The cycle",
                                     "ranks 0-1: a thread at " + Line("heartbeat")});
  EXPECT_THAT(result.only().text, Not(HasSubstr("timeout_scale")));
}

}  // namespace
}  // namespace outside::reported
