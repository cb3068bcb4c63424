#include "harness/runner/config/settings.h"

#include <gmock/gmock.h>

namespace ranktest::internal {
namespace {

using namespace std::chrono_literals;
using testing::HasSubstr;

std::string ErrorFor(const std::vector<std::string>& arguments,
                     const std::vector<std::string>& environment = {}) {
  try {
    ReadSettings(arguments, environment);
  } catch (const UsageError& error) {
    return error.what();
  }
  return "accepted";
}

TEST(Settings, HaveTheirDefaults) {
  const Settings settings =
      ReadSettings({"--other", "ranktest_dir/file"}, {"RANKTEST_STORE=", "RANKTEST_CACHE_DIR=/x"});
  EXPECT_EQ(settings.world_sizes, std::vector{2});
  EXPECT_EQ(settings.timeout, 60s);
  EXPECT_EQ(settings.store, StoreKind::kFile);
  EXPECT_TRUE(settings.check);
  EXPECT_TRUE(settings.given.empty());
}

TEST(Settings, TheFlagWinsOverTheVariable) {
  EXPECT_EQ(ReadSettings({"--ranktest_seed=3"}, {"RANKTEST_SEED=bad"}).seed, 3);
}

TEST(Settings, CaseAndSpacesDoNotMatter) {
  const Settings settings = ReadSettings(
      {"--ranktest_store= TCP ", "--ranktest_world_sizes=4, 2,4,6-7"}, {"RANKTEST_CHECK=Off\r"});
  EXPECT_EQ(settings.store, StoreKind::kTcp);
  EXPECT_EQ(settings.world_sizes, (std::vector{4, 2, 6, 7}));
  EXPECT_FALSE(settings.check);
}

TEST(Settings, DurationsTakeUnitsOrSeconds) {
  const std::map<std::string, std::chrono::milliseconds> durations{
      {"250ms", 250ms}, {"1.5", 1500ms}, {"2 S", 2s},  {"3m", 3min},        {"1h", 1h},
      {"1min", 1min},   {"2sec", 2s},    {"2hrs", 2h}, {"5 Minutes", 5min}, {"9msec", 9ms}};
  for (const auto& [text, duration] : durations)
    EXPECT_EQ(ReadSettings({"--ranktest_timeout=" + text}, {}).timeout, duration);
}

TEST(Settings, BadValuesAreRefusedWithWhatIsAccepted) {
  for (const char* flag :
       {"timeout=0", "timeout=-1s", "timeout=5 weeks", "timeout=inf", "timeout=1e30",
        "timeout=", "timeout_scale=nan", "timeout_scale=0", "world_sizes=0", "world_sizes=1025",
        "world_sizes=2,,3", "world_sizes=2.5", "world_sizes=", "seed=-1", "threads=0",
        "check=maybe", "output_ranks=3-1"}) {
    EXPECT_THAT(ErrorFor({std::string("--ranktest_") + flag}),
                testing::AllOf(HasSubstr(flag), HasSubstr("It takes")));
  }
  EXPECT_THAT(ErrorFor({"--ranktest_store", "tcp"}), HasSubstr("--ranktest_store=file|tcp"));
}

TEST(Settings, AValueAfterASpaceIsRefusedWithTheRightSpelling) {
  EXPECT_THAT(ErrorFor({"--ranktest_reuse", "false"}), HasSubstr(": --ranktest_reuse=false"));
  EXPECT_THAT(ErrorFor({"--ranktest_check", "=OFF"}), HasSubstr(": --ranktest_check=OFF"));
  EXPECT_THAT(ErrorFor({"--ranktest_check", "=", "0"}), HasSubstr(": --ranktest_check=on|off"));
  EXPECT_TRUE(ReadSettings({"--ranktest_reuse", "data.txt"}, {}).reuse);
}

TEST(Settings, AMisspellingGetsTheNearestName) {
  for (const char* flag : {"--ranktest_world_size=2", "--ranktest-world-sizes=2",
                           "-ranktest_world_sizes=2", "--RANKTEST_WORLD_SIZES=2"}) {
    EXPECT_THAT(ErrorFor({flag}), HasSubstr("Did you mean --ranktest_world_sizes?"));
  }
  EXPECT_THAT(ErrorFor({}, {"RANKTEST_WORLD_SIZE=2"}),
              HasSubstr("Did you mean RANKTEST_WORLD_SIZES?"));
}

}  // namespace
}  // namespace ranktest::internal
