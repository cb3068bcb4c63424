// That all of GoogleTest keeps working, and that ranktest's flags behave like its own.

#include <regex>

#include <boost/property_tree/xml_parser.hpp>

#include "harness/runner/report/printable.h"
#include "tests/tools/subject.h"

namespace outside {
namespace {

using ranktest::internal::ScratchDir;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

Words Names(const Result& result) {
  Words names;
  for (const auto& [name, entry] : result.cases) names.push_back(name);
  return names;
}

Words Selected(const std::string& filter, const Words& variables = {}) {
  const Result result = Execute({CORE_SUBJECT, "--gtest_filter=" + filter}, variables);
  EXPECT_THAT(result.output, Not(HasSubstr("did not match")));
  EXPECT_THAT(result.output, HasSubstr("filter = " + filter + "\n"));
  return Names(result);
}

TEST(CaseNames, CarryTheSizeAndAFilterMayLeaveItOut) {
  EXPECT_THAT(Selected("Names.*"), ElementsAre("Names.Default/ws2", "Names.Plain",
                                               "Names.Sized/ws1", "Names.Sized/ws3"));
  EXPECT_THAT(Selected("Names.Sized"), ElementsAre("Names.Sized/ws1", "Names.Sized/ws3"));
  EXPECT_THAT(Selected("Names.Sized/ws3"), ElementsAre("Names.Sized/ws3"));
  EXPECT_THAT(Selected("Names.*-Names.Sized:*Plain"), ElementsAre("Names.Default/ws2"));
  EXPECT_THAT(Selected("Small/Values.Each/1"),
              ElementsAre("Small/Values.Each/ws2/1", "Small/Values.Each/ws3/1"));
  EXPECT_THAT(Selected("Typed/*.Each"), ElementsAre("Typed/0.Each/ws2", "Typed/1.Each/ws2"));
}

TEST(CaseNames, ThatAFilterCannotSpellEachRunOnce) {
  const Result result = Execute({CORE_SUBJECT, "--gtest_filter=Alike/*", "--ranktest_output=all"});
  ExpectAllPassed(result, 5);
  EXPECT_EQ(Occurrences(result.output, "ran Each/ws2 on 0"), 5);
}

TEST(Flags, SetTheSizesOfTestsThatStateNone) {
  EXPECT_THAT(Selected("Names.Default:Names.Sized/ws1", {"RANKTEST_WORLD_SIZES= 3, 5 "}),
              ElementsAre("Names.Default/ws3", "Names.Default/ws5", "Names.Sized/ws1"));
}

void ExpectRefused(const Result& result, const Words& parts) {
  EXPECT_EQ(result.status, 2);
  ExpectInOrder(result.output, parts);
  EXPECT_THAT(result.output, Not(HasSubstr("RUN")));
}

TEST(Flags, ABadOneStopsTheRunBeforeAnyTest) {
  ExpectRefused(Execute({CORE_SUBJECT, "--ranktest_timout=5"}),
                {"unknown flag", "--ranktest_timeout?"});
  ExpectRefused(Execute({CORE_SUBJECT}, {"RANKTEST_STORE=tpc"}),
                {"RANKTEST_STORE=tpc", "file, tcp", "Did you mean tcp?"});
  ExpectRefused(Execute({CORE_SUBJECT, "--ranktest_log_dir=/dev/null/logs"}),
                {"/dev/null/logs", "log_dir"});
  ExpectRefused(Execute({CORE_SUBJECT, "--ranktest_backend=nccl"}), {"built with NCCL"});
  ExpectRefused(Execute({CORE_SUBJECT, "--ranktest_require_gpus"}), {"nccl or auto"});
}

TEST(Options, ABadOneStopsTheRunBeforeAnyTest) {
  const std::map<std::string, Words> messages{
      {"size 0", {"WorldSizes(2, 0)", "from 1 to 1024"}},
      {"store", {"Rendezvous(\"tpc\")", "Did you mean tcp?"}},
      {"timeout", {"Timeout(-1s)"}},
      {"twice", {"WorldSizes(3)", "twice"}},
      {"label", {"Labels(\"a;b\")", "semicolon"}},
      {"nodes", {"Nodes(2) cannot split 3 ranks"}}};
  for (const auto& [oddity, parts] : messages) {
    const Result result = Execute({OWN_MAIN_SUBJECT}, {"MAIN=" + oddity});
    ExpectRefused(result, {"own_main.cc:", "Own.Passes"});
    ExpectInOrder(result.output, parts);
  }
}

TEST(Options, WhatTheRunCannotGiveIsSkippedWithTheReason) {
  const Result result =
      Execute({CORE_SUBJECT, "--gtest_filter=Layout.*", "--ranktest_world_sizes=3,4"});
  EXPECT_EQ(result.status, 0);
  EXPECT_TRUE(result["Layout.Nodes/ws3"].skipped);
  EXPECT_TRUE(result["Layout.Nodes/ws4"].passed());
  ExpectInOrder(result.output,
                {"Nodes(2) cannot split 3 ranks", "Backends(\"nccl\"), and this run is on gloo"});
}

TEST(OwnMain, AThreadBeforeTheTestsMeansSpawningAndSaysSoOnce) {
  const Result result = Execute({OWN_MAIN_SUBJECT, "--gtest_repeat=2"}, {"MAIN=thread"});
  ExpectAllPassed(result, 1);
  EXPECT_EQ(Occurrences(result.output, "Ranks are spawned"), 1);
}

TEST(OwnMain, AFilterMayBeSetAfterInitGoogleTest) {
  for (const std::string filter : {"Own.Passes", "*.Passes", "*/ws2", "-*Other"})
    ExpectAllPassed(Execute({OWN_MAIN_SUBJECT, "--gtest_filter=None"}, {"LATE_FILTER=" + filter}),
                    1);
  ExpectAllPassed(Execute({OWN_MAIN_SUBJECT}, {"LATE_FILTER=-*Passes"}), 0);
  EXPECT_THAT(Execute({OWN_MAIN_SUBJECT, "--gtest_list_tests"}, {"LATE_FILTER=*.Passes"}).output,
              HasSubstr("Passes/ws2"));
}

TEST(Context, OutsideARankItExplainsItself) {
  const Result result = Execute({CORE_SUBJECT, "--gtest_filter=Nameless.*"});
  EXPECT_EQ(result.status, 1);
  ExpectInOrder(result.output, {"ranktest::Rank() was called outside a rank", "InRank()"});
}

class GoogleTest : public EachLauncher {};
ON_EACH_LAUNCHER(GoogleTest);

TEST_P(GoogleTest, EnvironmentsRunEverywhereAndListenersInTheSupervisorOnly) {
  const Result result = RunCases(OWN_MAIN_SUBJECT, "*", {"--ranktest_output=all"});
  ExpectAllPassed(result, 1);
  EXPECT_EQ(Occurrences(result.output, "environment in supervisor"), 1);
  EXPECT_EQ(Occurrences(result.output, "environment in rank"), 2);
  EXPECT_EQ(Occurrences(result.output, "listener: "), 2) << result.output;
}

TEST_P(GoogleTest, ABodyRunsOncePerRankAndRepeat) {
  const Result result = RunCases(CORE_SUBJECT, "Names.*",
                                 {"--gtest_repeat=3", "--gtest_shuffle", "--ranktest_output=all"});
  ExpectAllPassed(result, 4);
  EXPECT_EQ(Occurrences(result.output, "[rank 1] ran Default/ws2 on 1"), 3);
  EXPECT_EQ(Occurrences(result.output, "] ran "), 3 * (2 + 1 + 3));
}

TEST_P(GoogleTest, EachCaseRunsOnExactlyOneShard) {
  int lines = 0;
  for (const std::string shard : {"0", "1", "2"}) {
    const Result result = RunCases(CORE_SUBJECT, "Names.*", {"--ranktest_output=all"},
                                   {"GTEST_TOTAL_SHARDS=3", "GTEST_SHARD_INDEX=" + shard});
    EXPECT_EQ(result.status, 0) << result.output;
    lines += Occurrences(result.output, "] ran ");
  }
  EXPECT_EQ(lines, 2 + 1 + 3);
}

TEST_P(GoogleTest, FailFastBriefListAndDisabledWorkAsForPlainTests) {
  const Result fast = RunCases(CORE_SUBJECT, "Verdict.OneRankFails:Verdict.Passes",
                               {"--gtest_fail_fast", "--gtest_brief=1"});
  EXPECT_TRUE(fast["Verdict.Passes/ws2"].skipped);
  EXPECT_THAT(fast.output, testing::AllOf(HasSubstr("only one"), Not(HasSubstr("RUN  "))));

  // No rank could start with this TMPDIR.
  const Result list =
      RunCases(CORE_SUBJECT, "Names.Sized", {"--gtest_list_tests"}, {"TMPDIR=/dev/null"});
  EXPECT_EQ(list.status, 0);
  EXPECT_THAT(list.output, HasSubstr("Names.\n  Sized/ws1\n  Sized/ws3\n"));

  const Result disabled =
      RunCases(CORE_SUBJECT, "Names.DISABLED_Off", {"--gtest_also_run_disabled_tests"});
  ExpectFailure(disabled.only(), "assertion", "0,1");
  EXPECT_THAT(disabled.only().text, HasSubstr("--gtest_also_run_disabled_tests"));
}

TEST_P(GoogleTest, BreakOnFailureStopsTheSupervisorAfterTheReport) {
  const Result result =
      RunCases(CORE_SUBJECT, "Verdict.OneRankFails", {"--gtest_break_on_failure"});
  EXPECT_EQ(result.signal, SIGTRAP);
  EXPECT_THAT(result.output, testing::AllOf(HasSubstr("only one"), Not(HasSubstr("Crash"))));
}

TEST_P(GoogleTest, RanksLeaveThePrematureExitFileAlone) {
  const ScratchDir folder;
  const Result result = RunCases(CORE_SUBJECT, "Names.*", {},
                                 {"TEST_PREMATURE_EXIT_FILE=" + (folder.path() / "mark").string()});
  ExpectAllPassed(result, 4);
  EXPECT_THAT(result.output, Not(HasSubstr("Failed to remove")));
}

TEST_P(GoogleTest, PropertiesAndTracesReachTheReport) {
  const Case failed = RunCases(CORE_SUBJECT, "Reporting.PropertiesAndTraces").only();
  using testing::Pair;
  EXPECT_THAT(failed.properties,
              testing::IsSupersetOf(
                  {Pair("common", "same"), Pair("own.rank0", "0"), Pair("own.rank1", "1")}));
  EXPECT_THAT(failed.text, HasSubstr("inside a trace"));
}

TEST_P(GoogleTest, XmlAndJsonAreValidWhateverARankPrints) {
  const std::string shown = R"([ranks 0-3] \x1B[31mred\x1B[0m <b>&]]> \xFF\xFE)";
  EXPECT_THAT(RunCases(CORE_SUBJECT, "Reporting.AnyBytes").only().text, HasSubstr(shown));

  const ScratchDir folder;
  const std::string file = folder.path() / "report.xml";
  RunCases(CORE_SUBJECT, "Reporting.AnyBytes", {"--gtest_output=xml:" + file});
  EXPECT_EQ(ranktest::internal::Printable(Contents(file)), Contents(file));
  boost::property_tree::ptree xml;
  boost::property_tree::read_xml(file, xml);
  const auto& suite = xml.get_child("testsuites.testsuite");
  EXPECT_EQ(suite.count("testcase"), 1);
  EXPECT_THAT(suite.get<std::string>("testcase.failure"), HasSubstr(shown + " \xc3\xa9"));
  EXPECT_THAT(Contents(file), HasSubstr(R"(<property name="ranktest_ranks" value="0,1,2,3"/>)"));
}

TEST_P(GoogleTest, TheRerunLineWorksWhenPasted) {
  const ScratchDir folder;
  const std::filesystem::path program = folder.path() / "it's é here" / "my tests";
  std::filesystem::create_directory(program.parent_path());
  std::filesystem::copy_file(CORE_SUBJECT, program);
  const Result first =
      RunCases(program, "Verdict.OneRankFails:Names.*", {}, {"RANKTEST_WORLD_SIZES=5"});
  std::smatch line;
  ASSERT_TRUE(std::regex_search(first.output, line, std::regex("Rerun: (.*)")));
  const Result second = Execute({"sh", "-c", line[1]});
  EXPECT_THAT(Names(second), ElementsAre("Verdict.OneRankFails/ws5"));
  ExpectFailure(second.only(), "assertion", "1");
}

}  // namespace
}  // namespace outside
