// Correct uses of streams and collectives, many of which look like races. These pass.

#include <thread>

#include <ATen/cuda/CUDAContext.h>
#include <ATen/cuda/CUDAEvent.h>
#include <c10/cuda/CUDAGuard.h>
#include <ranktest/torch.h>
#include <torch/csrc/distributed/c10d/TCPStore.hpp>
#include <torch/csrc/distributed/c10d/reducer.hpp>
#include <torch/torch.h>
#include <torch/version.h>

#include "tests/libraries/torch/device/nccl_backend.h"

namespace streams {
namespace {

using at::cuda::CUDAStreamGuard;
using ranktest::Device;
using ranktest::Group;
using ranktest::Rank;
using ranktest::WorldSize;
using torch::Tensor;
using Tensors = std::vector<Tensor>;

Tensor Ones(std::int64_t count = 4) { return torch::ones({count}, torch::kCUDA); }
float First(const Tensor& tensor) { return tensor.flatten()[0].item<float>(); }

DIST_TEST(Streams, EveryKindOfSynchronisationOrders, WorldSizes(1), NoGroup()) {
  const auto side = at::cuda::getStreamFromPool();
  at::cuda::CUDAEvent event;
  Tensor tensor;
  const std::vector<std::function<void()>> ways{
      [&] { event.block(side); },
      [&] { event.synchronize(); },
      [&] {
        while (!event.query()) std::this_thread::yield();
      },
      [] { at::cuda::getCurrentCUDAStream().synchronize(); },
      [] {
        while (!at::cuda::getCurrentCUDAStream().query()) std::this_thread::yield();
      },
      [] { torch::cuda::synchronize(); },
      [&] { First(tensor); },
      [&] { tensor.cpu(); },
      [&] { tensor.nonzero(); },
      [&] { tensor.index({tensor > 0}); },
      [&] { std::thread([&] { event.synchronize(); }).join(); }};
  for (const auto& synchronise : ways) {
    tensor = Ones();
    event.record();
    synchronise();
    const CUDAStreamGuard guard(side);
    EXPECT_EQ(First(tensor.mul_(2)), 2);
  }
}

DIST_TEST(Streams, TwoMayReadAndMayWriteApart, WorldSizes(1), NoGroup()) {
  const Tensor shared = Ones();
  const Tensor matrix = torch::zeros({4, 2}, torch::kCUDA);
  const Tensor picked = Ones();
  torch::cuda::synchronize();
  for (const int column : {0, 1}) {
    const CUDAStreamGuard guard(at::cuda::getStreamFromPool());
    matrix.select(1, column).copy_(shared);
    picked.index_fill_(0, torch::full({1}, column, torch::device(torch::kCUDA).dtype(torch::kLong)),
                       0);
  }
  torch::cuda::synchronize();
  EXPECT_EQ(First(matrix.sum() + picked.sum()), 10);
}

DIST_TEST(Streams, AutogradCrossesStreamsAndGpus, WorldSizes(1), NoGroup(), Gpus(2)) {
  const Tensor weight = Ones().requires_grad_();
  const auto side = at::cuda::getStreamFromPool();
  for (int step = 0; step < 3; ++step) {
    Tensor value = weight * 2;
    at::cuda::CUDAEvent there;
    there.record();
    there.block(side);
    at::cuda::CUDAEvent back;
    {
      const CUDAStreamGuard guard(side);
      value.record_stream(side);
      value = value * value;
      back.record();
    }
    back.block(at::cuda::getCurrentCUDAStream());
    value.record_stream(at::cuda::getCurrentCUDAStream());
    (value.to(at::Device("cuda:1")) * 3).sum().backward();
  }
  EXPECT_EQ(First(weight.grad()), 72);
}

DIST_TEST(Streams, PinnedMemoryIsUsedAfterItsCopy, WorldSizes(1), NoGroup()) {
  const Tensor staging = torch::ones({4}).pin_memory();
  EXPECT_TRUE(staging.is_pinned());
  const Tensor result = (staging.to(Device(), true) * 2).to(torch::kCPU, true);
  const Tensor view = result.slice(0, 1);
  EXPECT_EQ(First(staging.sum()), 4);
  torch::cuda::synchronize();
  staging.zero_();
  EXPECT_EQ(First(view), 2);
}

DIST_TEST(Collectives, EachCarriesItsValues, WorldSizes(3)) {
  EXPECT_EQ(Group()->getBackend(torch::kCUDA)->getBackendName(), "nccl");
  Tensors own{Ones(3) * (Rank() + 1)};
  Tensor gathered = torch::empty({9}, Device());
  Tensor scattered = torch::empty({1}, Device());
  Tensor exchanged = torch::empty({3}, Device());
  std::vector<std::int64_t> even;
  Group()->_allgather_base(gathered, own[0]);
  Group()->_reduce_scatter_base(scattered, own[0]);
  Group()->alltoall_base(exchanged, own[0], even, even);
  // It covers those before it.
  Group()->broadcast(own, {.rootRank = 2})->wait();
  EXPECT_EQ(First(gathered.sum()), 18);
  EXPECT_EQ(First(scattered), 6);
  EXPECT_EQ(First(exchanged.sum()), 6);
  EXPECT_EQ(First(own[0]), 3);
  c10d::AllreduceOptions at_once;
  at_once.asyncOp = false;
  EXPECT_EQ(Group()->getBackend(torch::kCUDA)->allreduce(own, at_once).defined(),
            TORCH_VERSION_MINOR >= 16);
  EXPECT_EQ(First(own[0]), 9);
  Group()->barrier()->wait();
}

DIST_TEST(Collectives, WaitDoesNotHoldTheHostUp) {
  // On NCCL a group's first call does.
  Tensors first{Ones()};
  Group()->allreduce(first)->wait();
  Tensors values{Ones()};
  if (Rank() == 1) ranktest::Store()->get("rank 0 is past its wait");
  const auto work = Group()->allreduce(values);
  work->wait();
  EXPECT_TRUE(work->getFuture()->completed());
  if (Rank() == 0) {
    EXPECT_FALSE(work->isCompleted());
    ranktest::Store()->set("rank 0 is past its wait", "yes");
  }
  EXPECT_EQ(First(values[0]), 2);
}

DIST_TEST(Collectives, ACallbackChainsAnother) {
  Tensors values{Ones()};
  for (int step = 0; step < 20; ++step) {
    const auto again = [&](c10::ivalue::Future& done) {
      values[0].div_(4);
      Group()->allreduce(values)->wait();
      return done.value();
    };
    Group()->allreduce(values)->getFuture()->then(again, c10::ListType::ofTensors())->wait();
  }
  EXPECT_EQ(First(values[0]), 1);
}

DIST_TEST(Collectives, ABatchSendsRoundARing, WorldSizes(3)) {
  Tensors out{Ones() * Rank()};
  Tensors in{torch::empty({4}, Device())};
  const int before = (Rank() + 2) % WorldSize();
  Group()->startCoalescing(torch::kCUDA);
  Group()->send(out, (Rank() + 1) % WorldSize(), 0);
  Group()->recv(in, before, 0);
  Group()->endCoalescing(torch::kCUDA)->wait();
  EXPECT_EQ(First(in[0]), before);
}

DIST_TEST(Collectives, ManySendsOfTemporariesArrive) {
  const Tensor sum = Ones() * 0;
  for (int i = 0; i < 200; ++i) {
    Tensors message{Ones()};
    if (Rank() == 0) Group()->send(message, 1, 0);
    if (Rank() == 1) Group()->recv(message, 0, 0)->wait();
    sum.add_(message[0]);
  }
  EXPECT_EQ(First(sum), 200);
}

// As a program that torchrun starts makes its group.
DIST_TEST(OwnGroup, IsBuiltFromTheLaunchersVariables, NoGroup()) {
  const auto number = [](const char* name) { return std::stoi(std::getenv(name)); };
  const int rank = number("RANK");
  c10::cuda::set_device(static_cast<c10::DeviceIndex>(number("LOCAL_RANK")));
  c10d::TCPStoreOptions options;
  options.port = static_cast<std::uint16_t>(number("MASTER_PORT"));
  options.isServer = rank == 0;
  options.numWorkers = number("WORLD_SIZE");
  const auto store = c10::make_intrusive<c10d::TCPStore>(std::getenv("MASTER_ADDR"), options);
  const auto group = c10::make_intrusive<c10d::ProcessGroup>(store, rank, WorldSize());
  const auto nccl = c10::make_intrusive<NcclBackend>(store, rank, WorldSize());
  group->setDefaultBackend(c10d::ProcessGroup::NCCL);
  group->setBackend(torch::kCUDA, c10d::ProcessGroup::NCCL, nccl);
  NcclBackend second(c10::make_intrusive<c10d::PrefixStore>("second", store), rank, WorldSize());

  Tensors values{Ones()};
  group->allreduce(values)->wait();
  second.allreduce(values)->wait();
  EXPECT_EQ(First(values[0]), 4);
#ifndef ON_REAL_GPUS  // There it takes Watch().
  EXPECT_EQ(ranktest::Calls().size(), 2);
#endif
  group->barrier()->wait();
}

// It averages in two steps, of which a callback starts the second.
struct ChainingHook : c10d::CommHookInterface {
  c10::intrusive_ptr<c10::ivalue::Future> runHook(c10d::GradBucket& bucket) override {
    Tensors values{bucket.getBufferRef()};
    const auto again = [values](c10::ivalue::Future& /*first*/) {
      Tensors second = values;
      Group()->allreduce(second)->wait();
      return c10::IValue(values[0].div_(WorldSize() * WorldSize()));
    };
    return Group()->allreduce(values)->getFuture()->then(again, c10::TensorType::get());
  }
  Tensor parseHookResult(const c10::IValue& result) override { return result.toTensor(); }
};

// Later versions of libtorch take one more argument.
template <typename Reducer = c10d::Reducer>
std::unique_ptr<Reducer> MakeReducer(const Tensors& weights) {
  const auto make = [&](const auto&... more) -> decltype(new Reducer(weights, {}, Group(), {}, 1,
                                                                     false, false, {}, 1, false,
                                                                     false, more...)) {
    return new Reducer(weights, {{1}, {0}}, Group(), {}, 1, false, false, {}, 1, false, false,
                       more...);
  };
  if constexpr (std::is_invocable_v<decltype(make), std::vector<std::int64_t>>) {
    return std::unique_ptr<Reducer>(make(std::vector<std::int64_t>()));
  } else {
    return std::unique_ptr<Reducer>(make());
  }
}

DIST_TEST(Reducer, AHookThatChainsACollectiveAverages) {
  const Tensors weights{Ones().requires_grad_(), Ones().requires_grad_()};
  const auto reducer = MakeReducer(weights);
  reducer->register_comm_hook(std::make_unique<ChainingHook>());
  for (int step = 1; step <= 10; ++step) {
    reducer->prepare_for_forward();
    const Tensor loss = (weights[0] * weights[1] * Rank()).sum();
    reducer->prepare_for_backward({loss});
    loss.backward();
    for (const Tensor& weight : weights) {
      EXPECT_EQ(First(weight.grad()), 0.5);
      weight.grad().zero_();
    }
  }
}

DIST_TEST(Collectives, ACpuTensorIsRefused) {
  Tensors values{torch::ones({4})};
  EXPECT_THAT([&] { Group()->allreduce(values); },
              testing::ThrowsMessage<c10::Error>(testing::HasSubstr("must be CUDA")));
}

DIST_TEST(Collectives, AKilledPeerIsAnErrorOfTheWait, KillRank(1, AtCall(1))) {
  Tensors values{Ones()};
  EXPECT_ANY_THROW(Group()->allreduce(values)->wait());
}

// It is made before the harness has anything of its own for the thread, and so is destroyed after.
struct Totals {
  at::Tensor sum = at::zeros({4});
  ~Totals() {  // NOLINT(bugprone-exception-escape)
    EXPECT_EQ(sum.add_(1).mul(2).sum().item<float>(), 16);
  }
};

void UploadAndCount(const Totals& totals) {
  at::zeros({4}, at::TensorOptions().pinned_memory(true)).to(at::kCUDA, /*non_blocking=*/true);
  totals.sum.add_(1);
}

DIST_TEST(LateDestructors, MayUseOps, WorldSizes(1)) {
  static const Totals of_process;
  UploadAndCount(of_process);
  std::thread([] {
    thread_local const Totals of_thread;
    UploadAndCount(of_thread);
  }).join();
}

}  // namespace
}  // namespace streams
