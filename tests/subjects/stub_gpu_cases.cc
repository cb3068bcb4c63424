// Stands in for CUDA and NCCL where STUB_GPUS names some GPUs, so that the harness's way to real
// GPUs runs on a machine that has none. Gloo is the backend, and no tensor is on a GPU.

#include <cstdlib>

#include <ranktest/torch.h>
#include <torch/csrc/distributed/c10d/ProcessGroupGloo.hpp>

#include "harness/libraries/torch/nccl/real_gpus.h"
#include "harness/support/base/text.h"

namespace stub_gpus {
namespace {

namespace internal = ranktest::internal;

class StubGpus final : public internal::RealGpus {
 public:
  int Count() override { return static_cast<int>(Names().size()); }
  std::string NameOf(int gpu) override { return Names().at(static_cast<std::size_t>(gpu)); }
  void Use(at::Device /*device*/, std::uint64_t /*seed*/) override {}
  void Wait() override {}
  std::int64_t PeakBytes(at::Device /*device*/) override { return 0; }
  bool IsNcclBackend(const c10d::Backend& /*backend*/) override { return false; }

  internal::BackendPointer MakeNcclBackend(const internal::BackendArguments& arguments,
                                           at::Device /*device*/) override {
    const auto options = c10d::ProcessGroupGloo::Options::create(arguments.timeout);
    options->devices = {c10d::ProcessGroupGloo::createDeviceForHostname("127.0.0.1", false)};
    return c10::make_intrusive<c10d::ProcessGroupGloo>(
        arguments.store, arguments.rank, static_cast<int>(arguments.members.size()), options);
  }

 private:
  static std::vector<std::string> Names() { return internal::Split(std::getenv("STUB_GPUS"), ','); }
};

[[gnu::constructor(103)]] void Install() {
  static StubGpus gpus;
  if (std::getenv("STUB_GPUS") != nullptr) internal::InstalledGpus() = &gpus;
}

void RecordPlace() {
  testing::Test::RecordProperty("device", ranktest::Device().str());
  for (const char* name : {"NCCL_HOSTID", "LOCAL_RANK"}) {
    const char* const value = std::getenv(name);
    testing::Test::RecordProperty(name, value != nullptr ? value : "none");
  }
  EXPECT_EQ(std::getenv("LOCAL_RANK"), std::to_string(ranktest::LocalRank()));
}

DIST_TEST(StubGpus, WithGroup, WorldSizes(3)) { RecordPlace(); }
DIST_TEST(StubGpus, WithoutGroup, WorldSizes(3), NoGroup()) { RecordPlace(); }

DIST_TEST(StubGpusOnly, LosesARank, WorldSizes(2), KillRank(1, AtCall(1)), Timeout(90s)) {
  const auto backend = ranktest::Group()->getDefaultBackend();
  EXPECT_EQ(backend->getBackendOptions()->timeout, std::chrono::seconds(10));
  ranktest::Barrier();
}

DIST_TEST(StubGpusOnly, SkipsItself, WorldSizes(2)) { GTEST_SKIP(); }

}  // namespace
}  // namespace stub_gpus
