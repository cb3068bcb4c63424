#include "harness/libraries/torch/device/copies.h"

#include <ATen/TensorIterator.h>

#include "harness/libraries/torch/device/cpu_call.h"
#include "harness/libraries/torch/device/memory.h"
#include "harness/libraries/torch/device/streams.h"
#include "harness/libraries/torch/op_watch.h"

namespace ranktest::internal {
namespace {

void CheckAgainstStreams(const WatchedOp& op) {
  if (!op.touches_data || op.involves_gpu) return;
  gpu::Operands operands;
  for (const auto& [tensor, write, is_picked] : op.uses)
    AddOperand(operands, *tensor, write, is_picked);
  for (const gpu::Operand& operand : operands) TheGpus().HostUses(operand, op.name, CallerSite());
}

void EnqueueCopy(const gpu::Stream& stream, const at::Tensor& to, const at::Tensor& from,
                 bool stages) {
  const BackendAtWork unwatched;
  gpu::Command command{gpu::Command::Kind::kWork, "aten::copy_", CallerSite()};
  AddOperand(command.operands, from, false);
  AddOperand(command.operands, to, true);
  std::ranges::for_each(command.operands, Reach);
  const at::Tensor target = HostView(to);
  const at::Tensor source = stages ? from.clone() : HostView(from);
  // For its errors, which the copy itself would throw too late.
  if (!TheGpus().HasEnded(TheGpus().Record(stream)))
    at::TensorIteratorConfig()
        .add_output(target)
        .add_const_input(source)
        .resize_outputs(false)
        .check_all_same_dtype(false)
        .build();
  command.run = AsLaunched([target, source] { target.copy_(source); });
  TheGpus().Enqueue(stream, std::move(command));
}

}  // namespace

void StopWatchingHost() { WatchOps(OpWatcher::kOfPinnedMemory, nullptr); }

at::Tensor& CopyWithGpu(at::Tensor& to, const at::Tensor& from, bool non_blocking) {
  if (to.is_same(from)) return to;
  const at::Tensor& on_host = to.is_cuda() ? from : to;
  const bool is_pinned =
      !on_host.is_cuda() && on_host.has_storage() && AllocationOf(on_host.storage()) != nullptr;
  // CUDA returns from a copy into pageable memory only when it is done.
  const bool waits = !on_host.is_cuda() && (!non_blocking || (!is_pinned && from.is_cuda()));
  if (!on_host.is_cuda() && !non_blocking && to.numel() > 0) NoteSynchronizing();
  RequireBytes(from);
  RequireBytes(to);

  // Between two GPUs it runs on the source's stream, and the two streams wait for each other.
  gpu::Machine& gpus = TheGpus();
  const gpu::Stream stream = CurrentStream((from.is_cuda() ? from : to).device());
  const gpu::Stream other = CurrentStream((to.is_cuda() ? to : from).device());
  if (other != stream) gpus.StreamWaits(stream, gpus.Record(other));
  // The program may use a pageable source again as soon as the call returns.
  const bool stages = !from.is_cuda() && !is_pinned && !waits;
  if (stages) AwaitRoomToStage(stream, to.nbytes(), "aten::copy_");
  EnqueueCopy(stream, to, from, stages);
  if (other != stream) {
    gpus.StreamWaits(other, gpus.Record(stream));
    gpus.SetPeerAccess(from.device().index(), to.device().index(), true);
  }
  if (waits) {
    gpus.Synchronize(stream, "aten::copy_");
  } else if (is_pinned) {
    gpus.RecordStream(*AllocationOf(on_host.storage()), stream);
    WatchOps(OpWatcher::kOfPinnedMemory, CheckAgainstStreams);
  }
  return to;
}

}  // namespace ranktest::internal
