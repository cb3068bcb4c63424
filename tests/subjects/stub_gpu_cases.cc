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

bool is_unloaded = false;
int barriers = 0;

class StubNccl final : public c10d::ProcessGroupGloo {
 public:
  using ProcessGroupGloo::ProcessGroupGloo;

  void abort() override { TORCH_CHECK(!is_unloaded, "CUDA error: driver shutting down"); }
  c10::intrusive_ptr<c10d::Work> barrier(const c10d::BarrierOptions& options) override {
    ++barriers;
    return ProcessGroupGloo::barrier(options);
  }
};

class StubGpus final : public internal::RealGpus {
 public:
  int Count() override { return static_cast<int>(Names().size()); }
  std::string NameOf(int gpu) override { return Names().at(static_cast<std::size_t>(gpu)); }
  void Use(at::Device /*device*/, std::uint64_t /*seed*/) override {
    std::atexit([] { is_unloaded = true; });
  }
  void Wait() override {}
  std::int64_t PeakBytes(at::Device /*device*/) override { return 0; }
  bool IsNcclBackend(const c10d::Backend& backend) override {
    return typeid(backend) == typeid(StubNccl);
  }

  internal::BackendPointer MakeNcclBackend(const internal::BackendArguments& arguments,
                                           at::Device /*device*/) override {
    const auto options = c10d::ProcessGroupGloo::Options::create(arguments.timeout);
    options->devices = {c10d::ProcessGroupGloo::createDeviceForHostname("127.0.0.1", false)};
    return c10::make_intrusive<StubNccl>(arguments.store, arguments.rank,
                                         static_cast<int>(arguments.members.size()), options);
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
  EXPECT_EQ(barriers, 1) << "NCCL must have connected before a rank dies";
  ranktest::Barrier();
}

DIST_TEST(StubGpusOnly, WaitsOnlyForItsLastCall, WorldSizes(2)) {
  const auto backend = ranktest::Group()->getDefaultBackend();
  std::vector<at::Tensor> dropped{at::ones({1})};
  std::vector<at::Tensor> held{at::ones({1})};
  backend->allreduce(dropped);
  static const auto* const work = new c10::intrusive_ptr<c10d::Work>(backend->allreduce(held));
  backend->barrier()->wait();
  EXPECT_TRUE(*work);
}

DIST_TEST(StubGpusOnly, SkipsItself, WorldSizes(2)) { GTEST_SKIP(); }

}  // namespace
}  // namespace stub_gpus
