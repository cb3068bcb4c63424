// What the emulated GPU says of each bug in code for the C interfaces, and that it accuses no
// correct program.

#include <gmock/gmock.h>
#include <nlohmann/json.hpp>

#include "tests/tools/rounds.h"
#include "tests/tools/subject.h"

namespace outside {
namespace {

std::string CudaLine(const std::string& mark) { return Marked("cuda_cases.cc", mark); }

class CInterfaces : public EachLauncher {};
ON_EACH_LAUNCHER(CInterfaces);

TEST_P(CInterfaces, CorrectProgramsPassWithNoWarning) {
  // A race of the host's is reported from the handler of a SIGSEGV, to which TSan objects. And one
  // with a collective is a true race between two threads of the emulator.
  const std::string unfit_for_tsan =
      ":*IsNoWait*:*Function*HidesNoRace*:Host*:*SystemCall*:Registered*:*AnEventWithinAGroup*:"
      "*StreamNeedsOneToo*:*DefaultStreamIsAnother*:*TwoPairsAreNoBarrier*";
  // A sanitizer has its own sigaction(), so these two would be skipped.
  const std::string own_handlers = ":*OwnHandlerHidesNoRace*:*GetsTheProgramsOwnFaults*";
  const auto [left_out, count] = std::array<std::pair<std::string, std::size_t>, 3>{
      {{"", 129}, {own_handlers, 127}, {unfit_for_tsan, 93}}}[UNDER_SANITIZER + UNDER_TSAN];
  ExpectPassed(CUDA_SUBJECT, "-Raw*" + left_out, count,
               {"--ranktest_warnings=error", kReuseUnderSanitizer});
}

TEST(CInterface, EachBugIsNamed) {
  struct Expected {
    std::string cause;
    std::string ranks;
    Words words;
  };
  const std::map<std::string, Expected> bugs{
      {"CountInBytes",
       {"misuse",
        "0,1",
        {CudaLine("sum"), "16384 bytes", "allocation of 4096", CudaLine("allocated")}}},
      {"FreedBuffer", {"misuse", "0,1", {CudaLine("sum"), "freed", CudaLine("freed")}}},
      {"PageableBuffer", {"misuse", "0", {CudaLine("sum"), "pageable"}}},
      {"BufferOfAnotherGpu", {"misuse", "0,1", {CudaLine("sum"), "memory of another GPU"}}},
      {"StreamOfAnotherGpu", {"misuse", "0,1", {CudaLine("sum"), "stream of another GPU"}}},
      {"InPlaceAtTheWrongOffset", {"misuse", "1", {"overlap", "own part"}}},
      {"GroupNeverEnded", {"misuse", "0", {CudaLine("started"), "never ended"}}},
      {"Mismatch", {"mismatch", "0,1", {"int32[4]", CudaLine("sum"), "int32[5]"}}},
      {"OneRankStaysAway", {"deadlock", "1", {"has finished", CudaLine("sum")}}},
      {"BothSendFirst", {"deadlock", "0,1", {"ncclGroupStart()", CudaLine("sent first")}}},
      {"FreeBetweenTheHalves", {"deadlock", "0,1", {"cudaFree", CudaLine("waits in free")}}},
      {"ACopyBehindABlockingStream",
       {"deadlock", "0,1", {"cudaMemcpy", CudaLine("waits in copy")}}},
      {"AHostFunctionNeedsTheCallersLock",
       {"deadlock",
        "0,1",
        {"cudaStreamSynchronize", CudaLine("waits for function"), CudaLine("locking")}}},
      {"EachRankMakesItsOwnId",
       {"deadlock",
        "0,1",
        {"member 1 of 2", "On rank 1, member 1 waits with another unique id", CudaLine("own id")}}},
      {"AllAreRankZero", {"mismatch", "0,1", {"member 0 joins twice"}}},
      {"NoWaitAfterACollective",
       {"race", "0,1", {"ncclAllReduce", CudaLine("sum"), CudaLine("fetched")}}},
      {"APageableUploadMayStillRun", {"race", "0,1", {CudaLine("uploaded"), CudaLine("sum")}}},
      {"TwoBlockingStreams", {"race", "0,1", {CudaLine("first set"), CudaLine("second set")}}},
      {"TheHostReadsBeforeItSynchronizes",
       {"race", "0,1", {CudaLine("download"), "reads", CudaLine("read early")}}},
      {"AnEarlyReadLeadsToACrash", {"race", "0,1", {"Race: ", CudaLine("stale")}}},
      {"LoadedOverAnUpload", {"race", "0,1", {"writes  pread", CudaLine("loaded")}}},
      {"ASmallStagingBufferIsFilledTooEarly",
       {"race", "0,1", {CudaLine("staged"), "the host  writes"}}},
      {"TheHostReadsManagedMemoryAfterAKernel", {"race", "0,1", {"managed", CudaLine("managed")}}},
      {"FreedOnAnotherStream", {"race", "0,1", {CudaLine("still set"), CudaLine("freed early")}}},
      {"AKernelWritesWhatIsBeingReduced", {"race", "0,1", {"writes", CudaLine("sum")}}},
      {"AKernelWritesPastTheEnd", {"misuse", "0,1", {"past the end", CudaLine("allocated")}}},
      {"AKernelGetsPageableMemory", {"misuse", "0,1", {"argument 1", "pageable"}}},
      {"AFailureIsNeverAskedFor", {"assertion", "0", {"ncclCommGetAsyncError"}}}};
  const Result result = Execute({CUDA_SUBJECT, "--gtest_filter=Raw.*:RawThread.*-*Interleave*",
                                 "--ranktest_timeout_scale=3"});
  for (const auto& [name, expected] : bugs) {
    const Case& failed = result["Raw." + name + "/ws2"];
    SCOPED_TRACE(name);
    ExpectFailure(failed, expected.cause, expected.ranks);
    ExpectInOrder(failed.text, expected.words);
  }
  const Case& saved = result["Raw.SavedBeforeItIsDownloaded/ws2"];
  EXPECT_EQ(saved.properties.at("ranktest_cause"), "race");
  EXPECT_THAT(saved.text, testing::AllOf(testing::HasSubstr(CudaLine("saved")),
                                         testing::HasSubstr(CudaLine("streamed")),
                                         testing::Not(testing::HasSubstr("Expected"))));
  const auto expect_in_one_thread = [&](const std::string& name, const std::string& cause,
                                        const std::string& text) {
    ExpectFailure(result["RawThread." + name + "/ws1"], cause, "0");
    ExpectInOrder(result["RawThread." + name + "/ws1"].text, {text});
  };
  expect_in_one_thread("NoGroup", "deadlock", "ncclGroupStart()");
  expect_in_one_thread("OneMemberDiffers", "mismatch", "[1] on members 0-1,3; [2] on member 2");
  expect_in_one_thread("OneMemberIsLeftOut", "deadlock", "waits for member 3");
}

TEST_P(CInterfaces, CallsAfterTheTestAreChecked) {
  if (UNDER_TSAN)
    GTEST_SKIP() << "under ThreadSanitizer, no thread looks for a deadlock at the exit";
  const Result result = RunCases(CUDA_SUBJECT, "RawAtExit.*:RawInTearDown.*");
  EXPECT_EQ(VerdictsOf(result), (VerdictByCase{{"RawAtExit.Agrees/ws2", "passed"},
                                               {"RawAtExit.Differs/ws2", "mismatch 0,1"},
                                               {"RawAtExit.LacksARank/ws2", "deadlock 1"},
                                               {"RawInTearDown.LeavesAGroupOpen/ws2", "misuse 1"}}))
      << result.output;
  ExpectInOrder(result["RawAtExit.Differs/ws2"].text, {CudaLine("late"), "SUM", "MAX"});
}

TEST(CInterface, AnExpectedFailureHidesNoFinding) {
  const Result result = Execute({CUDA_SUBJECT, "--gtest_filter=RawExpected.*"});
  EXPECT_EQ(VerdictsOf(result),
            (VerdictByCase{{"RawExpected.BesideARace/ws2", "race 0,1"},
                           {"RawExpected.BesideAShortBuffer/ws2", "misuse 0,1"},
                           {"RawExpected.BesideAReadOfGpuMemory/ws2", "misuse 0,1"},
                           {"RawExpected.BesideADeadlock/ws2", "deadlock 1"},
                           {"RawExpected.Alone/ws2", "passed"}}));
}

TEST(CInterface, WhatIsNeverFreedFailsOnlyIfAsked) {
  ExpectAllPassed(Execute({CUDA_SUBJECT, "--gtest_filter=RawLeaks.*"}), 2);
  const Result result = Execute({CUDA_SUBJECT, "--gtest_filter=RawLeaks.*", "--ranktest_leaks"});
  EXPECT_EQ(VerdictsOf(result), (VerdictByCase{{"RawLeaks.Both/ws2", "misuse 0,1"},
                                               {"RawLeaks.Neither/ws2", "passed"}}));
  ExpectInOrder(result["RawLeaks.Both/ws2"].text,
                {"was never freed: 12 bytes", "was never destroyed"});
}

TEST(CInterface, APossibleRaceIsAWarning) {
  const auto run = [](const std::string& mode) {
    return Execute(
        {CUDA_SUBJECT, "--gtest_filter=Raw.*Interleave*", "--ranktest_warnings=" + mode});
  };
  const Result shown = run("show");
  ExpectAllPassed(shown, 1);
  ExpectInOrder(shown.output, {": Warning\nPossible race: on ranks 0-1"});
  EXPECT_THAT(shown.only().properties.at("ranktest_warning"), testing::HasSubstr("Possible race"));
  ExpectFailure(run("error").only(), "warning", "0,1");
  const Result silent = run("off");
  ExpectAllPassed(silent, 1);
  EXPECT_FALSE(silent.only().properties.contains("ranktest_warning"));
}

TEST(CInterface, ATraceHasATrackForEachStream) {
  const ranktest::internal::ScratchDir folder;
  Execute({CUDA_SUBJECT, "--gtest_filter=Raw.NoWaitAfterACollective",
           "--ranktest_trace=" + folder.path().string()});
  const auto trace =
      nlohmann::json::parse(Contents(folder.path() / "Raw.NoWaitAfterACollective-ws2.json"));
  std::map<int, std::string> tracks;
  std::map<std::string, Words> work;
  for (const auto& event : trace.at("traceEvents")) {
    if (event.at("name") == "thread_name") tracks[event.at("tid")] = event["args"]["name"];
    if (event.value("cat", "") == "gpu")
      work[tracks.at(event.at("tid"))].push_back(event.at("name"));
  }
  EXPECT_EQ(work.size(), 5);
  EXPECT_EQ(work["NVTX ranges of a thread"], (Words{"sum", "sum"}));
  EXPECT_EQ(work["cuda:1, the default stream"], (Words{"cudaMemset", "cudaMemcpy"}));
  EXPECT_EQ(work["cuda:1, stream 1"], (Words{"ncclAllReduce"}));
}

TEST(CInterface, VerdictsAreTheSameOnKeptRanksSideBySide) {
  const Words command{CUDA_SUBJECT, "--gtest_filter=Nccl.*:Runtime.*:Twin*:Raw.*Kernel*",
                      "--ranktest_timeout_scale=3"};
  const VerdictByCase kept = VerdictsOf(Execute(command, {"RANKTEST_REUSE=1", "RANKTEST_JOBS=2"}));
  EXPECT_EQ(kept, VerdictsOf(Execute(command)));
  EXPECT_EQ(kept.at("Runtime.DescribesItsGpus/ws1"), "passed");
  EXPECT_EQ(kept.at("Raw.AKernelWritesPastTheEnd/ws2"), "misuse 0,1");
}

}  // namespace
}  // namespace outside
