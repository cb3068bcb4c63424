// What the emulated GPU says of each bug, and that it accuses no correct program.

#include <gmock/gmock.h>

#include "tests/tools/libtorch_version.h"
#include "tests/tools/subject.h"

namespace outside {
namespace {

std::string GpuLine(const std::string& mark) {
  return Marked("../../examples/gallery/gpu_bugs.cc", mark);
}

class EmulatedGpu : public EachLauncher {};
ON_EACH_LAUNCHER(EmulatedGpu);

TEST_P(EmulatedGpu, FindsARace) {
  ExpectFailure(RunCases(GPU_GALLERY, "Bug.NoWaitForTheSideStream").only(), "race", "0,1");
}

TEST(EmulatedGpus, EachRaceIsNamedOnceWithBothLines) {
  const Result result =
      Execute({GPU_GALLERY, "--gtest_filter=Bug.*", "--ranktest_timeout_scale=3"});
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
      {"TheHostRefillsABufferInFlight", {GpuLine("uploaded"), "writes", GpuLine("refilled")}},
      {"AnotherThreadsStream", {GpuLine("made"), GpuLine("negated")}}};
  for (const auto& [name, words] : races) {
    const Case& failed = result["Bug." + name + "/ws2"];
    ExpectFailure(failed, "race", "0,1");
    ExpectInOrder(failed.text, words);
    EXPECT_EQ(Occurrences(failed.text, "Race: "), 1) << failed.text;
  }
  const Case& followed = result["Bug.TheHostFollowsAPointer/ws2"];
  ExpectFailure(followed, "misuse", "0,1");
  ExpectInOrder(followed.text, {GpuLine("followed"), "byte 8 of 4096", GpuLine("made")});
  EXPECT_EQ(followed.failures.size(), 1) << followed.text;
  for (const auto& [name, error] : std::map<std::string, std::string>{
           {"OperandsOnTwoDevices", "two devices"}, {"ReadBeforeItIsWritten", "nan"}}) {
    ExpectFailure(result["Bug." + name + "/ws2"], "assertion", "0,1");
    ExpectInOrder(result["Bug." + name + "/ws2"].text, {error});
  }
  // From libtorch 2.16 on, the group has connected on the right GPUs by then.
  const Case& on_one = result["Bug.AllRanksUseGpuZero/ws2"];
  ExpectFailure(on_one, kNccl2 ? "deadlock" : "assertion", kNccl2 ? "1" : "0,1");
  ExpectInOrder(on_one.text, {kNccl2 ? "on another GPU" : "Duplicate GPU"});
  ExpectFailure(result["Bug.ARankSkipsACollective/ws2"], "deadlock", "1");
}

TEST_P(EmulatedGpu, CorrectProgramsPass) {
  const Result result = GetParam() == "fork"
                            ? ExpectPassed(GPU_SUBJECT, "-NoBarrier.*", 95)
                            : ExpectPassed(GPU_SUBJECT, "-Aten.*:Endurance.*:NoBarrier.*", 93);
  EXPECT_THAT(
      result.cases,
      testing::Contains(testing::Pair(
          testing::_, testing::Field(&Case::properties, testing::Contains(testing::Pair(
                                                            "ranktest_backend", "emulated"))))));
}

TEST(EmulatedGpus, CorrectProgramsPassOnKeptRanksSideBySide) {
  const Result result =
      Execute({GPU_SUBJECT, "--gtest_filter=-Aten.*:Endurance.*:NoBarrier.*", "--ranktest_reuse",
               "--ranktest_jobs=2", "--ranktest_timeout_scale=3"});
  ExpectAllPassed(result, 93);
}

TEST(EmulatedGpus, AScheduleShowsThatAnOpAfterACollectiveIsNoBarrier) {
  const Case failed = Execute({GPU_SUBJECT, "--gtest_filter=NoBarrier.*"}).only();
  ExpectFailure(failed, "assertion", "1");
  ExpectInOrder(failed.text, {"no weights", "v2-behind0"});
}

TEST(EmulatedGpus, KeptRanksNeverGainGpus) {
  for (const std::string first : {"One", "OneOfThree"}) {
    const std::string filter = "--gtest_filter=MoreGpus." + first + ":MoreGpus.Three";
    ExpectAllPassed(Execute({GPU_SUBJECT, filter, "--ranktest_reuse"}), 2);
  }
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
