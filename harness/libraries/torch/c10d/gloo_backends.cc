#include "harness/libraries/torch/c10d/gloo_backends.h"

#include <ATen/ops/from_blob.h>
#include <torch/csrc/distributed/c10d/ProcessGroupGloo.hpp>

#include "harness/libraries/torch/op_watch.h"
#include "harness/runner/rank/context.h"
#include "harness/runner/rank/gloo_pollers.h"

namespace ranktest::internal {
namespace {

using c10d::ProcessGroupGloo;

// Lazy connections can hang.
std::shared_ptr<void> MakeGlooDevice(const GlooEndpoint& own) {
  return own.interface.empty()
             ? ProcessGroupGloo::createDeviceForHostname(own.address, /*lazyInit=*/false)
             : ProcessGroupGloo::createDeviceForInterface(own.interface, /*lazyInit=*/false);
}

BackendPointer ConnectGloo(const BackendArguments& arguments, bool has_collectives) {
  static const auto& device = *new auto(StartGlooPoller(MakeGlooDevice));
  const BackendAtWork backend;
  const Turns::Busy busy(ThisRank().turns());
  const auto options = ProcessGroupGloo::Options::create(arguments.timeout);
  options->group_name = arguments.name;
  options->global_ranks_in_group.assign(arguments.members.begin(), arguments.members.end());
  options->devices = {std::static_pointer_cast<gloo::transport::Device>(device)};
  if (!has_collectives) options->threads = 0;
  return c10::make_intrusive<ProcessGroupGloo>(arguments.store, arguments.rank,
                                               static_cast<int>(arguments.members.size()), options);
}

class TorchWire final : public Wire {
 public:
  explicit TorchWire(BackendPointer gloo) : gloo_(std::move(gloo)) {}

  std::function<void()> Send(int rank, Lane lane, std::string_view bytes) override {
    const BackendAtWork backend;
    Tensors tensors = AsTensors({const_cast<char*>(bytes.data()), bytes.size()});
    return [work = gloo_->send(tensors, rank, static_cast<int>(lane))] { work->wait(); };
  }

  int Receive(int rank, Lane lane, std::span<char> buffer) override {
    const BackendAtWork backend;
    Tensors tensors = AsTensors(buffer);
    const auto tag = static_cast<int>(lane);
    const WorkPointer work =
        rank == kAnyRank ? gloo_->recvAnysource(tensors, tag) : gloo_->recv(tensors, rank, tag);
    work->wait();
    return work->sourceRank();
  }

 private:
  static Tensors AsTensors(std::span<char> bytes) {
    return {at::from_blob(bytes.data(), {std::ssize(bytes)}, at::kByte)};
  }

  BackendPointer gloo_;
};

}  // namespace

BackendPointer MakeGlooBackend(const BackendArguments& arguments) {
  return ConnectGloo(arguments, true);
}

std::unique_ptr<Wire> MakeTorchWire(const BackendArguments& arguments) {
  return std::make_unique<TorchWire>(ConnectGloo(arguments, false));
}

}  // namespace ranktest::internal
