// The ProcessGroupNCCL that a program makes itself. Like the real one it returns from its
// constructor at once, and a first call waits for its partners.

#include <atomic>

#include <torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp>

#include "harness/libraries/nccl/comm.h"
#include "harness/libraries/torch/backend_adapter.h"
#include "harness/libraries/torch/device/queued_backend.h"
#include "harness/libraries/torch/device/streams.h"
#include "harness/libraries/torch/op_watch.h"
#include "harness/runner/rank/context.h"

namespace ranktest::internal {
namespace {

// Several groups may be made on one store, and each member's nth meets the others' nth.
std::string AgreeOnKey(c10d::Store& store, int member, int size) {
  const BackendAtWork backend;
  RankContext& rank = ThisRank();
  static std::atomic<int> proposals{0};
  const std::int64_t nth = store.add("ranktest/nccl/count/" + std::to_string(member), 1);
  const std::string own = std::to_string(rank.assignment().rank);
  const bool is_mine =
      store.compareSet("ranktest/nccl/holder/" + std::to_string(member), std::string(), own) == own;
  // Before 2.16, KeyCheck() knows more.
  if (((kNccl2 && nth > 1) || !is_mine) && size > 1 && rank.spec().check)
    rank.calls().Report(
        {is_mine ? Misuse::kStaleKeys : Misuse::kSharedKeys, {}, "0", rank.calls().SiteOfCall()});
  return store.compareSet("ranktest/nccl/key/" + std::to_string(nth), std::string(),
                          "nccl/" + own + "." + std::to_string(++proposals));
}

// A member that comes before the first would read the earlier group's id, and then all would hang.
auto KeyCheck(const c10::intrusive_ptr<c10d::Store>& store, int member) {
  return [store, member, site = ThisRank().calls().SiteOfCall()](const std::string& key) {
    const BackendAtWork backend;
    if (store->add("ranktest/nccl/id/" + key + "/" + std::to_string(member), 1) > 1)
      ThisRank().calls().Report({Misuse::kSharedKeys, {}, key, site});
  };
}

BackendPointer Introduce(const c10::intrusive_ptr<c10d::Store>& store, int member, int size,
                         Origin origin) {
  TORCH_CHECK_VALUE(VisibleGpus() > 0,
                    "ProcessGroupNCCL is only supported with GPUs, no GPUs found!");
  TORCH_CHECK_VALUE(member >= 0 && member < size, "ProcessGroupNCCL: invalid rank ", member,
                    " in a group of ", size);
  if (!kNccl2 && size > 1 && ThisRank().spec().check) origin.note_key = KeyCheck(store, member);
  return MakeQueuedBackend(AgreeOnKey(*store, member, size), member, size, std::move(origin));
}

}  // namespace
}  // namespace ranktest::internal

namespace c10d {

ProcessGroupNCCL::ProcessGroupNCCL(const c10::intrusive_ptr<Store>& store, int rank, int size,
                                   c10::intrusive_ptr<Options> options)
    : BackendAdapter(ranktest::internal::Introduce(
          store, rank, size,
          options && options->split_from
              ? ranktest::internal::Origin{ranktest::internal::LanesOf(
                                               options->split_from->inner()),
                                           options->split_color,
                                           {}}
              : ranktest::internal::Origin())),
      store_(store),
      options_(std::move(options)) {}

bool ProcessGroupNCCL::isInitialized() {
  return ranktest::internal::LanesOf(inner())->IsInitialized();
}

void ProcessGroupNCCL::performNocolorSplit(at::Device device) {
  ranktest::internal::LanesOf(inner())->JoinSplit(ranktest::internal::Resolve(device).index());
}

std::int64_t ProcessGroupNCCL::getCommPtr() {
  const auto& lanes = ranktest::internal::LanesOf(inner());
  const int gpu = ranktest::internal::CurrentGpu();
  if (!lanes->IsConnected(gpu)) return 0;
  ncclComm_t& handle = handles_[gpu];
  if (handle == nullptr)
    handle = std::make_shared<ranktest::internal::Comm>(lanes->member(), gpu)->Publish();
  return reinterpret_cast<std::int64_t>(handle);
}

c10::intrusive_ptr<Work> ProcessGroupNCCL::Handle(ranktest::internal::Request request) {
  return Forward(inner(), std::move(request));
}

}  // namespace c10d
