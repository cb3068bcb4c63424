#include "harness/runner/config/test_options.h"

#include <gmock/gmock.h>

namespace ranktest::internal {
namespace {

using namespace std::chrono_literals;

void ExpectRefusal(const Options& options, const std::string& reason) {
  EXPECT_THAT([&] { ReadOptions(ReadSettings({}, {}), {}, options); },
              testing::ThrowsMessage<UsageError>(testing::HasSubstr(reason)));
}

TEST(Options, FaultsThatCannotWorkAreRefused) {
  ExpectRefusal(KillRank(0, AtCall(0)),
                "KillRank(0, AtCall(0)). Ranks count from 0, and calls from 1.");
  ExpectRefusal(DelayRank(0, AtCall(1), -1s), "It takes a duration");
  ExpectRefusal({WorldSizes(2, 4), FreezeRank(3, AtCall(1))}, "needs more than 2 ranks");
  ExpectRefusal({WorldSizes(1), KillRank(0, AtCall(1))}, "no survivor");
  ExpectRefusal(ExpectFailure("(open"), "no regular expression");
  ExpectRefusal(ExpectFailure(".*"), "would match any failure");
}

TEST(Options, TheGroupsTimeoutIsScaledAndOffUnderADebugger) {
  const auto timeout = [](const std::string& flag, const Options& options) {
    return ReadOptions(ReadSettings({flag}, {}), {}, options).spec.group_timeout;
  };
  EXPECT_EQ(timeout("--ranktest_timeout_scale=3", GroupTimeout(2s)), 6s);
  EXPECT_EQ(timeout("--ranktest_debug=0", GroupTimeout(2s)), 0s);
  EXPECT_EQ(timeout("--ranktest_debug=0", {GroupTimeout(2s), FreezeRank(1, AtCall(1))}), 2s);
}

TEST(Flags, ThoseThatDoNotGoTogetherAreRefused) {
  const std::vector<std::string> slot{"RANK=0", "WORLD_SIZE=1"};
  EXPECT_NO_THROW(ReadSettings({"--ranktest_cluster"}, slot));
  for (const char* flag : {"--ranktest_jobs=2", "--ranktest_reuse", "--ranktest_debug=0",
                           "--ranktest_wrapper_ranks=0", "--ranktest_wrapper=sh -c 'open"}) {
    EXPECT_THROW(ReadSettings({"--ranktest_cluster", flag}, slot), UsageError) << flag;
  }
}

}  // namespace
}  // namespace ranktest::internal
