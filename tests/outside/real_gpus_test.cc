// How cases get real GPUs, with a stub in place of CUDA and NCCL.

#include "tests/tools/job.h"

namespace outside {
namespace {

Words OnNccl(const std::string& filter, const std::string& flag = "--ranktest_require_gpus") {
  return {TORCH_SUBJECT, "--ranktest_backend=nccl", "--gtest_filter=" + filter, flag};
}

// Of the three ranks.
Words ValuesOf(const Case& passed, const std::string& key) {
  Words values;
  for (const char* rank : {".rank0", ".rank1", ".rank2"})
    values.push_back(
        passed.properties.at(passed.properties.contains(key + rank) ? key + rank : key));
  return values;
}

TEST(RealGpus, EachRankHasItsOwnIfThereAreEnough) {
  const Result result = Execute(OnNccl("StubGpus.*", "--ranktest_share_gpus"), {"STUB_GPUS=a,b,c"});
  ExpectAllPassed(result, 2);
  for (const auto& [name, passed] : result.cases) {
    EXPECT_EQ(ValuesOf(passed, "device"), (Words{"cuda:0", "cuda:1", "cuda:2"}));
    EXPECT_EQ(ValuesOf(passed, "NCCL_HOSTID"), Words(3, "none"));
    EXPECT_EQ(passed.properties.at("ranktest_backend"), "nccl");
  }
}

TEST(RealGpus, RanksShareThemOnlyWhenAsked) {
  const Result refused = Execute(OnNccl("StubGpus.WithGroup"), {"STUB_GPUS=a,b"});
  ExpectInOrder(refused.only().text, {"needs 3 GPUs", "found 2", "--ranktest_share_gpus"});

  const Result result = Execute(OnNccl("StubGpus.*", "--ranktest_share_gpus"), {"STUB_GPUS=a,b"});
  ExpectAllPassed(result, 2);
  for (const auto& [name, passed] : result.cases) {
    EXPECT_EQ(ValuesOf(passed, "device"), (Words{"cuda:0", "cuda:1", "cuda:0"}));
    EXPECT_EQ(ValuesOf(passed, "NCCL_HOSTID"),
              (Words{"ranktest-rank-0", "ranktest-rank-1", "ranktest-rank-2"}));
  }
  EXPECT_EQ(ValuesOf(result["StubGpus.WithGroup/ws3"], "LOCAL_RANK"), (Words{"0", "1", "2"}));
  EXPECT_EQ(ValuesOf(result["StubGpus.WithoutGroup/ws3"], "LOCAL_RANK"), (Words{"0", "1", "0"}));
}

Result OnSlotsThatSee(const Words& gpus) {
  Job job(3, OnNccl("StubGpus.*"));
  for (int rank = 0; const std::string& seen : gpus) job.Start(rank++, {"STUB_GPUS=" + seen});
  return job.Finish().front();
}

TEST(RealGpus, OneForEachSlotIsEnoughUnlessItIsTheSame) {
  const Result result = OnSlotsThatSee({"a", "b", "c"});
  ExpectAllPassed(result, 2);
  EXPECT_EQ(ValuesOf(result["StubGpus.WithGroup/ws3"], "device"), Words(3, "cuda:0"));
  EXPECT_THAT(OnSlotsThatSee({"a", "b", "b"})["StubGpus.WithGroup/ws3"].text,
              testing::HasSubstr("needs 2 GPUs on the machine of rank 2"));
}

TEST(RealGpus, AGroupThatLosesARankGetsATimeout) {
  ExpectAllPassed(Execute(OnNccl("StubGpusOnly.LosesARank"), {"STUB_GPUS=a,b"}), 1);
}

TEST(RealGpus, ACallNeedsNoWaitOfItsOwn) {
  ExpectAllPassed(Execute(OnNccl("StubGpusOnly.WaitsOnlyForItsLastCall"), {"STUB_GPUS=a,b"}), 1);
}

TEST(RealGpus, ARunThatRequiresThemDoesNotPassWithNothingRun) {
  for (const char* filter : {"StubGpusOnly.SkipsItself", "None.*"}) {
    // GoogleTest 1.12 would write a broken JSON report.
    const Result result = Execute(OnNccl(filter), {"STUB_GPUS=a,b", "GTEST_OUTPUT="});
    EXPECT_GT(result.status, 0);
    EXPECT_THAT(result.output, testing::HasSubstr("no case has run on a GPU"));
  }
}

}  // namespace
}  // namespace outside
