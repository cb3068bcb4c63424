// Debugging with the real gdb in a pseudo-terminal, and wrappers.
#include <regex>

#include <gmock/gmock.h>

#include "harness/support/os/program.h"
#include "tests/tools/gdb_session.h"
#include "tests/tools/job.h"

namespace outside {
namespace {

using testing::HasSubstr;

std::string Line(const std::string& mark) { return Marked("debug_cases.cc", mark); }

class Debugging : public EachLauncher {
 protected:
  void SetUp() override {
    if (UNDER_SANITIZER) GTEST_SKIP() << "gdb and valgrind are tried without sanitizers";
    if (ranktest::internal::FindProgram("gdb").empty()) GTEST_SKIP() << "there is no gdb";
  }

  static Words Debug(const std::string& name, const Words& flags) {
    return Command(DEBUG_SUBJECT, "Debugged." + name, flags);
  }
};
ON_EACH_LAUNCHER(Debugging);

TEST_P(Debugging, OneRankStopsAtTheBodyAndHasNoDeadline) {
  GdbSession gdb(Debug("Passes", {"--ranktest_debug=1"}));
  ExpectInOrder(gdb.greeting(), {"TestBody", Line("first"), "(gdb rank 1)"});
  gdb.Ask("next");
  EXPECT_THAT(gdb.Ask("print tens"), HasSubstr("= 10"));
  ExpectAllPassed(gdb.End("continue"), 1);
}

TEST_P(Debugging, AllRanksShareOnePrompt) {
  GdbSession gdb(Debug("Passes", {"--ranktest_debug=all"}));
  ExpectInOrder(gdb.Ask("rank"),
                {"rank 0:", Line("first"), "rank 1:", Line("first"), "rank 2:", Line("first")});
  ExpectInOrder(gdb.Ask("rank 2"), {Line("first"), "(gdb rank 2)"});
  gdb.Ask("next");
  ExpectInOrder(gdb.Ask("next"), {"<after>", "(gdb rank 2)"});
  ExpectAllPassed(gdb.End("quit"), 1);
}

TEST_P(Debugging, ABreakpointAppliesToEachChosenRank) {
  GdbSession gdb(Debug("Passes", {"--ranktest_debug=0,2"}));
  gdb.Ask("break " + Line("barrier"));
  const std::string stops = gdb.Ask("continue") + gdb.Ask("continue");
  EXPECT_THAT(stops, testing::AllOf(HasSubstr("(gdb rank 0)"), HasSubstr("(gdb rank 2)")));
  ExpectInOrder(gdb.Ask("each tens"), {"rank 0: 0", "rank 2: 20"});
  EXPECT_THAT(gdb.Ask("rank 1"), HasSubstr("gdb has these ranks: 0, 2."));
  ExpectAllPassed(gdb.End("quit"), 1);
}

TEST_P(Debugging, CtrlCInterruptsTheRankAndNotTheRun) {
  GdbSession gdb(Debug("Sleeps", {"--ranktest_debug=1"}));
  gdb.process().Type("continue\n");
  gdb.process().AwaitOutput("[rank 1] rank 1 sleeps");
  EXPECT_THAT(gdb.Press("\003"), HasSubstr("SIGINT"));
  gdb.Ask("kill");
  ExpectFailure(gdb.End("quit").only(), "crash", "1");
}

TEST_P(Debugging, OnFailureThePromptComesWithAllRanksWhereTheyWere) {
  GdbSession gdb(Debug("Asserts", {"--ranktest_debug_mode=failure"}));
  ExpectInOrder(gdb.greeting(), {"On rank 1:", "ranktest adds", Line("assert"), "(gdb rank 1)"});
  EXPECT_THAT(gdb.Ask("each own"), HasSubstr("rank 1: 41"));
  ExpectFailure(gdb.End("quit").only(), "assertion", "1");

  GdbSession crash(Debug("Crashes", {"--ranktest_debug_mode=failure"}));
  ExpectInOrder(crash.greeting(),
                {"died of SIGABRT", "ranktest adds", Line("crash"), "(gdb rank 1)"});
  ExpectFailure(crash.End("quit").only(), "crash", "1");

  GdbSession deadlock(Debug("Deadlocks", {"--ranktest_debug_mode=failure"}));
  EXPECT_THAT(deadlock.greeting(), HasSubstr("Deadlock: rank 0"));
  EXPECT_THAT(deadlock.Ask("rank 0"), HasSubstr(Line("deadlock")));
  ExpectFailure(deadlock.End("quit").only(), "deadlock", "1");
}

TEST_P(Debugging, OnFailureAnExceptionStopsAtItsThrow) {
  GdbSession gdb(Debug("Throws", {"--ranktest_debug_mode=failure"}));
  ExpectInOrder(gdb.greeting(), {"too deep", "ranktest adds", Line("throw"), "(gdb rank 1)"});
  EXPECT_THAT(gdb.Ask("print depth"), HasSubstr("= 7"));
  const Case failed = gdb.End("quit").only();
  ExpectFailure(failed, "assertion", "1");
  EXPECT_EQ(failed.failures.size(), 1) << failed.text;
}

TEST_P(Debugging, AScheduleIsReplayed) {
  GdbSession gdb(Debug("Races", {"--ranktest_debug=1", "--ranktest_schedule=v1-behind0"}));
  gdb.Ask("next");
  ExpectFailure(gdb.End("quit").only(), "assertion", "1");
}

TEST_P(Debugging, OnFailureAPassNeedsNoPrompt) {
  ExpectAllPassed(
      Process(Debug("Passes", {"--ranktest_debug_mode=failure"}), {}, Streams::kTerminal).Finish(),
      1);
}

TEST_P(Debugging, ADeadlockUnderThePromptIsNamed) {
  GdbSession gdb(Debug("Deadlocks", {"--ranktest_debug=0"}));
  gdb.process().Type("continue\n");
  ExpectInOrder(gdb.process().AwaitOutput("the case can go no further"), {"Deadlock: rank 0"});
  gdb.Press("\003");
  ExpectFailure(gdb.End("quit").only(), "deadlock", "1");
}

// Runs the command that `waiting` prints.
void AttachAsTold(Process& waiting) {
  const std::string output = waiting.AwaitOutput("-ex continue\n");
  std::smatch command;
  ASSERT_TRUE(std::regex_search(output, command,
                                std::regex("rank 1 waits for a debugger on .*\n  (gdb .*)")));
  Process gdb({"sh", "-c", command[1].str() + " -nx -batch"});
  gdb.AwaitOutput(Line("first"));
  gdb.AwaitExit();
}

TEST_P(Debugging, AWaitingRankGoesOnOnceAttachedTo) {
  const Words command = Debug("Passes", {"--ranktest_debug=1", "--ranktest_debug_mode=wait"});
  Process run(command);
  AttachAsTold(run);
  ExpectAllPassed(run.Finish(), 1);

  Job job(3, command);
  job.StartAll();
  AttachAsTold(job[0]);
  ExpectAllPassed(job.Finish().front(), 1);
}

TEST_P(Debugging, WhatCannotBeDebuggedStopsTheRun) {
  const auto expect_refusal = [](const Result& result, const std::string& reason) {
    EXPECT_EQ(result.status, 2);
    EXPECT_THAT(result.output, HasSubstr(reason));
  };
  expect_refusal(Execute(Debug("Passes", {"--ranktest_debug=1"})), "gdb needs a terminal");
  expect_refusal(Execute(Debug("Passes", {"--ranktest_debug=1"}), {"PATH=/nowhere"}),
                 "there is no gdb");
  expect_refusal(Execute(Debug("Passes", {"--ranktest_debug=3"})),
                 "Debugged.Passes/ws3 has only 3 ranks");
  expect_refusal(Execute(Debug("Passes", {"--ranktest_wrapper=nowhere"})),
                 "there is no program nowhere");
}

TEST_P(Debugging, TheReportsCommandDebugsTheCulprit) {
  const std::string text = Execute(Debug("Asserts", {})).only().text;
  std::smatch command;
  ASSERT_TRUE(std::regex_search(text, command, std::regex("Debug: (.*)")));
  GdbSession gdb({"sh", "-c", "exec " + command[1].str()});
  EXPECT_THAT(gdb.greeting(), HasSubstr("(gdb rank 1)"));
  EXPECT_EQ(gdb.End("quit").status, 1);
}

TEST_P(Debugging, AWrapperRunsTheChosenRanksAndItsStatusCounts) {
  const auto wrapped = [](const std::string& name, const std::string& wrapper) {
    return RunCases(DEBUG_SUBJECT, "Wrapped." + name,
                    {"--ranktest_wrapper=" + wrapper, "--ranktest_wrapper_ranks=1"})
        .only();
  };
  const Case passed = wrapped("ShowsVariable", "env 'WRAPPED=rank {rank}, \"quoted\"'");
  EXPECT_TRUE(passed.passed()) << passed.text;
  EXPECT_EQ(passed.properties.at("wrapped.rank0"), "no");
  EXPECT_EQ(passed.properties.at("wrapped.rank1"), "rank 1, \"quoted\"");
  ExpectFailure(wrapped("ShowsVariable", "true"), "exit", "1");
  const Case failed = wrapped("ShowsVariable", "sh -c '\"$@\"; exit 7' -");
  ExpectInOrder(failed.text, {"rank 1 exited with status 7", "its wrapper, sh"});
  if (ranktest::internal::FindProgram("valgrind").empty()) GTEST_SKIP() << "there is no valgrind";
  ExpectInOrder(wrapped("ReadsFreedMemory", "valgrind -q --error-exitcode=9").text,
                {"status 9", "Invalid read"});
}

}  // namespace
}  // namespace outside
