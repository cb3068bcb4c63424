#include <ranktest/torch.h>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp>

#include "harness/torch/backend_adapter.h"
#include "harness/torch/c10d/torch_runtime.h"
#include "harness/torch/device/stream_backend.h"
#include "harness/torch/device/streams.h"

namespace ranktest::internal {
namespace {

BackendPointer Connect(const c10::intrusive_ptr<c10d::Store>& store, int rank, int size) {
  Groups& groups = Groups::For("ProcessGroupNCCL");
  TORCH_CHECK_VALUE(VisibleGpus() > 0,
                    "ProcessGroupNCCL is only supported with GPUs, no GPUs found!");
  // Several may be made on one store, and each member's nth meets the others' nth.
  const std::int64_t nth = store->add("ranktest/nccl/count/" + std::to_string(rank), 1);
  const auto own =
      c10::make_intrusive<c10d::PrefixStore>("ranktest/nccl/" + std::to_string(nth), store);
  return MakeStreamBackend(Watch(groups.ConnectGloo(own, rank, size)), own);
}

}  // namespace
}  // namespace ranktest::internal

namespace c10d {

ProcessGroupNCCL::ProcessGroupNCCL(const c10::intrusive_ptr<Store>& store, int rank, int size,
                                   c10::intrusive_ptr<Options> options)
    : BackendAdapter(ranktest::internal::Connect(store, rank, size)),
      options_(std::move(options)) {}

c10::intrusive_ptr<Work> ProcessGroupNCCL::Handle(ranktest::internal::Request request) {
  return ranktest::internal::Forward(inner(), std::move(request));
}

}  // namespace c10d
