// Programs with a group, across two machines under the real launchers, and in the other ways of
// running.
#include <fstream>
#include <set>

#include <gmock/gmock.h>

#include "harness/support/base/text.h"
#include "harness/support/os/program.h"
#include "tests/tools/gdb_session.h"
#include "tests/tools/job.h"

namespace outside {
namespace {

using ranktest::internal::FindProgram;
using testing::HasSubstr;

// Without the case that waits out its deadline.
const Words kGallery{GALLERY, "--gtest_filter=-Failure.Timeout", "--ranktest_timeout_scale=10",
                     "--ranktest_world_sizes=2"};
// These run on emulated GPUs.
const Words kTraining{TRAINING_TESTS, "--ranktest_timeout_scale=10", "--ranktest_world_sizes=2"};
const Words kGpuGallery{GPU_GALLERY, "--gtest_filter=-*GpuZero*", "--ranktest_timeout_scale=10",
                        "--ranktest_world_sizes=2"};

Words operator+(Words first, const Words& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

TEST(WithAGroup, VerdictsAreTheSameWithJobsReuseAndJitter) {
  for (const Words& program : {kGallery, kTraining, kGpuGallery}) {
    const auto plain = VerdictsOf(Execute(program));
    ASSERT_GE(plain.size(), 8);
    for (const auto& [name, verdict] : plain) {
      const bool is_bug = name.starts_with("Bug.") || name.starts_with("Failure.");
      EXPECT_EQ(verdict == "passed", !is_bug) << name << ": " << verdict;
    }
    for (const Words& flags :
         {Words{"--ranktest_jobs=4", "--ranktest_jitter=1"}, Words{"--ranktest_reuse"}}) {
      EXPECT_EQ(VerdictsOf(Execute(program + flags)), plain) << flags.front();
    }
  }
}

TEST(WithAGroup, TrainingThatNamesNoGpuRunsOnTheCpuToo) {
  const auto verdicts = VerdictsOf(Execute(kTraining + Words{"--ranktest_backend=gloo"}));
  EXPECT_EQ(verdicts.at("Ddp.TrainsLikeOneProcess/ws4"), "passed");
  EXPECT_EQ(verdicts.at("Elastic.SurvivesALostRank/ws4"), "passed");
  EXPECT_THAT(verdicts,
              testing::Each(testing::Pair(testing::_, testing::AnyOf("passed", "skipped"))));
}

TEST(WithAGroup, CorrectProgramsPassOnKeptRanks) {
  for (const auto& [program, count] : {std::pair(TORCH_TESTS, 50U), std::pair(NCCL_TABLE, 42U)}) {
    const Result result = Execute({program, "--ranktest_reuse", "--ranktest_timeout_scale=3"});
    ExpectAllPassed(result, count);
    std::multiset<std::string> pids;
    for (const auto& [name, entry] : result.cases) {
      if (entry.properties.contains("pid")) pids.insert(entry.properties.at("pid"));
    }
    ASSERT_GE(pids.size(), 12);
    EXPECT_LT(std::set(pids.begin(), pids.end()).size(), pids.size() / 2) << "ranks were not kept";
  }
}

TEST(WithAGroup, KeptRanksAreSeededAgainAndHaveAnEmptyStoreAndRecord) {
  for (const char* store : {"--ranktest_store=file", "--ranktest_store=tcp"}) {
    const Result result =
        Execute({TORCH_SUBJECT, "--gtest_filter=KeptGroup.*", "--ranktest_reuse", store});
    const auto& first = result["KeptGroup.First/ws2"];
    EXPECT_TRUE(first.passed() && result["KeptGroup.Second/ws2"].passed()) << result.output;
    for (const char* key : {"pid.rank1", "drawn.rank1"})
      EXPECT_EQ(result["KeptGroup.Second/ws2"].properties.at(key), first.properties.at(key));
    ExpectFailure(result["KeptGroup.ThenDeadlocks/ws2"], "deadlock", "1");
  }
}

TEST(WithAGroup, ExamplesPassUnderSchedules) {
  // Each call of a sweep would get all schedules.
  const Words training = kTraining + Words{"--gtest_filter=-Elastic.Survives*"};
  for (const Words& program :
       {training, Words{NCCL_TESTS}, Words{GALLERY, "--gtest_filter=Mended.*"}}) {
    const Result result = Execute(program + Words{"--ranktest_explore=2"});
    EXPECT_EQ(result.status, 0) << result.output;
  }
}

TEST(WithAGroup, JitterFindsTheRace) {
  // The seeds are tried in order, so the delays are the same each time.
  for (int seed = 0; seed < 50; ++seed) {
    const Result result = Execute({RACE_DEMO, "--ranktest_jitter=" + std::to_string(seed)});
    if (result.only().passed()) continue;
    EXPECT_EQ(result.only().cause, "assertion") << result.only().text;
    ExpectInOrder(result.only().text, {"race_demo.cc:23", "saved", "epoch",
                                       "--ranktest_jitter=" + std::to_string(seed)});
    return;
  }
  FAIL() << "no seed has found it";
}

TEST(WithAGroup, GdbShowsTensorsAndStepsOverACollective) {
  if (FindProgram("gdb").empty()) GTEST_SKIP() << "there is no gdb";
  GdbSession gdb({DEBUG_DEMO, "--ranktest_debug=all"});
  gdb.Ask("break debug_demo.cc:12");
  gdb.Ask("continue");
  gdb.Ask("continue");
  // One rank has been stopped wherever it was, perhaps with the heap locked.
  gdb.Ask("break malloc");
  ExpectInOrder(gdb.Ask("each tensor gradient"),
                {"rank 0: float32[3] [0, 1, 2]", "rank 1: float32[3] [10, 11, 12]"});
  gdb.Ask("delete 2");
  gdb.Ask("next");
  EXPECT_THAT(gdb.Ask("tensor gradient"), HasSubstr("float32[3] [10, 12, 14]"));
  ExpectAllPassed(gdb.End("quit"), 1);
}

TEST(WithAGroup, GdbShowsATensorOfAnEmulatedGpu) {
  if (FindProgram("gdb").empty()) GTEST_SKIP() << "there is no gdb";
  GdbSession gdb({GPU_DEBUG_DEMO, "--ranktest_debug=1"});
  gdb.Ask("break debug_demo.cc:12");
  gdb.Ask("continue");
  EXPECT_THAT(gdb.Ask("tensor gradient"), HasSubstr("float32[3] on cuda:1 [10, 11, 12]"));
  gdb.Ask("next");
  EXPECT_THAT(gdb.Ask("tensor gradient"), HasSubstr("float32[3] on cuda:1 [10, 12, 14]"));
  ExpectAllPassed(gdb.End("quit"), 1);
}

class Launchers : public WithTwoMachines {
 protected:
  // `across` runs a program on four slots and returns slot 0's result.
  static void ExpectTheVerdictsOfOneMachine(const Words& program,
                                            const std::function<Result(const Words&)>& across) {
    const ranktest::internal::ScratchDir shared;
    const Result here = Execute(program);
    const Result there = across(
        program + Words{"--ranktest_shared_dir=" + shared.path().string(), "--ranktest_cluster"});
    auto expected = VerdictsOf(here);
    // Those that need more slots, or have stages.
    for (const auto& [name, entry] : there.cases) {
      const std::string size = name.substr(name.rfind("/ws") + 3);
      if (entry.skipped && (std::stoi(size) > 4 || size.find("to") != std::string::npos))
        expected[name] = "skipped";
    }
    EXPECT_EQ(VerdictsOf(there), expected) << there.output;
    EXPECT_EQ(there.status == 0, here.status == 0) << there.output;
    EXPECT_THAT(
        there.cases,
        testing::Contains(testing::Pair(
            testing::_,
            testing::Field(&Case::properties,
                           testing::Contains(testing::Pair(
                               "ranktest_hosts", "ranks 0-1 on alpha; ranks 2-3 on beta"))))));
  }
};

TEST_F(Launchers, ByHandOverIpv6) {
  Job job(2, {TORCH_TESTS, "--gtest_filter=Recovery.*/ws2"}, machines());
  job.StartAll({"MASTER_ADDR=fd00:7::1", "RANKTEST_TIMEOUT_SCALE=3"});
  const Result result = job.Finish().front();
  EXPECT_EQ(result.status, 0) << result.output;
  EXPECT_TRUE(result["Recovery.AKilledPeerIsAnError/ws2"].passed());
}

TEST_F(Launchers, NcclsCInterfaceCrossesMachines) {
  const ranktest::internal::ScratchDir shared;
  Job job(4,
          {NCCL_TESTS, "--gtest_filter=Ring.*", "--ranktest_shared_dir=" + shared.path().string()},
          machines());
  job.StartAll({"RANKTEST_TIMEOUT_SCALE=3"});
  ExpectAllPassed(job.Finish().front(), 2);
}

TEST_F(Launchers, Mpirun) {
  if (FindProgram("mpirun").empty()) GTEST_SKIP() << "there is no mpirun";
  ExpectTheVerdictsOfOneMachine(kGallery, [&](const Words& program) {
    // In place of ssh.
    const ranktest::internal::ScratchDir folder;
    const std::string agent = folder.path() / "agent";
    std::ofstream(agent) << "#!/bin/sh\nshift\nexec "
                         << ranktest::internal::Join(machines()->On(1, {"sh -c \"$*\"\n"}), " ");
    std::filesystem::permissions(agent, std::filesystem::perms::owner_all);
    return Execute(
        machines()->On(0, Words{"mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to",
                                "none", "--mca", "plm_rsh_agent", agent, "-H",
                                "10.7.0.1:2,10.7.0.2:2", "-n", "4", "-x", "MASTER_ADDR=10.7.0.1"} +
                              program));
  });
}

TEST_F(Launchers, Torchrun) {
  if (FindProgram("torchrun").empty()) GTEST_SKIP() << "there is no torchrun";
  ExpectTheVerdictsOfOneMachine(kTraining, [&](const Words& program) {
    const auto node = [&](int machine) {
      return machines()->On(machine, Words{"torchrun", "--nnodes=2", "--nproc-per-node=2",
                                           "--node-rank=" + std::to_string(machine),
                                           "--master-addr=10.7.0.1", "--no-python"} +
                                         program);
    };
    Process first(node(0));
    Process second(node(1));
    first.AwaitExit();
    second.AwaitExit();
    const int status = second.Finish().status;
    Result result = first.Finish();
    EXPECT_EQ(status, result.status);
    return result;
  });
}

}  // namespace
}  // namespace outside
