// Failures and surroundings where ranks have a process group.

#include <unistd.h>

#include <fstream>

#include "harness/support/base/text.h"
#include "tests/tools/libtorch_version.h"
#include "tests/tools/subject.h"

namespace outside {
namespace {

using ranktest::internal::ScratchDir;
using testing::HasSubstr;
using testing::Not;

class WithGroup : public EachLauncher {};
ON_EACH_LAUNCHER(WithGroup);

TEST_P(WithGroup, TheRankThatFailedIsNamedAloneAndItsPeersAreFolded) {
  const Result result = RunCases(TORCH_SUBJECT, "Peers.*-*NeverComes*:*NullWork*");
  const std::vector<std::array<std::string, 3>> expected{
      {"OneAsserts/ws3", "assertion", "1"},
      {"OneCrashes/ws3", "crash", "1"},
      {"OneExits/ws3", "exit", "1"},
      {"OneIsKilledAndTheOthersDieOfIt/ws3", "crash", "1"},
      {"RankZeroDiesAndTheStoreLivesOn/ws3", "exit", "0"},
      {"OneThrowsWithAWorkInHand/ws2", "assertion", "1"}};
  for (const auto& [name, cause, ranks] : expected) {
    const Case& failed = result["Peers." + name];
    ExpectFailure(failed, cause, ranks);
    EXPECT_EQ(failed.failures.size(), 1) << failed.text;
    EXPECT_THAT(failed.text, Not(HasSubstr("frame #")));
  }
  EXPECT_THAT(result["Peers.OneAsserts/ws3"].text,
              HasSubstr("After that, ranks 0,2 were left waiting"));
  ExpectInOrder(result["Peers.OneCrashes/ws3"].text,
                {Marked("torch_cases.cc", "null"), "ranks 0,2", "c10d::Work::wait",
                 Marked("torch_cases.cc", "peers of null")});
  ExpectInOrder(result["Peers.OneCrashesBeforeSettingAKey/ws3"].text,
                {"ranks 0,2, in the test body", "(in c10d::FileStore::get)"});
}

TEST_P(WithGroup, ATimeoutShowsTheCallsAndBlamesTheRankThatIsNotWaiting) {
  const Case failed = RunCases(TORCH_SUBJECT, "Peers.OneNeverComes").only();
  ExpectFailure(failed, "timeout", "1");
  ExpectInOrder(failed.text, {"ranks 0,2", "rank 1", ">  2  allreduce", "(in no call)", "ranks 0,2",
                              Marked("torch_cases.cc", "hung")});
}

TEST_P(WithGroup, APlainTestsThreadPoolsDoNotReachRanks) {
  ExpectAllPassed(RunCases(TORCH_SUBJECT, "Pools.*", {"--ranktest_threads=2"}), 2);
}

TEST_P(WithGroup, RanksGetTheirSeedsAndThreads) {
  const Result result =
      RunCases(TORCH_SUBJECT, "Shows.SeedAndThreads",
               {"--ranktest_output=all", "--ranktest_seed=40", "--ranktest_threads=2"});
  EXPECT_THAT(result.output, HasSubstr("[rank 1] seed 41, threads 2"));
  EXPECT_THAT(RunCases(TORCH_SUBJECT, "Shows.SeedAndThreads", {"--ranktest_output=all"}).output,
              HasSubstr("[rank 0] seed 0, threads 1"));
}

TEST_P(WithGroup, ItAsksNoNameServerAndListensOnLoopbackOnly) {
  for (const std::string store : {"file", "tcp"}) {
    Words command = Command(TORCH_SUBJECT, "Shows.Listeners",
                            {"--ranktest_output=all", "--ranktest_store=" + store});
    command.insert(command.begin(), SILENT_DNS);
    const Result result = Execute(command, {"GLOO_SOCKET_IFNAME=nosuch0"});
    if (result.status == 77) GTEST_SKIP() << "it takes root to make a network namespace";
    ExpectAllPassed(result, 1);
    EXPECT_THAT(result.output, HasSubstr("\n0 name look-ups"));
    EXPECT_GE(Occurrences(result.output, "listens on 0100007F:"), 4);
    EXPECT_EQ(Occurrences(result.output, "listens on 0100007F:"),
              Occurrences(result.output, "listens on"));
  }
}

TEST_P(WithGroup, ALongTmpdirWithSpacesAndAccentsWorks) {
  const ScratchDir folder;
  const auto tmpdir = folder.path() / (std::string(200, 'x') + " é") / std::string(200, 'y');
  std::filesystem::create_directories(tmpdir);
  ExpectAllPassed(RunCases(TORCH_SUBJECT, "Mended.Size", {}, {"TMPDIR=" + tmpdir.string()}), 1);
  EXPECT_TRUE(std::filesystem::is_empty(tmpdir));
}

TEST_P(WithGroup, AFullOrReadOnlyTmpdirIsASetupFailure) {
  if (geteuid() != 0) GTEST_SKIP() << "it takes root to mount a file system";
  const std::map<std::string, std::string> mounts{
      {R"(mount -t tmpfs -o size=4k none "$TMPDIR" && head -c 4096 /dev/zero >"$TMPDIR/ballast")",
       "Free some space"},
      {R"(mount -t tmpfs -o ro none "$TMPDIR")", "that you can write to"}};
  for (const auto& [mount, advice] : mounts) {
    Words command = Command(TORCH_SUBJECT, "Mended.Size");
    command.insert(command.begin(),
                   {"unshare", "--mount", "sh", "-c", mount + " && exec \"$@\"", "sh"});
    const Case failed = Execute(command).only();
    EXPECT_EQ(failed.cause, "setup") << failed.text;
    EXPECT_THAT(failed.text, HasSubstr(advice));
  }
}

TEST(Torch, TheProgramsOwnConnectionsLoseNothingAtExit) {
  ExpectAllPassed(Execute({TORCH_SUBJECT, "--gtest_filter=OwnSocket.*"}), 1);
}

TEST(Torch, TheHarnesssConnectionsLeaveNoPortInTimeWait) {
  const Result result =
      Execute({TORCH_SUBJECT, "--gtest_filter=Shows.Connections", "--ranktest_output=all"});
  // Each rank has one to each peer, and one to the store.
  ASSERT_EQ(Occurrences(result.output, "connection "), 9) << result.output;
  const std::string table = Contents("/proc/net/tcp");
  for (const std::string& line : ranktest::internal::Split(result.output, '\n')) {
    if (const std::size_t at = line.find("0100007F:"); at != std::string::npos) {
      EXPECT_THAT(table, Not(HasSubstr(line.substr(at) + " 06 ")));
    }
  }
}

TEST(Torch, NoProcessLeavesAFileInSharedMemory) {
  const Result result =
      Execute({TORCH_SUBJECT, "--gtest_filter=Children.UseOpenMp", "--ranktest_output=all"});
  if (result.only().skipped) GTEST_SKIP() << result.output;
  ASSERT_EQ(Occurrences(result.output, "] process "), 4) << result.output;
  for (const auto& file : std::filesystem::directory_iterator("/dev/shm")) {
    for (const std::string& part : ranktest::internal::Split(file.path().filename().string(), '_'))
      EXPECT_THAT(result.output, Not(HasSubstr("process " + part + "."))) << file.path();
  }
}

TEST(Torch, ATimeoutNamesTheKeyThatRanksPoll) {
  const Case failed = Execute({TORCH_SUBJECT, "--gtest_filter=Polling.*"}).only();
  ExpectFailure(failed, "timeout", "0,1");
  ExpectInOrder(failed.text, {"ranks 0-1", "poll the store's key \"arrived\""});
}

TEST(Torch, ACrashOnANullWorkIsExplained) {
  if (kNccl2) GTEST_SKIP() << "From libtorch 2.16 on, every call returns a Work.";
  const Case failed = Execute({TORCH_SUBJECT, "--gtest_filter=Peers.WaitOnANullWork"}).only();
  EXPECT_THAT(failed.text, HasSubstr("returned a null Work, as NCCL does for asyncOp = false"));
}

TEST(Torch, SixtyFourRanksWorkOnEitherStore) {
  for (const std::string store : {"file", "tcp"}) {
    ExpectAllPassed(
        Execute({TORCH_SUBJECT, "--gtest_filter=Many.RanksReduce", "--ranktest_store=" + store}),
        1);
  }
}

TEST(Torch, TooFewDescriptorsForTheTcpStoreIsASetupFailure) {
  const Result result = Execute({"sh", "-c", "ulimit -n 48; exec \"$@\"", "sh", TORCH_SUBJECT,
                                 "--gtest_filter=Many.RanksReduce", "--ranktest_store=tcp"});
  EXPECT_EQ(result.only().cause, "setup");
  EXPECT_THAT(result.only().text, HasSubstr("ulimit -n"));
}

TEST(Torch, ARanksMemoryDoesNotGrowWithItsCalls) {
  ExpectAllPassed(Execute({TORCH_SUBJECT, "--gtest_filter=Many.CallsInBoundedMemory"}), 1);
}

TEST(Torch, ManyTcpStoreCasesRunAtOnce) {
  const ScratchDir folder;
  std::ofstream(folder.path() / "CTestTestfile.cmake")
      << "include([[" PARALLEL_DIR "/soak_subject_ranktest_1.cmake]])\n";
  const Result result =
      Execute({CTEST, "--test-dir", folder.path(), "-j16", "--output-on-failure"});
  EXPECT_EQ(result.status, 0) << result.output;
  EXPECT_EQ(Occurrences(result.output, "Passed"), 32);
}

Result RunWithoutGpus(const Words& flags) {
  Words command{TORCH_SUBJECT, "--gtest_filter=Gpus.*"};
  command.insert(command.end(), flags.begin(), flags.end());
  return Execute(command, {"CUDA_VISIBLE_DEVICES=-1"});
}

TEST(TooFewGpus, AutoRunsOnGlooAndSaysSo) {
  const Result result = RunWithoutGpus({"--ranktest_backend=auto"});
  ExpectAllPassed(result, 2);
  EXPECT_EQ(result["Gpus.TooMany/ws9"].properties.at("ranktest_backend"), "gloo");
  EXPECT_THAT(result.output, HasSubstr("this case ran on gloo"));
}

TEST(TooFewGpus, FailTheCaseIfGpusAreRequired) {
  const Result result =
      RunWithoutGpus({WITH_NCCL ? "--ranktest_backend=nccl" : "--ranktest_backend=auto",
                      "--ranktest_require_gpus"});
  EXPECT_EQ(result["Gpus.TooMany/ws9"].cause, "setup");
  EXPECT_THAT(result["Gpus.TooMany/ws9"].text,
              HasSubstr("needs 9 GPUs, one per rank, and found 0"));
}

TEST(TooFewGpus, SkipTheCaseOnNcclWhichABuildWithoutItRefuses) {
  const Result result = RunWithoutGpus({"--ranktest_backend=nccl"});
  EXPECT_EQ(result.status, WITH_NCCL ? 0 : 2);
  if (!WITH_NCCL) return;
  EXPECT_TRUE(result["Gpus.TooMany/ws9"].skipped);
  ExpectInOrder(result.output, {"Backends(\"gloo\"), and this run is on nccl",
                                "needs 9 GPUs, one per rank, and found 0"});
}

}  // namespace
}  // namespace outside
