// --ranktest_cluster, with slots that are started by hand.
#include <csignal>
#include <fstream>

#include <gmock/gmock.h>

#include "tests/tools/job.h"

namespace outside {
namespace {

namespace internal = ranktest::internal;
using testing::HasSubstr;

void ExpectAllExit(const std::vector<Result>& slots, int status, const Words& said = {}) {
  for (const Result& slot : slots) {
    EXPECT_EQ(slot.status, status) << slot.output;
    ExpectInOrder(slot.output, said);
  }
}

void ExpectLossOf(const std::string& slot, const Result& result) {
  ExpectInOrder(result["Lost.During/ws2"].text, {slot, "was lost"});
  EXPECT_EQ(result["Lost.During/ws2"].cause, "setup");
  EXPECT_EQ(result["Lost.During/ws2"].ranks, "1");
  EXPECT_TRUE(result["Lost.Before/ws2"].passed());
  EXPECT_TRUE(result["Lost.After/ws2"].skipped);
  EXPECT_TRUE(result["LostPlain.After/0"].skipped);
  EXPECT_THAT(result.output, HasSubstr("Not run: the job has lost a slot."));
  EXPECT_EQ(result.status, 1);
}

const Words kOneCase{FEATURE_SUBJECT, "--gtest_filter=Placed.Shows"};
const Words kLostCases{FEATURE_SUBJECT, "--gtest_filter=Lost*", "--ranktest_output=all",
                       "--ranktest_timeout=1h"};

// Its helpers may be gone before the kernel has released the lock on its folder. That folder is
// then the next run's to remove.
void KillAndRunAgain(Process& slot) {
  kill(slot.pid(), SIGKILL);
  slot.AwaitExit();
  Process(kOneCase, {"TMPDIR=" + slot.tmpdir().string()}).AwaitExit();
}

class Slots : public EachLauncher {};
ON_EACH_LAUNCHER(Slots);

TEST_P(Slots, GiveOneReportAndOneStatus) {
  Job job(3, Command(FEATURE_SUBJECT, "Placed.*:Mending.Broken"));
  job.StartAll();
  const std::vector<Result> slots = job.Finish();
  ExpectAllExit(slots, 1);
  const Result& result = slots[0];
  EXPECT_EQ(result["Placed.Shows/ws3"].properties.at("place.rank2"), "node 0, 2 of 3, sees 3");
  EXPECT_TRUE(result["Placed.Smaller/ws1"].passed() && result["Placed.NeedsAFile/ws3"].passed());
  EXPECT_TRUE(result["Placed.Larger/ws9"].skipped && result["Placed.TwoNodes/ws3"].skipped);
  ExpectInOrder(result.output,
                {"the plain test runs", "The case needs 9 ranks, and the job has 3 slots."});
  EXPECT_THAT(result["Mending.Broken/ws3"].text, HasSubstr("Hosts: ranks 0-2 on "));
  EXPECT_TRUE(slots[1].cases.empty());
  EXPECT_THAT(slots[1].output, testing::Not(testing::AnyOf(HasSubstr("plain"), HasSubstr("[="))));
}

TEST_P(Slots, RunInjectedFaults) {
  Job job(4, Command(FEATURE_SUBJECT, "Survived.*"));
  job.StartAll();
  ExpectAllPassed(job.Finish().front(), 4);
}

TEST(Cluster, SlotsWaitInAnyOrderAndSayForWhom) {
  Job job(3, kOneCase);
  job.Start(2).AwaitOutput("waiting for slot 0");
  job.Start(0, {"MASTER_ADDR=localhost", "RANKTEST_CLUSTER_PORT=1"})
      .AwaitOutput("waiting for slot 1 of 3");
  job.Start(1, {"MASTER_ADDR=localhost"});
  const std::vector<Result> slots = job.Finish();
  ExpectAllExit(slots, 0);
  // Waiting is usual on one machine, so it brings no hint.
  for (const Result& slot : slots) EXPECT_THAT(slot.output, testing::Not(HasSubstr("loopback")));
}

TEST(Cluster, ASlotThatNeverComesIsNamed) {
  Job job(3, kOneCase);
  job.Start(1).AwaitOutput("waiting for slot 0");
  job.Start(0, {"RANKTEST_CLUSTER_TIMEOUT=5s"});
  ExpectAllExit(job.Finish(), 2, {"slot 2 did not come within 5s"});

  Job leaderless(2, kOneCase);
  leaderless.Start(1, {"RANKTEST_CLUSTER_TIMEOUT=100ms"});
  ExpectAllExit(leaderless.Finish(), 2, {"slot 0 did not come"});
}

TEST(Cluster, TwoSlotsOfOneRankAreRefused) {
  for (const int twin : {0, 1}) {
    Job job(3, kOneCase);
    job.Start(1).AwaitOutput("waiting for slot 0");
    job.Start(0).AwaitOutput("waiting for slot 2");
    job.Start(twin);
    const std::string slot = "slot " + std::to_string(twin);
    ExpectAllExit(job.Finish(), 2, {"two slots claim one rank", slot, slot});
  }
}

TEST(Cluster, SlotsThatDifferAreRefusedShowingBoth) {
  const auto expect_refusal = [](const Words& variables, const std::string& program,
                                 const Words& said) {
    Job job(2, kOneCase);
    job.Start(0);
    job.Start(1, variables, program);
    ExpectAllExit(job.Finish(), 2, said);
  };
  expect_refusal({"WORLD_SIZE=4"}, "", {"sizes of the job differ", "one of 2", "one of 4"});
  expect_refusal({}, CORE_SUBJECT, {"binaries differ", "feature_subject", "core_subject"});
  expect_refusal({"RANKTEST_WORLD_SIZES=1"}, "",
                 {"lists of tests differ", "Placed.Shows/ws2", "Placed.Shows/ws1"});
}

TEST(Cluster, StrangersAreDroppedAndTheRunGoesOn) {
  Job job(2, kOneCase);
  job.Start(0, {"RANKTEST_CLUSTER_TOKEN=secret"}).AwaitOutput("waiting for slot 1");
  const auto connect = [&] {
    return internal::Connect(internal::kLoopback, job.port(), std::chrono::seconds(60));
  };
  const internal::Descriptor silent = connect();
  for (const std::string& bytes : {std::string("GET / HTTP/1.0\r\n\r\n"),
                                   std::string("\0\0\1\0\0\0\0\0", 8), std::string(64, '\0')}) {
    const internal::Descriptor stranger = connect();
    internal::SendAll(stranger.get(), bytes);
    std::array<char, 16> answer{};
    EXPECT_EQ(internal::ReadSome(stranger.get(), answer), "");
  }
  job.Start(1, {"RANKTEST_CLUSTER_TOKEN=guess"})
      .AwaitOutput("another job id, or another --ranktest_cluster_token");
  job.Start(1, {"RANKTEST_CLUSTER_TOKEN=secret", "TORCHELASTIC_RUN_ID=other"})
      .AwaitOutput("another job id");
  job.Start(1, {"RANKTEST_CLUSTER_TOKEN=secret"});
  ExpectAllPassed(job.Finish().front(), 1);
}

TEST(Cluster, AKilledSlotFailsItsCaseAndTheRestAreNotRun) {
  Job job(2, kLostCases);
  job.StartAll();
  job[0].AwaitOutput("in mid-case", 2);
  KillAndRunAgain(job[1]);
  ExpectLossOf("slot 1 on ", job.Finish().front());
}

TEST(Cluster, TheOthersExitWhenSlotZeroIsKilled) {
  Job job(2, kLostCases);
  job.StartAll();
  job[0].AwaitOutput("in mid-case", 2);
  KillAndRunAgain(job[0]);
  ExpectAllExit({job.Finish().back()}, 1, {"slot 0 was lost"});
}

TEST(Cluster, OnSigtermSlotZeroWritesTheReport) {
  Job job(2, kLostCases);
  job.StartAll();
  job[0].AwaitOutput("in mid-case", 2);
  kill(job[0].pid(), SIGTERM);
  const std::vector<Result> slots = job.Finish();
  ExpectAllExit(slots, 1, {"SIGTERM has ended the job"});
  EXPECT_THAT(slots[0]["Lost.During/ws2"].text, HasSubstr("Interrupted by SIGTERM"));
  EXPECT_TRUE(slots[0]["Lost.After/ws2"].skipped);
}

TEST(Cluster, WithoutTheFlagALaunchersCopiesSaySoOnce) {
  for (const int rank : {0, 1}) {
    const Result result = Execute(
        kOneCase, {"OMPI_COMM_WORLD_RANK=" + std::to_string(rank), "OMPI_COMM_WORLD_SIZE=4"});
    EXPECT_TRUE(result["Placed.Shows/ws2"].passed());
    EXPECT_EQ(Occurrences(result.output, "mpirun has started 4 copies"), 1 - rank);
  }
}

class AcrossMachines : public WithTwoMachines {};

TEST_F(AcrossMachines, RanksKnowTheirRealPlaces) {
  for (const char* address : {"MASTER_ADDR=10.7.0.1", "MASTER_ADDR=fd00:7::1"}) {
    Job job(4, {FEATURE_SUBJECT, "--gtest_filter=Placed.*"}, machines());
    job.StartAll({address});
    const std::vector<Result> slots = job.Finish();
    ExpectAllExit(slots, 0);
    const Case& shown = slots[0]["Placed.Shows/ws4"];
    EXPECT_EQ(shown.properties.at("place.rank3"), "node 1, 1 of 2, sees 2");
    EXPECT_EQ(shown.properties.at("ranktest_hosts"), "ranks 0-1 on alpha; ranks 2-3 on beta");
    EXPECT_TRUE(slots[0]["Placed.TwoNodes/ws4"].passed());
    EXPECT_TRUE(slots[0]["Placed.NeedsAFile/ws4"].skipped);
  }
}

TEST_F(AcrossMachines, ASharedDirIsCommonToAll) {
  const internal::ScratchDir shared;
  Job job(2,
          {FEATURE_SUBJECT, "--gtest_filter=Placed.*",
           "--ranktest_shared_dir=" + shared.path().string()},
          machines());
  job.StartAll();
  const Result result = job.Finish().front();
  EXPECT_EQ(result["Placed.Shows/ws2"].properties.at("place.rank1"), "node 1, 0 of 1, sees 2");
  EXPECT_TRUE(result["Placed.NeedsAFile/ws2"].passed());
  EXPECT_TRUE(std::filesystem::is_empty(shared.path()));
}

TEST_F(AcrossMachines, VerdictsAreThoseOfOneMachine) {
  // A slot whose rank parent is killed is lost.
  const Words command{
      CORE_SUBJECT,
      std::string("--gtest_filter=") + kFailingCases + "-*KillsItsRankParent*:*AllFailAlike*",
      "--ranktest_world_sizes=4", "--ranktest_timeout_scale=3"};
  Job job(4, command, machines());
  job.StartAll();
  const Result across = job.Finish().front();
  EXPECT_EQ(VerdictsOf(across), VerdictsOf(Execute(command)));
  ExpectInOrder(across["Verdict.DereferencesNull/ws3"].text,
                {"ranks 0,2, in the test body", Marked("verdict_cases.cc", "peers of null"),
                 "rank 2 on beta"});
}

TEST_F(AcrossMachines, SlotZeroWaitsUntilItsNameResolves) {
  const internal::ScratchDir folder;
  const std::string names = folder.path() / "hosts";
  const std::string sources = folder.path() / "nsswitch.conf";
  std::ofstream(names) << "127.0.0.1 localhost\n";
  std::ofstream(sources) << "hosts: files\n";
  Words command{"unshare",
                "--mount",
                "sh",
                "-c",
                R"(mount --bind "$0" /etc/hosts && mount --bind "$1" /etc/nsswitch.conf &&
                   shift && exec "$@")",
                names,
                sources};
  command.insert(command.end(), kOneCase.begin(), kOneCase.end());
  Job job(2, command, machines());
  job.StartAll({"MASTER_ADDR=pod0"});
  job[0].AwaitOutput("waiting for MASTER_ADDR: cannot resolve pod0");
  std::ofstream(names, std::ios::app) << "10.7.0.1 pod0\n";
  ExpectAllExit(job.Finish(), 0);
}

TEST_F(AcrossMachines, AWrongMasterAddressIsExplained) {
  Job job(2, kOneCase, machines());
  job.StartAll({"MASTER_ADDR=localhost", "RANKTEST_CLUSTER_TIMEOUT=200ms"});
  ExpectAllExit(job.Finish(), 2, {"MASTER_ADDR=localhost is a loopback address"});

  Job misnamed(2, kOneCase, machines());
  misnamed.Start(0, {"MASTER_ADDR=10.7.0.2"});
  ExpectAllExit(misnamed.Finish(), 2, {"must name the machine of slot 0"});
}

TEST_F(AcrossMachines, ACutLinkEndsBothSides) {
  Job job(2, kLostCases, machines());
  job.StartAll();
  job[0].AwaitOutput("in mid-case", 2);
  machines()->CutLink();
  const std::vector<Result> slots = job.Finish();
  ExpectLossOf("slot 1 on beta", slots[0]);
  ExpectAllExit({slots[1]}, 1, {"slot 0 was lost"});
}

}  // namespace
}  // namespace outside
