#include "harness/libraries/torch/device/copies.h"

#include <ATen/record_function.h>

#include "harness/libraries/torch/device/memory.h"
#include "harness/libraries/torch/device/streams.h"
#include "harness/libraries/torch/op_traits.h"
#include "harness/libraries/torch/tensor_watch.h"

namespace ranktest::internal {
namespace {

std::unique_ptr<at::ObserverContext> OnHostOp(const at::RecordFunction& call) {
  const OpTraits* const traits =
      IsBackendThread() || InHostFunction() ? nullptr : TraitsOfKernel(call);
  if (traits == nullptr) return nullptr;
  Operands operands;
  const auto inputs = call.inputs();
  for (std::size_t i = 0; i < std::min(inputs.size(), traits->arguments.size()); ++i) {
    for (const c10::IValue& value :
         inputs[i].isList() ? inputs[i].toListRef() : c10::ArrayRef<c10::IValue>(inputs[i])) {
      if (!value.isTensor()) continue;
      if (value.toTensor().is_cuda()) return nullptr;
      operands.Add(value.toTensor(), traits->arguments[i] == OpTraits::Argument::kWritten,
                   i == 0 && traits->picks_elements);
    }
  }
  if (!operands.empty()) operands.Run(kHost, call.name(), CallerSite());
  return nullptr;
}

void WatchHost(bool watch) {
  static const at::CallbackHandle callback = at::addGlobalCallback(
      at::RecordFunctionCallback(OnHostOp).needsInputs(true).scopes({at::RecordScope::FUNCTION}));
  watch ? at::reenableCallback(callback) : at::disableCallback(callback);
}

}  // namespace

void StopWatchingHost() { WatchHost(false); }

at::Tensor& CopyWithGpu(at::Tensor& to, const at::Tensor& from, bool non_blocking) {
  if (to.is_same(from)) return to;
  Operands operands;
  operands.Add(from, false);
  operands.Add(to, true);
  // Between two GPUs it runs on the source's stream, and the two streams wait for each other.
  EmulatedGpus& gpus = TheGpus();
  const StreamId stream = CurrentStream((from.is_cuda() ? from : to).device());
  const StreamId other = CurrentStream((to.is_cuda() ? to : from).device());
  if (other != stream) gpus.StreamWaits(stream, gpus.Record(other));
  operands.AwaitPending(stream);
  const std::int64_t begin_us = gpus.Now();
  {
    const BackendAtWork unwatched;
    HostView(to).copy_(HostView(from));
  }
  operands.Run(stream, "aten::copy_", CallerSite(), begin_us);
  if (other != stream) {
    gpus.StreamWaits(other, gpus.Record(stream));
    gpus.SetPeerAccess(from.device().index(), to.device().index(), true);
  }
  if (to.is_cuda() == from.is_cuda()) return to;

  const bool pinned = AllocationOf(to.is_cuda() ? from : to) != nullptr;
  // CUDA returns from a copy into pageable memory only when it is done.
  if (!non_blocking || (!pinned && from.is_cuda())) {
    gpus.Synchronize(stream);
  } else if (pinned) {
    WatchHost(true);
  }
  return to;
}

}  // namespace ranktest::internal
