// The ProcessGroupNCCL that a program makes itself. Like the real one it returns from its
// constructor at once, and its first call waits for the other members.

#include <atomic>

#include <torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp>

#include "harness/libraries/torch/backend_adapter.h"
#include "harness/libraries/torch/c10d/torch_runtime.h"
#include "harness/libraries/torch/device/stream_backend.h"
#include "harness/libraries/torch/device/streams.h"
#include "harness/libraries/torch/tensor_watch.h"
#include "harness/runner/rank/context.h"
#include "harness/runner/rank/joining.h"

namespace ranktest::internal {
namespace {

// It takes the settings that programs make before the first call.
class Unconnected : public c10d::Backend {
 public:
  using Backend::Backend;

  // NOLINTNEXTLINE(readability-const-return-type): c10d declares it so.
  const std::string getBackendName() const override { return c10d::NCCL_BACKEND_NAME; }
  bool supportsSplitting() const override { return true; }
  void setTimeout(std::chrono::milliseconds /*timeout*/) override {}
  void setSequenceNumberForGroup() override {}
  std::uint64_t getSequenceNumberForGroup() override { return 0; }
  void enableCollectivesTiming() override {}
  c10d::ErrorType getError() override { return c10d::ErrorType::SUCCESS; }
};

// Several groups may be made on one store, and each member's nth meets the others' nth.
std::string AgreeOnKey(c10d::Store& store, int member, int size) {
  const BackendAtWork backend;
  RankContext& rank = ThisRank();
  static std::atomic<int> proposals{0};
  const std::int64_t nth = store.add("ranktest/nccl/count/" + std::to_string(member), 1);
  const std::string own = std::to_string(rank.assignment().rank);
  const bool is_mine =
      store.compareSet("ranktest/nccl/holder/" + std::to_string(member), std::string(), own) == own;
  // libtorch would pass the id of each such group under the same key.
  if ((nth > 1 || !is_mine) && size > 1 && rank.spec().check)
    rank.calls().Report(
        {is_mine ? Misuse::kStaleKeys : Misuse::kSharedKeys, {}, "0", rank.calls().SiteOfCall()});
  return store.compareSet("ranktest/nccl/key/" + std::to_string(nth), std::string(),
                          "nccl/" + own + "." + std::to_string(++proposals));
}

}  // namespace
}  // namespace ranktest::internal

namespace c10d {

using namespace ranktest::internal;  // NOLINT(google-build-using-namespace)

struct ProcessGroupNCCL::Connection {
  std::shared_ptr<BackendPointer> backend = std::make_shared<BackendPointer>();
  std::optional<Joining> joining;
};

ProcessGroupNCCL::ProcessGroupNCCL(const c10::intrusive_ptr<Store>& store, int rank, int size,
                                   c10::intrusive_ptr<Options> options)
    : BackendAdapter(c10::make_intrusive<Unconnected>(rank, size)),
      store_(store),
      options_(std::move(options)),
      connection_(std::make_shared<Connection>()) {
  TORCH_CHECK_VALUE(VisibleGpus() > 0,
                    "ProcessGroupNCCL is only supported with GPUs, no GPUs found!");
  TORCH_CHECK_VALUE(rank >= 0 && rank < size, "ProcessGroupNCCL: invalid rank ", rank,
                    " in a group of ", size);
  const std::string key = AgreeOnKey(*store, rank, size);
  connection_->joining.emplace(
      CallKind::kProcessGroupNccl, Attendance{key, size, rank, {}},
      [backend = connection_->backend, key, rank](const std::vector<Arrival>& arrivals) {
        std::vector<int> ranks(arrivals.size());
        std::ranges::transform(arrivals, ranks.begin(), &Arrival::rank);
        const int group = ThisRank().calls().JoinGroup(key, ranks, Transport::kGloo, rank);
        *backend = MakeStreamBackend(Groups::Connect({group, ranks}, rank));
      });
}

Backend& ProcessGroupNCCL::Connected() {
  connection_->joining->Wait();  // NOLINT(bugprone-unchecked-optional-access)
  return **connection_->backend;
}

void ProcessGroupNCCL::IfConnected(void (Backend::*method)()) {
  if (connection_->joining && connection_->joining->done()) (Connected().*method)();
}

c10::intrusive_ptr<Work> ProcessGroupNCCL::Handle(Request request) {
  return Forward(Connected(), std::move(request));
}

}  // namespace c10d
