// ranktest-run, on programs that were built with no knowledge of it.

#include "harness/support/os/program.h"

#include <csignal>
#include <fstream>
#include <regex>

#include <boost/property_tree/xml_parser.hpp>

#include "harness/support/base/text.h"
#include "harness/support/os/network.h"
#include "tests/tools/subject.h"

namespace outside {
namespace {

using testing::HasSubstr;
using testing::Not;

std::string Line(const std::string& mark) { return Marked("mpi_program.cc", mark); }

// Process reads the report from where it has told GoogleTest to put one.
Result Launch(Words arguments, const Words& variables = {}) {
  arguments.insert(arguments.begin(), {RANKTEST_RUN, "--report", "report.json"});
  return Execute(arguments, variables);
}

Result ExpectFails(const Words& arguments, const std::string& cause, const std::string& ranks,
                   const Words& parts) {
  const Result result = Launch(arguments);
  EXPECT_EQ(result.status, 1) << result.output;
  ExpectFailure(result.only(), cause, ranks);
  ExpectInOrder(result.output, parts);
  return result;
}

Result ExpectPasses(const Words& arguments, const Words& parts = {}) {
  const Result result = Launch(arguments);
  ExpectAllPassed(result, 1);
  for (const std::string& part : parts) EXPECT_THAT(result.output, HasSubstr(part));
  return result;
}

class RanktestRun : public testing::Test {
 protected:
  std::string File(const std::string& name, const std::string& text) {
    const std::filesystem::path path = folder_.path() / name;
    std::ofstream(path) << text;
    std::filesystem::permissions(path, std::filesystem::perms::owner_all);
    return path;
  }
  std::string Script(const std::string& lines) {
    return File("launch.sh", "#!/bin/sh\nprogram=" + program + "\n" + lines + "\n");
  }

  const std::string program = MPI_PROGRAM;

