// Output, signals, children, limits and tools.

#include <unistd.h>

#include <csignal>
#include <fstream>
#include <regex>

#include "tests/tools/subject.h"

namespace outside {
namespace {

namespace fs = std::filesystem;
using ranktest::internal::ScratchDir;
using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

std::int64_t NumberAfter(const std::string& output, const std::string& pattern) {
  std::smatch match;
  if (!std::regex_search(output, match, std::regex(pattern + "([0-9]+)")))
    throw std::runtime_error(pattern + " not in " + output);
  return std::stoll(match[1]);
}

class Surroundings : public EachLauncher {
 protected:
  // Runs the command at the end of a shell line that changes its limits.
  static Result RunUnder(const std::string& shell, const std::string& filter,
                         const Words& flags = {}) {
    Words command{"sh", "-c", shell + " \"$@\"", "sh"};
    for (const std::string& word : Command(CORE_SUBJECT, filter, flags)) command.push_back(word);
    return Execute(command);
  }
};
ON_EACH_LAUNCHER(Surroundings);

// Runs a case that must leave the supervisor small.
Case Flood(const std::string& name, const Words& flags = {}) {
  Words command{CORE_SUBJECT, "--gtest_filter=Footprint.Before:Very/*:" + name};
  command.insert(command.end(), flags.begin(), flags.end());
  const Result result = Execute(command);
  EXPECT_LT(
      NumberAfter(result.output, "peak after: ") - NumberAfter(result.output, "peak before: "),
      100 << 10);
  return result[name + "/ws2"];
}

TEST_P(Surroundings, OutputIsShownOnFailureLiveOrNever) {
  const auto output = [](const char* filter, const Words& flags) {
    return RunCases(CORE_SUBJECT, filter, flags).output;
  };
  EXPECT_THAT(output("Names.Default", {}), Not(HasSubstr("ran Default")));
  EXPECT_THAT(output("Verdict.OneRankFails", {"--ranktest_output=none"}), Not(HasSubstr("hello")));
  for (const char* mode : {"--ranktest_output=failed", "--ranktest_output=all"}) {
    const std::string text = output("Verdict.OneRankFails", {mode, "--ranktest_output_ranks=0"});
    EXPECT_EQ(Occurrences(text, "[rank 0] hello from 0"), 1);
    EXPECT_THAT(text,
                AllOf(Not(HasSubstr("hello from 1")), Not(HasSubstr("[rank 0] Running main"))));
  }
}

TEST_P(Surroundings, EachRepeatKeepsItsOwnLogs) {
  const ScratchDir logs;
  RunCases(CORE_SUBJECT, "Names.Default",
           {"--gtest_repeat=2", "--ranktest_log_dir=" + (logs.path() / "new").string()});
  EXPECT_EQ(Contents(logs.path() / "new/Names.Default-ws2.rank1.log"), "ran Default/ws2 on 1\n");
  EXPECT_EQ(Contents(logs.path() / "new/Names.Default-ws2.run2.rank0.log"),
            "ran Default/ws2 on 0\n");
}

TEST(Floods, AGigabyteOfOutputIsCutInTheReportAndWholeInTheLog) {
  if (UNDER_SANITIZER) GTEST_SKIP() << "a sanitizer holds on to freed memory";
  const ScratchDir logs;
  const Case failed = Flood("Flood.Gigabyte", {"--ranktest_log_dir=" + logs.path().string()});
  ExpectInOrder(failed.text,
                {"the very start", "1073709084 bytes left out", "the very end", "Logs: "});
  EXPECT_GT(fs::file_size(logs.path() / "Flood.Gigabyte-ws2.rank1.log"), 1U << 30);
}

TEST(Floods, OfAMillionFailuresTheFirstAndLastAreShown) {
  if (UNDER_SANITIZER) GTEST_SKIP() << "a sanitizer holds on to freed memory";
  const Case failed = Flood("Flood.MillionFailures");
  EXPECT_EQ(failed.ranks, "1");
  ExpectInOrder(failed.text, {"number 0.", "number 19.", "number 999995.", "number 999999.",
                              "999975 failures left out"});
}

TEST(Floods, ValuesThatWaitForALateRankTakeLittleMemory) {
  if (UNDER_SANITIZER) GTEST_SKIP() << "a sanitizer holds on to freed memory";
  const Case flood = Flood("Flood.ValuesAhead");
  EXPECT_TRUE(flood.passed()) << flood.text;
}

TEST_P(Surroundings, AHugeMessageIsCut) {
  const Case failed = RunCases(CORE_SUBJECT, "Flood.HugeMessage").only();
  ExpectInOrder(failed.text, {"On ranks 0-1", "front", "bytes left out", "back"});
  EXPECT_LT(failed.text.size(), 40'000);
}

TEST_P(Surroundings, WhatAnEarlierTestDidDoesNotReachRanks) {
  ExpectAllPassed(RunCases(CORE_SUBJECT, "Earlier.*"), 2);
}

TEST_P(Surroundings, ChildrenOfARankEndWithTheCase) {
  ExpectAllPassed(RunCases(CORE_SUBJECT, "Children.SleepOn"), 1);
}

TEST_P(Surroundings, AThreadThatIsBlockedInFgetsHoldsNothingUp) {
  const Result result = RunCases(CORE_SUBJECT, "Reader.*", {"--ranktest_output=all"});
  ExpectAllPassed(result, 2);
  EXPECT_THAT(result.output, HasSubstr("[rank 1] never flushed by the test"));
}

TEST_P(Surroundings, SixtyFourRanksWork) { ExpectAllPassed(RunCases(CORE_SUBJECT, "Many.*"), 1); }

TEST_P(Surroundings, NothingOutlivesASupervisorThatGetsASignal) {
  for (const int signal : {SIGINT, SIGTERM, SIGKILL}) {
    // A shell's background job would ignore SIGINT, and ranktest would respect that.
    std::signal(SIGINT, SIG_DFL);
    Process process(
        Command(CORE_SUBJECT, "Children.WaitForASignal:Many.*", {"--ranktest_output=all"}));
    process.AwaitOutput("ready", 2);
    kill(process.pid(), signal);
    const Result result = process.Finish();
    EXPECT_EQ(result.signal, signal);
    EXPECT_THAT(result.output, Not(HasSubstr("Many.Ranks")));
    if (signal != SIGKILL) {
      EXPECT_THAT(result.output, HasSubstr("while Children.WaitForASignal/ws2 was running"));
    }
  }
}

TEST_P(Surroundings, NothingOutlivesAKilledProcessBetweenSupervisorAndRanks) {
  for (const bool kill_parent : {true, false}) {
    Process process(Command(CORE_SUBJECT, "Children.WaitForASignal", {"--ranktest_output=all"}));
    const auto parent =
        static_cast<pid_t>(NumberAfter(process.AwaitOutput("ready", 2), "ready under "));
    const auto its_parent = static_cast<pid_t>(
        NumberAfter(Contents("/proc/" + std::to_string(parent) + "/status"), "PPid:\t"));
    ASSERT_NE(its_parent, process.pid());
    kill(kill_parent ? parent : its_parent, SIGKILL);
    EXPECT_EQ(process.Finish().only().cause, "setup");
  }
}

TEST_P(Surroundings, RanksEndThoughAChildOfAPlainTestOutlivesTheSupervisor) {
  Process process(Command(CORE_SUBJECT, "Children.*", {"--ranktest_output=all"}));
  process.AwaitOutput("ready", 2);
  const auto bystander =
      static_cast<pid_t>(NumberAfter(process.AwaitOutput("bystander"), "bystander "));
  kill(process.pid(), SIGKILL);
  // The rank parent holds the output open for as long as it lives.
  process.AwaitEndOfOutput();
  kill(bystander, SIGKILL);
  EXPECT_EQ(process.Finish().signal, SIGKILL);
}

TEST_P(Surroundings, TheNextRunRemovesAbandonedFoldersOnly) {
  const ScratchDir folder;
  const std::string variable = "TMPDIR=" + folder.path().string();
  fs::create_directories(folder.path() / "ranktest-v1-killed" / "shared");
  std::ofstream(folder.path() / "ranktest-v1-killed" / "store") << "stale";
  fs::create_directory(folder.path() / "ranktest-notes");
  ExpectAllPassed(RunCases(CORE_SUBJECT, "Verdict.Passes", {}, {variable}), 1);
  EXPECT_FALSE(fs::exists(folder.path() / "ranktest-v1-killed"));
  EXPECT_TRUE(fs::exists(folder.path() / "ranktest-notes"));
  // This test's own folder is in use, and lies among those that the run looks at.
  ExpectAllPassed(RunCases(CORE_SUBJECT, "Verdict.Passes", {},
                           {"TMPDIR=" + folder.path().parent_path().string()}),
                  1);
  EXPECT_TRUE(fs::exists(folder.path()));
}

TEST_P(Surroundings, RanksGetTheirOwnVariablesAndTheUsersThreads) {
  const auto shown = [](const Words& flags, const Words& variables) {
    Words all = flags;
    all.insert(all.end(), {"--ranktest_output=all", "--ranktest_output_ranks=1"});
    return RunCases(CORE_SUBJECT, "Reporting.ShowsEnvironment", all, variables).output;
  };
  ExpectInOrder(shown({"--ranktest_threads=3"}, {"RANK=7", "MASTER_ADDR=elsewhere.invalid"}),
                {"OMP_NUM_THREADS=3", "MKL_NUM_THREADS=3", "MASTER_ADDR=127.0.0.1", "RANK=1"});
  ExpectInOrder(shown({}, {"OMP_NUM_THREADS=5"}), {"OMP_NUM_THREADS=5", "MKL_NUM_THREADS=(unset)"});
  EXPECT_THAT(shown({}, {"CUDA_VISIBLE_DEVICES=4,5,6", "CTEST_RESOURCE_GROUP_0_GPUS=id:2,slots:1",
                         "CTEST_RESOURCE_GROUP_1_GPUS=id:0,slots:1"}),
              HasSubstr("CUDA_VISIBLE_DEVICES=6,4\n"));
}

TEST_P(Surroundings, ItRunsWithoutStandardStreams) {
  EXPECT_EQ(RunUnder("exec <&- 2>&-; exec", "Names.*").status, 0);
}

TEST_P(Surroundings, AnUnusableTmpdirIsASetupFailure) {
  const Case failed = RunCases(CORE_SUBJECT, "Verdict.Passes", {}, {"TMPDIR=/proc"}).only();
  ExpectFailure(failed, "setup", "0,1");
  ExpectInOrder(failed.text, {"TMPDIR, /proc", "Set TMPDIR"});
}

TEST_P(Surroundings, TooFewDescriptorsIsASetupFailureAndTheNextCaseRuns) {
  const Result result = RunUnder("ulimit -n 64; exec", "Many.*:Small/*");
  EXPECT_EQ(result["Many.Ranks/ws64"].cause, "setup");
  ExpectInOrder(result["Many.Ranks/ws64"].text, {"the limit is 64", "ulimit -n"});
  EXPECT_TRUE(result["Small/Values.Each/ws2/0"].passed());
  ExpectAllPassed(RunUnder("ulimit -S -n 64; exec", "Many.*"), 1);
}

TEST_P(Surroundings, TooFewProcessesIsASetupFailure) {
  if (geteuid() != 0 || UNDER_SANITIZER)
    GTEST_SKIP() << "it takes root to be a user with no other processes, and no sanitizer";
  // Once the ranks cannot all start, and once their threads cannot.
  for (const std::string limit : {"20", "90"}) {
    const Result result = RunUnder(
        "exec setpriv --reuid=" + std::to_string(100'000 + getpid()) +
            " --inh-caps=+dac_override --ambient-caps=+dac_override prlimit --nproc=" + limit,
        "Many.*");
    EXPECT_EQ(result.only().cause, "setup") << result.output;
    EXPECT_THAT(result.only().text, HasSubstr("ulimit -u"));
  }
}

TEST_P(Surroundings, WithoutDebugInformationAStackHasNames) {
  const ScratchDir folder;
  const std::string program = folder.path() / "stripped";
  const Words stacks{"Verdict_DereferencesNull_Test::TestBody", "stripped+0x"};
  for (const std::size_t level : {0U, 1U}) {
    ASSERT_EQ(
        Execute({STRIP, level == 0 ? "--strip-debug" : "--strip-all", "-o", program, CORE_SUBJECT})
            .status,
        0);
    const Case failed = RunCases(program, "Verdict.DereferencesNull").only();
    ExpectFailure(failed, "crash", "1");
    ExpectInOrder(failed.text, {"SIGSEGV", stacks[level]});
  }
}

TEST(RealMpi, WhoseWorldsAreOfOneRankFailsTheCase) {
  if (UNDER_SANITIZER) GTEST_SKIP() << "a sanitizer's runtime must be loaded first";
  const Result result =
      Execute({CORE_SUBJECT, "--gtest_filter=RealMpi.*", "--ranktest_timeout_scale=10"},
              {"LD_PRELOAD=libmpi.so.40", "OMPI_MCA_ess_singleton_isolated=1", "OMPI_MCA_pml=ob1",
               "OMPI_MCA_btl=self"});
  if (result["RealMpi.IsStarted/ws1"].skipped) GTEST_SKIP() << "there is no Open MPI";
  EXPECT_EQ(VerdictsOf(result), (VerdictByCase{{"RealMpi.IsStarted/ws1", "passed"},
                                               {"RealMpi.IsStarted/ws2", "setup 0,1"},
                                               {"RealMpi.IsOnlyLinked/ws2", "passed"}}));
  ExpectInOrder(result["RealMpi.IsStarted/ws2"].text, {"MPI_Init()", "MPI_COMM_WORLD of size 1"});
}

#ifdef ASAN_SUBJECT
TEST_P(Surroundings, ASanitizersReportOnOneRankFailsTheCase) {
  const Result address = RunCases(ASAN_SUBJECT, "*-*Races:*Hangs*");
  const Result thread = RunCases(TSAN_SUBJECT, "*Clean:*Races");
  EXPECT_TRUE(address["Tools.Clean/ws2"].passed()) << address.output;
  EXPECT_TRUE(thread["Tools.Clean/ws2"].passed()) << thread.output;
  const std::map<std::string, Case> reports{
      {"heap-use-after-free", address["Tools.UsesAfterFree/ws2"]},
      {"leaked", address["Tools.Leaks/ws2"]},
      {"signed integer overflow", address["Tools.Overflows/ws2"]},
      {"data race", thread["Tools.Races/ws2"]}};
  EXPECT_FALSE(address["Tools.Overflows/ws2"].passed())
      << "harness/support/os/instrumentation.cc relies on the sanitizer calling its "
         "__ubsan_on_report().";
  for (const auto& [report, failed] : reports) {
    ExpectFailure(failed, "exit", "1");
    ExpectInOrder(failed.text, {report, "Output:", "instrumented_cases.cc"});
  }
}

TEST_P(Surroundings, CoverageCountsWhatOnlyARankRan) {
  const ScratchDir counters;
  const std::string prefix = counters.path();
  ExpectAllPassed(RunCases(COVERAGE_SUBJECT, "Tools.Clean", {},
                           {"GCOV_PREFIX=" + prefix, "GCOV_PREFIX_STRIP=99"}),
                  1);
  fs::copy_file(fs::path(COVERAGE_OBJECT).replace_extension(".gcno"),
                counters.path() / "instrumented_cases.cc.gcno");
  const Result gcov = Execute({GCOV, "--stdout", prefix + "/instrumented_cases.cc.gcda"});
  EXPECT_THAT(gcov.output, testing::ContainsRegex(" 1: +[0-9]+:[^\n]*int OnlyOnRankOne"));
}
#endif

#ifdef BINUTILS_SUBJECT
TEST(Binutils, ItsAddr2lineGivesTheSameStacks) {
  for (const std::string name : {"Verdict.DereferencesNull", "Verdict.Throws"}) {
    const auto report = [&](const std::string& program) {
      const std::string text = Execute({program, "--gtest_filter=" + name}).only().text;
      return text.substr(0, text.find("Debug: "));
    };
    const std::string with_binutils = report(BINUTILS_SUBJECT);
    ExpectInOrder(with_binutils, {"_Test::TestBody  ", "verdict_cases.cc:"});
    EXPECT_EQ(with_binutils, report(CORE_SUBJECT));
  }
}
#endif

}  // namespace
}  // namespace outside
