// That libtorch's host blocks only where it would on a GPU. These pass, and each bug among them has
// the failure that it expects.

#include <filesystem>
#include <fstream>

#include <c10/cuda/CUDAGuard.h>
#include <ranktest/detail/backend_adapter.h>
#include <ranktest/torch.h>
#include <torch/library.h>

#include "tests/libraries/torch/device/nccl_backend.h"

namespace queues {
namespace {

using namespace std::chrono_literals;
using ranktest::Rank;
using testing::ElementsAre;
using Tensors = std::vector<at::Tensor>;

void Sum(const at::Tensor& tensor) {
  Tensors list{tensor};
  ranktest::Group()->allreduce(list)->wait();
}

std::vector<float> Values(const at::Tensor& tensor) {
  const at::Tensor host = tensor.to(at::kCPU, at::kFloat).contiguous();
  return {host.const_data_ptr<float>(), host.const_data_ptr<float>() + host.numel()};
}

// Rank 1 makes its half of an allreduce only after rank 0 has done `work` behind its own. Both then
// have {4, 4}.
at::Tensor Behind(const std::function<at::Tensor(at::Tensor)>& work) {
  const at::Tensor values = at::ones({2}, at::kCUDA);
  Sum(values);
  if (Rank() == 1) ranktest::Barrier();
  Sum(values);
  at::Tensor result = work(values);
  if (Rank() == 0) ranktest::Barrier();
  return result;
}

DIST_TEST(Behind, OpsOfEachKindAreQueued) {
  const auto work = [](const at::Tensor& values) {
    const at::Tensor index = at::zeros({1}, at::device(at::kCUDA).dtype(at::kLong));
    const at::Tensor factor = at::scalar_tensor(1);
    const at::Tensor weight = at::full({2}, 3.0, at::kCUDA).requires_grad_();
    (values * weight).sum().backward();
    at::Tensor grown = values.div(2).resize_({3});
    grown[2].copy_(at::scalar_tensor(5), /*non_blocking=*/true);
    at::Tensor out = at::empty({0}, at::kCUDA);
    at::add_out(out, grown.index({index}) * factor, weight.grad());
    factor.fill_(2);
    const at::Tensor whole = values.to(at::kLong);
    return at::cat({grown, out, whole.div(whole, "trunc")});
  };
  // A real GPU loads each kernel at its first use, and that waits for the collective.
  Values(work(at::ones({2}, at::kCUDA)));
  EXPECT_THAT(Values(Behind(work)), ElementsAre(2, 2, 5, 6, 6, 1, 1));
}

DIST_TEST(Behind, RandomNumbersAreTheSameAsOnAnIdleStream) {
  const auto draw = [](const at::Tensor& like) {
    at::manual_seed(3);
    return at::cat({at::rand_like(like), at::randn_like(like)});
  };
  const std::vector<float> expected = Values(draw(at::ones({2}, at::kCUDA)));
  EXPECT_EQ(Values(Behind(draw)), expected);
}

DIST_TEST(Behind, AnErrorOfTheDataComesAtTheNextWait) {
  const at::Tensor picked = Behind([](const at::Tensor& values) {
    EXPECT_THROW(values.copy_(at::ones({3}, at::kCUDA)), c10::Error);
    return Rank() == 0 ? values.index_select(0, values.to(at::kLong)) : values;
  });
  if (Rank() == 0) {
    EXPECT_THAT([&] { Values(picked); },
                testing::ThrowsMessage<c10::Error>(testing::HasSubstr("index")));
  }
}

at::Tensor Halved(const at::Tensor& input) { return input / 2; }
at::Tensor HalvedIfLarge(const at::Tensor& input) {
  TORCH_CHECK(input.min().item<float>() > 1, "too small");
  return input / 2;
}

DIST_TEST(Behind, AnOpOfTheProgramsOwnIsQueuedOrNamesItself) {
  torch::Library library(torch::Library::DEF, "queues", std::nullopt, __FILE__, __LINE__);
  library.def("any(Tensor input) -> Tensor").def("large(Tensor input) -> Tensor");
  library.impl("any", torch::dispatch(at::kCPU, Halved));
  library.impl("large", torch::dispatch(at::kCPU, HalvedIfLarge));
  const auto call = [](const char* name, const at::Tensor& input) {
    return c10::Dispatcher::singleton()
        .findSchemaOrThrow(name, "")
        .typed<at::Tensor(const at::Tensor&)>()
        .call(input);
  };
  EXPECT_THAT(Values(Behind([&](const at::Tensor& values) { return call("queues::any", values); })),
              ElementsAre(2, 2));
  Behind([&](const at::Tensor& values) {
    if (Rank() == 1) return call("queues::large", values);
    EXPECT_THAT([&] { call("queues::large", values); },
                testing::ThrowsMessage<c10::Error>(
                    testing::ContainsRegex("cannot queue queues::large.*too small")));
    return values;
  });
}

DIST_TEST(Behind, AnItemBlocks, ExpectFailure("Deadlock.*aten::_local_scalar_dense")) {
  Behind([](const at::Tensor& values) { return values * values[0].item<float>(); });
}

DIST_TEST(Behind, AGroupTimeoutBlocksNothing, GroupTimeout(30s)) {
  EXPECT_THAT(Values(Behind([](const at::Tensor& values) { return values / 2; })),
              ElementsAre(2, 2));
}

DIST_TEST(Behind, AFaultBlocksNothing, KillRank(1, AtCall(4))) {
  EXPECT_THAT(Values(Behind([](const at::Tensor& values) { return values / 2; })),
              ElementsAre(2, 2));
  EXPECT_THROW(Sum(at::ones({2}, at::kCUDA)), c10::DistBackendError);
}

DIST_TEST(WaitOfWork, WithAGroupTimeoutHidesNoRace, GroupTimeout(30s),
          ExpectFailure("Race: .*aten::div")) {
  const at::Tensor values = at::ones({2}, at::kCUDA);
  Sum(values);
  const c10::cuda::CUDAStreamGuard side(c10::cuda::getStreamFromPool());
  values.div_(2);
}

DIST_TEST(Batch, ThatIsNeverEndedIsAMisuse, WorldSizes(1),
          ExpectFailure("batch that was never ended")) {
  Tensors values{at::ones({2}, at::kCUDA)};
  ranktest::Group()->startCoalescing(at::kCUDA);
  ranktest::Group()->allreduce(values);
}

auto GroupOfAll() {
  return c10::make_intrusive<NcclBackend>(ranktest::Store(), Rank(), ranktest::WorldSize());
}

// From libtorch 2.16 on, a pair has no communicator of its own.
DIST_TEST(FirstCall, OfAPairWaitsForNoThirdMember, WorldSizes(3), NoGroup(),
          RANKTEST_TORCH_VERSION < 216 ? ranktest::Options()
                                       : ExpectFailure("^Deadlock: .*member 2")) {
  c10::cuda::set_device(static_cast<c10::DeviceIndex>(ranktest::LocalRank()));
  if (Rank() == 2) ranktest::Barrier();
  const auto group = GroupOfAll();
  Tensors values{at::full({1}, Rank() + 1.0, at::kCUDA)};
  if (Rank() == 2) return;
  (Rank() == 0 ? group->send(values, 1, 0) : group->recv(values, 0, 0))->wait();
  EXPECT_THAT(Values(values[0]), ElementsAre(1));
  ranktest::Barrier();
}

DIST_TEST(FirstCall, FindsTwoMembersOnOneGpuThoughOneIsLate, NoGroup(),
          DelayRank(1, AtCall(2), 1500ms)) {
  Tensors values{at::ones({1}, at::kCUDA)};
  EXPECT_THAT([&] { GroupOfAll()->allreduce(values); },
              testing::ThrowsMessage<c10::DistBackendError>(testing::HasSubstr("Duplicate GPU")));
}

// Rank 0 writes a file before its half of an allreduce, and both look for it after theirs.
void LookAfter(const std::function<void(const at::Tensor&)>& use) {
  const auto file = ranktest::SharedDir() / "weights";
  const at::Tensor values = at::ones({2}, at::kCUDA);
  Sum(values);
  Values(values);
  if (Rank() == 0) std::ofstream(file) << 1;
  Sum(values);
  use(values);
  EXPECT_TRUE(std::filesystem::exists(file)) << "no weights";
}

// outside/gpu_test.cc expects it to fail.
DIST_TEST(NoBarrier, AnOpAfterACollective, Explore(10)) {
  LookAfter([](const at::Tensor& values) { values.div_(2); });
}

DIST_TEST(ExploredQueue, ACopyAfterACollectiveIsABarrier, Explore(4)) { LookAfter(Values); }

}  // namespace
}  // namespace queues
