// What the emulated GPU says of each bug, and that it accuses no correct program.

#include <gmock/gmock.h>

#include "tests/support/subject.h"

namespace outside {
namespace {

std::string GpuLine(const std::string& mark) { return Marked("gpu_cases.cc", mark); }

class EmulatedGpu : public EachLauncher {};
ON_EACH_LAUNCHER(EmulatedGpu);

TEST_P(EmulatedGpu, EachRaceIsNamedOnceWithBothLines) {
  const Result result = RunCases(GPU_SUBJECT, "Bug/*");
  const std::map<std::string, Words> races{
      {"NoWaitForTheSideStream",
       {"float32[1024]", GpuLine("made"), GpuLine("doubled"), "stream 1 wait for the default"}},
      {"NoWaitBeforeACollective",
       {GpuLine("before"), GpuLine("too early"), "the current stream wait for stream 1"}},
      {"NoWaitAfterACollective",
       {GpuLine("not awaited"), GpuLine("summed"), "wait() on the Work of the allreduce"}},
      {"AWaitOnTheWrongStream",
       {GpuLine("awaited elsewhere"), GpuLine("halved"), "with the default stream current"}},
      {"AnEventRecordedTooEarly", {GpuLine("after the event"), GpuLine("largest")}},
      {"NoRecordStream", {GpuLine("still read"), GpuLine("reused"), "record_stream()"}},
      {"TheHostReadsAnUnfinishedCopy", {"non_blocking", GpuLine("copied"), GpuLine("looked at")}},
      {"AnotherThreadsStream", {GpuLine("made"), GpuLine("negated")}}};
  for (const auto& [name, words] : races) {
    const Case& failed = result["Bug/Gpu." + name + "/ws2/0"];
    ExpectFailure(failed, "race", "0,1");
    ExpectInOrder(failed.text, words);
    EXPECT_EQ(Occurrences(failed.text, "Race: "), 1) << failed.text;
  }
  const Case& followed = result["Bug/Gpu.TheHostFollowsAPointer/ws2/0"];
  ExpectFailure(followed, "misuse", "0,1");
  ExpectInOrder(followed.text, {GpuLine("followed"), "byte 8 of 4096", GpuLine("made")});
  ExpectInOrder(result["Bug/Gpu.AllRanksUseGpuZero/ws2/0"].text, {"Duplicate GPU"});
  EXPECT_EQ(result["Bug/Gpu.ARankSkipsACollective/ws2/0"].cause, "deadlock");
}

TEST_P(EmulatedGpu, CorrectProgramsPass) {
  const Result result = RunCases(GPU_SUBJECT, "-Bug/*");
  EXPECT_GE(result.cases.size(), 37);
  ExpectAllPassed(result, result.cases.size());
  EXPECT_EQ(
      result["Reducer.AHookThatChainsACollectiveAverages/ws2"].properties.at("ranktest_backend"),
      "emulated");
}

TEST(EmulatedGpus, VerdictsAreTheSameOnKeptRanksSideBySide) {
  const Words command{GPU_SUBJECT, "--gtest_filter=-*GpuZero*", "--ranktest_timeout_scale=3"};
  EXPECT_EQ(VerdictsOf(Execute(command, {"RANKTEST_REUSE=1", "RANKTEST_JOBS=2"})),
            VerdictsOf(Execute(command)));
}

TEST(EmulatedGpus, TheBackendMustFitTheProgram) {
  const Result real = Execute({GPU_SUBJECT, "--ranktest_backend=nccl"});
  EXPECT_EQ(real.status, 2);
  ExpectInOrder(real.output, {"cannot use real GPUs"});
  const Result emulated = Execute({TORCH_SUBJECT, "--ranktest_backend=emulated"});
  EXPECT_EQ(emulated.status, 2);
  ExpectInOrder(emulated.output, {"needs a program that links ranktest::emulated_gpu"});
}

}  // namespace
}  // namespace outside
