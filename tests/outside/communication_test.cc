// The communication checks: every bug is named, and no correct program is accused.

#include <regex>

#include <nlohmann/json.hpp>

#include "harness/support/base/text.h"
#include "tests/tools/libtorch_version.h"
#include "tests/tools/rounds.h"
#include "tests/tools/subject.h"

namespace outside {
namespace {

using ranktest::internal::ScratchDir;
using testing::HasSubstr;
using testing::Not;

enum class Blame : std::uint8_t { kLast, kMinority, kEnds, kAll };

struct Row {
  std::string name;
  std::string cause;
  Blame blame;
  Words words;
  std::string mark = name;
};

const std::vector<Row>& Rows() {
  static const std::vector<Row> rows{
      {"Size", "mismatch", Blame::kMinority, {"shape of allreduce", "float32[4]", "float32[8]"}},
      {"Shape", "mismatch", Blame::kMinority, {"[3,2]", "[2,3]"}},
      {"Dtype", "mismatch", Blame::kMinority, {"dtype", "float32", "int32"}},
      {"Op", "mismatch", Blame::kMinority, {"reduce op", "SUM", "MAX"}},
      {"Root", "mismatch", Blame::kMinority, {"root 0", "root 1"}},
      {"Kind",
       "mismatch",
       Blame::kMinority,
       {"kind of call", "barrier", ">  2  allreduce", "broadcast"}},
      {"TransferSize",
       "mismatch",
       Blame::kEnds,
       {"sends 4 float32 elements", "expects 8"},
       "Transfer"},
      {"TransferDtype", "mismatch", Blame::kEnds, {"expects 4 int32"}, "Transfer"},
      {"Splits", "mismatch", Blame::kMinority, {"all_to_all_single", "sends 2", "expects 3"}},
      {"Members", "deadlock", Blame::kLast, {"NewGroup({0-"}},
      {"Count",
       "deadlock",
       Blame::kLast,
       {"in call 3 for rank", "which has finished", "(finished)"}},
      {"CountByFuture", "deadlock", Blame::kLast, {"which has finished"}},
      {"CountByPolling", "deadlock", Blame::kLast, {"which has finished"}},
      {"Ring", "deadlock", Blame::kAll, {"The cycle: rank 0 -> rank 1", "send float32[4] to 1"}},
      {"CycleOverGroups", "deadlock", Blame::kEnds, {"The cycle: rank 0", "barrier in {0"}},
      {"CycleInThreads", "deadlock", Blame::kMinority, {"The cycle", "Barrier()"}},
      {"Dropped", "misuse", Blame::kLast, {"never waited for call 1"}},
      {"HeldForEver", "misuse", Blame::kLast, {"never waited for call 1"}},
      {"WrittenLongAfterCompletion", "misuse", Blame::kLast, {"aten::mul_", "call 1 (allreduce"}},
      {"WrittenAsOutInAThread", "misuse", Blame::kLast, {"aten::add", "call 1 (allreduce"}},
      {"ExchangeInPlace", "misuse", Blame::kLast, {"a recv in the same batch", "call 1 (send"}},
      {"Strided", "misuse", Blame::kLast, {"strided(4)", "contiguous()"}},
      {"Expanded", "misuse", Blame::kLast, {"strided(0)"}},
      {"StepWithoutAllreduce",
       "divergence",
       Blame::kMinority,
       {"index [1,2]", "largest difference is 0.5"}},
      {"Functional", "mismatch", Blame::kMinority, {"float32[8]"}},
      {"SplitGroup", "mismatch", Blame::kMinority, {"root 1"}},
      {"Watched", "deadlock", Blame::kMinority, {"The cycle"}},
  };
  return rows;
}

std::string Blamed(Blame blame, int size) {
  std::string ranks;
  for (int rank = 0; rank < size - 1; ++rank) {
    const bool no_majority = blame == Blame::kMinority && size == 2;
    if (blame == Blame::kAll || no_majority || (blame == Blame::kEnds && rank == 0))
      ranks += std::to_string(rank) + ",";
  }
  return ranks + std::to_string(size - 1);
}

class Communication : public testing::TestWithParam<int> {
 protected:
  static int Size() { return GetParam(); }
  static Result RunCases(const std::string& program, const std::string& filter,
                         const char* reuse = kReuseUnderSanitizer) {
    return Execute({program, "--gtest_filter=" + filter, reuse,
                    "--ranktest_world_sizes=" + std::to_string(Size()),
                    "--gtest_also_run_disabled_tests",
                    // A late rank must still be heard, however busy the machine is.
                    "--ranktest_timeout_scale=3"});
  }
};
INSTANTIATE_TEST_SUITE_P(, Communication, testing::Values(2, 3, 8),
                         [](const auto& size) { return "ws" + std::to_string(size.param); });

void ExpectNamed(const Result& result, const Row& row, int size) {
  SCOPED_TRACE(row.name);
  const Case& failed = result["Bug." + row.name + "/ws" + std::to_string(size)];
  ExpectFailure(failed, row.cause, Blamed(row.blame, size));
  ASSERT_FALSE(failed.failures.empty());
  ExpectInOrder(failed.failures[0], row.words);
  EXPECT_THAT(failed.failures[0], HasSubstr(Marked("communication_cases.cc", row.mark)));
  if (row.cause != "misuse") {
    EXPECT_EQ(failed.failures.size(), 1) << failed.text;
  }
}

TEST_P(Communication, EachBugIsNamedWithItsRankAndLine) {
  const Result result = RunCases(TORCH_SUBJECT, "Bug.*", "--ranktest_reuse=off");
  ASSERT_EQ(result.cases.size(), Rows().size());
  for (const Row& row : Rows()) ExpectNamed(result, row, Size());
}

TEST_P(Communication, EachMendedTwinPasses) {
  ExpectAllPassed(RunCases(TORCH_SUBJECT, "Mended.*"), Rows().size());
}

TEST_P(Communication, NoCorrectProgramIsAccused) {
  // Those that state their size run once.
  const Result result =
      RunCases(TORCH_TESTS,
               Size() == 2 ? "*-*Mutant*" : "Correct.*:*Generated.Correct*-*Sleeps*:*Subgroups*");
  ExpectAllPassed(result, Size() == 2 ? 50 : 21);
  EXPECT_THAT(result.output, Not(HasSubstr("Warning")));
}

// A sample, since each spawned rank loads libtorch and the checks see no launcher.
TEST(SpawnedCommunication, EachCauseIsNamedAndItsTwinPasses) {
  const Result result =
      Execute({TORCH_SUBJECT, "--ranktest_launch=spawn", "--ranktest_timeout_scale=3",
               "--gtest_filter=*.Size:*.CycleInThreads:*.HeldForEver:*.StepWithoutAllreduce"});
  ASSERT_EQ(result.cases.size(), 8);
  for (const Row& row : Rows()) {
    if (!result.cases.contains("Bug." + row.name + "/ws2")) continue;
    ExpectNamed(result, row, 2);
    EXPECT_TRUE(result["Mended." + row.name + "/ws2"].passed()) << row.name;
  }
}

TEST(SpawnedCommunication, NoCorrectProgramIsAccused) {
  ExpectAllPassed(Execute({TORCH_TESTS, "--ranktest_launch=spawn", "--ranktest_timeout_scale=3",
                           "--gtest_filter=Stores.*:NoGroup.*:Lifetime.*:Recovery.AKilled*/ws2"}),
                  5);
}

TEST(GeneratedProgramsOnRanks, EachMutationIsFoundAndItsRankNamed) {
  const Result result =
      Execute({TORCH_TESTS, "--gtest_filter=*Mutant*", "--gtest_also_run_disabled_tests",
               "--ranktest_world_sizes=4", "--ranktest_timeout_scale=3"});
  EXPECT_EQ(result.cases.size(), 12);
  for (const auto& [name, failed] : result.cases) {
    std::smatch rank;
    ASSERT_TRUE(std::regex_search(failed.text, rank, std::regex("mutated rank ([0-9])"))) << name;
    EXPECT_THAT(failed.cause, testing::AnyOf("mismatch", "deadlock")) << failed.text;
    EXPECT_THAT(failed.ranks, HasSubstr(rank[1])) << failed.text;
  }
}

TEST(Checks, IdlePoolsDoNotHideADeadlock) {
  ExpectFailure(
      Execute({TORCH_SUBJECT, "--gtest_filter=PoolsThen.*", "--ranktest_threads=2"}).only(),
      "deadlock", "0,1");
}

TEST(Checks, ExactlyTheLayoutsThatGlooCorruptsAreMisuse) {
  const Result checked = Execute({TORCH_SUBJECT, "--gtest_filter=In/Gaps.*"});
  const Result unchecked =
      Execute({TORCH_SUBJECT, "--gtest_filter=In/Gaps.*", "--ranktest_check=off"});
  EXPECT_EQ(checked.cases.size(), 24);
  for (const auto& [name, entry] : unchecked.cases) {
    EXPECT_EQ(checked[name].cause, entry.failures.empty() ? "" : "misuse")
        << entry.properties.at("value_param") << entry.text;
  }
}

TEST(Checks, CanBeTurnedOff) {
  ExpectAllPassed(Execute({TORCH_SUBJECT, "--gtest_filter=Bug.Op:Bug.WrittenLongAfterCompletion",
                           "--ranktest_check=off"}),
                  2);
}

TEST(Trace, HasATrackPerRankAlsoForACaseThatHung) {
  const ScratchDir folder;
  Execute({TORCH_SUBJECT, "--gtest_filter=Bug.Count", "--ranktest_world_sizes=3",
           "--ranktest_trace=" + folder.path().string()});
  const auto trace = nlohmann::json::parse(Contents(folder.path() / "Bug.Count-ws3.json"));
  std::map<int, std::string> tracks;
  std::map<std::string, Words> states;
  int open_spans = 0;
  for (const auto& event : trace.at("traceEvents")) {
    if (event.at("name") == "process_name") tracks[event.at("pid")] = event["args"]["name"];
    if (event.at("ph") == "e") --open_spans;
    if (event.at("ph") != "b") continue;
    ++open_spans;
    if (event.at("name") != "allreduce") continue;
    states[tracks.at(event.at("pid"))].push_back(event["args"]["state"]);
    EXPECT_EQ(event["args"]["at"], Marked("communication_cases.cc", "Count"));
  }
  EXPECT_EQ(open_spans, 0);
  EXPECT_EQ(states["rank 0"], (Words{"completed", "completed", "unfinished"}));
  EXPECT_EQ(states["rank 2"], (Words{"completed", "completed"}));
}

TEST(NcclTable, WhatNcclDoesWorksOnGloo) { ExpectAllPassed(Execute({NCCL_TABLE}), 42); }

constexpr int kRefusals = kNccl2 ? 18 : 21;

Result RunNcclsRefusals(const std::string& rules) {
  return Execute({NCCL_TABLE, "--gtest_filter=Refused.*:Hangs.*", "--gtest_also_run_disabled_tests",
                  "--ranktest_nccl_rules=" + rules});
}

TEST(NcclTable, WhatNcclRefusesFailsOnGloo) {
  std::map<std::string, std::string> rules{{"Bitwise", "no BAND"},
                                           {"OtherFactor", "the dtype of the tensors"},
                                           {"SourceRank", "sourceRank()"},
                                           {"IsSuccess", "isSuccess()"},
                                           {"UnevenStrided", "contiguous"},
                                           {"TransposedSend", "contiguous"},
                                           {"BatchedList", "within a batch"},
                                           {"Sparse", "no sparse"},
                                           {"SeveralTensors", "one tensor per call"},
                                           {"Transposed", "contiguous"},
                                           {"Int16", "no int16"},
                                           {"Complex", "view_as_real"},
                                           {"RecvAnysource", "no recvAnysource"},
                                           {"AllgatherCoalesced", "no recvAnysource"},
                                           {"MonitoredBarrier", "no recvAnysource"},
                                           {"Tags", "ignores tags"},
                                           {"Crossing", "one after the other"},
                                           {"Ring", "form a cycle"},
                                           {"Self", "to itself"},
                                           {"EarlyContact", "held up before that"},
                                           {"BatchOrder", "share one stream"},
                                           {"HalfBatched", "Batch both"}};
  for (const char* hang : {"Ring", "EarlyContact", "BatchOrder"}) {
    if (kNccl2) rules[hang] = "one after the other";
  }
  const Result result = RunNcclsRefusals("error");
  EXPECT_EQ(result.cases.size(), kRefusals);
  for (const auto& [name, failed] : result.cases) {
    const std::size_t start = name.find('_') + 1;
    EXPECT_EQ(failed.cause, "portability") << name << failed.text;
    ExpectInOrder(failed.text,
                  {"nccl_table_test.cc:", rules.at(name.substr(start, name.find('/') - start)),
                   "Backends(\"gloo\")"});
  }
}

TEST(NcclTable, TheRulesCanWarnOrBeOff) {
  const Result warned = RunNcclsRefusals("warn");
  ExpectAllPassed(warned, kRefusals);
  EXPECT_EQ(Occurrences(warned.output, ": Warning\nPortability: "), kRefusals);
  const Result silent = RunNcclsRefusals("off");
  ExpectAllPassed(silent, kRefusals);
  EXPECT_THAT(silent.output, Not(HasSubstr("Portability")));
}

}  // namespace
}  // namespace outside