 private:
  ranktest::internal::ScratchDir folder_;
};

TEST_F(RanktestRun, RunsProgramsOfEachMpi) {
  for (const std::string& built : Words{MPI_PROGRAMS})
    EXPECT_EQ(
        Occurrences(ExpectPasses({"-n", "3", built, "interface"}).output, "the interface fits"), 3)
        << built;
  if (Words{MPI_PROGRAMS}.size() < 3)
    GTEST_SKIP() << "Open MPI's or MPICH's mpicxx is missing, so that was left out.";
}

TEST_F(RanktestRun, ArgumentsVariablesNodesAndInputAreTheProgramsOwn) {
  const Result result =
      Execute({"sh", "-c", R"(echo "some input" | "$@")", "sh", RANKTEST_RUN, "-np", "4",
               "--nodes=2", program, "surroundings", "two words", "--ranktest_x", "-n"});
  EXPECT_EQ(result.status, 0);
  for (const char* line : {"[rank 0] 0 node0.localhost [some input] 0 0 0 4\n",
                           "[rank 3] 1 node1.localhost [] 3 1 3 4\n",
                           "[rank 1] <two words><--ranktest_x><-n>\n", "passed on 4 ranks"})
    EXPECT_THAT(result.output, HasSubstr(line));
}

TEST_F(RanktestRun, RankZeroReadsTheTerminal) {
  Process run({RANKTEST_RUN, program, "surroundings"}, {}, Streams::kTerminal);
  run.Type("typed\n");
  run.AwaitOutput("[typed]");
  EXPECT_EQ(run.Finish().status, 0);
}

TEST_F(RanktestRun, EachWayOfFailingIsTheCause) {
  ExpectFails({program, "abort"}, "exit", "1",
              {Line("abort"), "rank 1 called MPI_Abort with code 0", "Rerun: "});
  ExpectFails({program, "exit"}, "exit", "1",
              {Line("exit"), "rank 1 exited with status 3", "(in MPI_Barrier)"});
  ExpectFails({program, "crash"}, "crash", "1", {Line("crash"), "SIGSEGV"});
  ExpectFails({program, "return"}, "exit", "1", {"rank 1 returned 4 from main()"});
  ExpectFails({program, "no-finalize"}, "misuse", "0,1", {Line("init"), "without MPI_Finalize"});
  ExpectFails({program, "deadlock"}, "deadlock", "0,1",
              {Line("deadlock"), "--ranktest_debug=0 " + program + " deadlock"});
  ExpectFails({program, "unemulated"}, "misuse", "0,1",
              {"cudnnCreate at " + Line("cudnn") + " is not emulated",
               "MPI_Win_create at " + Line("window")});
  // The deadline includes the start-up, so it is as long as those of the other subjects.
  ExpectFails({"--ranktest_timeout=3", program, "hang"}, "timeout", "1",
              {Line("hang"), "raise --ranktest_timeout."});
  ExpectFails({"false"}, "exit", "0,1", {"status 1"});
}

TEST_F(RanktestRun, ANormalEndMayComeInAnyWay) {
  ExpectPasses({program, "late-barrier"});
  ExpectPasses({program, "quick-exit"});
  ExpectPasses({"true"});
}

TEST_F(RanktestRun, CtrlCShowsEveryRanksStack) {
  Process run({RANKTEST_RUN, program, "hang"});
  run.AwaitOutput("ready", 2);
  kill(run.pid(), SIGINT);
  const Result result = run.Finish();
  EXPECT_EQ(result.signal, SIGINT);
  ExpectInOrder(result.output, {"Interrupted by SIGINT", "rank 0, in the program", "Hang",
                                "rank 1, in the program", "Hang"});
}

TEST_F(RanktestRun, AScriptMayStartTheProgram) {
  ExpectPasses({"--gpus", "2", Script("ls > /dev/null; $program gpus; echo after")},
               {"[rank 1] 4 GPUs", "[rank 0] after"});
  ExpectPasses({Script("export CUDA_VISIBLE_DEVICES=$LOCAL_RANK; exec $program gpus")},
               {"[rank 1] 1 GPUs"});
  ExpectFails({Script("$program deadlock | cat")}, "deadlock", "0,1", {Line("deadlock")});
}

TEST_F(RanktestRun, AScriptHidesNoFailure) {
  ExpectFails({Script("$program return; true")}, "exit", "1", {"returned 4"});
  ExpectFails({Script("$program; exit 5")}, "exit", "0,1",
              {"status 5 after the program had ended"});
  ExpectFails({Script("$program; $program; true")}, "setup", "0,1", {"the second program"});
  ExpectFails({Script("exec env -u LD_PRELOAD true")}, "exit", "0,1", {"has not seen the end"});
}

TEST_F(RanktestRun, AWrongCommandLineRunsNothing) {
  const std::map<Words, std::string> wrong{
      {{}, "no program is given"},
      {{"./missing"}, "there is no file ./missing"},
      {{"missing"}, "no program missing on PATH"},
      {{"/"}, "not a regular file"},
      {{SOURCE_DIR "/LICENSE"}, "chmod +x"},
      {{File("text", "echo\n")}, "#!/bin/sh"},
      {{File("windows", "#!/bin/sh\r\n")}, "line ends of Windows"},
      {{File("lost", "#! /no/shell -e\n")}, "a script for /no/shell,"},
      {{STATIC_PROGRAM}, "is a static program"},
      {{"--gpu", "2", program}, "Did you mean --gpus?"},
      {{"-n", "0", program}, "bad value in -n 0"},
      {{"-n"}, "-n needs a value"},
      {{"-n", "3", "--nodes", "2", program}, "equal nodes"},
      {{"--kill", "1", program}, "RANK:CALL"},
      {{"--report", "/dev/null/r.xml", program}, "cannot write"},
      {{"--ranktest_tmeout=1", program}, "Did you mean --ranktest_timeout?"},
      {{"--ranktest_suppressions=" + File("bad", "race:a\nrace\n"), program}, "Line 2"}};
  for (const auto& [words, reason] : wrong) {
    Words command = words;
    command.insert(command.begin(), RANKTEST_RUN);
    const Result result = Execute(command);
    EXPECT_EQ(result.status, 2) << reason;
    EXPECT_THAT(result.output, HasSubstr(reason));
  }
}

TEST_F(RanktestRun, ASuppressionGetsPastOneFindingAndNoOther) {
  const auto with = [this](const std::string& lines, const char* task) {
    return Words{"--ranktest_suppressions=" + File("known.txt", lines), program, task};
  };
  const Result passed = ExpectPasses(
      with("race:main\nportability:" + Line("head to head"), "head-to-head"),
      {"1 finding suppressed", "known.txt has matched nothing in this run: race:main"});
  EXPECT_EQ(Occurrences(passed.output, "matched nothing"), 1);
  ExpectFails(with("portability:mpi_program.cc:1", "head-to-head"), "portability", "0,1",
              {"line 1 of"});
  const Result other = ExpectFails(with("misuse:cudnnCreate", "unemulated"), "misuse", "1",
                                   {"2 findings suppressed", "MPI_Win"});
  EXPECT_THAT(other.output, Not(HasSubstr("cudnnCreate at")));
  ExpectFails(with("misuse:Unemulated", "unemulated"), "exit", "1", {"fatal error in MPI_Win"});
}

TEST_F(RanktestRun, AScheduleVariesWhatAWildcardMatchesAndItsTokenReplaysIt) {
  const Result explored = ExpectFails({"-n", "3", "--ranktest_explore=20", program, "wildcard"},
                                      "exit", "0", {"is wrong"});
  ExpectFails(
      {"-n", "3", "--ranktest_schedule=" + explored.only().properties.at("ranktest_schedule"),
       program, "wildcard"},
      "exit", "0", {"is wrong"});
  ExpectPasses({"--ranktest_explore=3", program, "wildcard"});
}

TEST_F(RanktestRun, FaultsAreDeclaredOnTheCommandLine) {
  ExpectFails({"--kill", "1:2", program, "barrier"}, "exit", "0",
              {"rank 1 has died", "fatal error in MPI_Barrier"});
  ExpectPasses(
      {"--kill", "1:2", "--expect-failure", "fatal error in MPI_Barrier", program, "barrier"});
  ExpectFails({"--delay", "1:9:1ms", program, "barrier"}, "misuse", "1", {"never fired"});
}

TEST_F(RanktestRun, ReportsAndTracesHoldTheProgramsText) {
  const std::string xml = File("result.xml", "");
  const std::string odd = File("a<&\"b", "#!/bin/sh\nexec " + program + " deadlock\n");
  Launch({"--report", xml, "--ranktest_jitter=1", "--ranktest_trace=" + xml + ".d", odd});
  boost::property_tree::ptree tree;
  read_xml(xml, tree);
  EXPECT_EQ(tree.get<std::string>("testsuites.testsuite.<xmlattr>.name"), "a<&\"b");
  EXPECT_EQ(tree.get<int>("testsuites.<xmlattr>.failures"), 1);
  EXPECT_THAT(tree.get<std::string>("testsuites.testsuite.testcase.failure"),
              HasSubstr("Deadlock: rank 0"));
  EXPECT_THAT(Contents(xml + ".d/a<&\"b-ws2.json"), HasSubstr("MPI_Recv"));
}

TEST_F(RanktestRun, GdbStopsAtMain) {
  if (ranktest::internal::FindProgram("gdb").empty()) GTEST_SKIP() << "there is no gdb";
  Process run({RANKTEST_RUN, "--ranktest_debug=1", program, "barrier"}, {"TERM=dumb"},
              Streams::kTerminal);
  ExpectInOrder(run.AwaitOutput("(gdb rank 1)"), {"rank 1: ", "main", "mpi_program.cc"});
  run.Type("quit\n");
  EXPECT_EQ(run.Finish().status, 0);
}

TEST_F(RanktestRun, JoinsACluster) {
  if (ranktest::internal::FindProgram("mpirun.openmpi").empty())
    GTEST_SKIP() << "there is no Open MPI";
  const Result result = Execute(
      {"mpirun.openmpi", "--allow-run-as-root", "--oversubscribe", "--mca", "oob_tcp_if_include",
       "lo", "-n", "3", "-x", "MASTER_ADDR=127.0.0.1", RANKTEST_RUN, "--ranktest_cluster",
       "--ranktest_cluster_port=" +
           std::to_string(ranktest::internal::ReservePort(ranktest::internal::kLoopback).number),
       program, "interface"});
  EXPECT_EQ(result.status, 0) << result.output;
  EXPECT_EQ(Occurrences(result.output, "the interface fits"), 3);
}

#ifdef TORCH_PROGRAM
TEST_F(RanktestRun, AProgramWithLibtorchGetsKCuda) {
  ExpectPasses({TORCH_PROGRAM}, {"[rank 0] 4 on cuda:1"});
}
#endif

#ifdef ROD_DIR
// docs/programs.md shows these.
TEST_F(RanktestRun, TheManualShowsTheRealReports) {
  const std::string page = Contents(SOURCE_DIR "/docs/programs.md");
  for (const std::string arguments : {"./rod_static", "./rod", "./rod --hurry"}) {
    std::string output =
        Execute({"sh", "-c",
                 "cd " ROD_DIR " && PATH=$(dirname " RANKTEST_RUN "):$PATH ranktest-run -n 4 " +
                     arguments})
            .output;
    output = std::regex_replace(
        output, std::regex("_static\\b(?!\\.)|[^ \n]*examples/program/|, in [0-9.]+m?s\\.\n"), "");
    EXPECT_THAT(page, HasSubstr(output)) << "\n" << output;
  }
}
#endif

}  // namespace
}  // namespace outside
