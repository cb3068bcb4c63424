// A rank's groups: the harness's Runtime, and the functions of <ranktest/torch.h>.

#include <algorithm>
#include <cstdlib>
#include <iostream>
#include <numeric>
#include <sstream>
#include <stdexcept>

#include <ATen/Parallel.h>
#include <ranktest/torch.h>
#include <torch/csrc/distributed/c10d/GroupRegistry.hpp>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <torch/csrc/distributed/c10d/ProcessGroupGloo.hpp>

#include "harness/model/limits.h"
#include "harness/model/text.h"
#include "harness/rank/context.h"
#include "harness/rank/runtime.h"
#include "harness/torch/gpus.h"
#include "harness/torch/recording_backend.h"
#include "harness/torch/stores.h"

namespace ranktest::internal {
namespace {

using GroupPointer = c10::intrusive_ptr<c10d::ProcessGroup>;

// Some versions of Gloo print a line on connecting, which would be in every report.
class QuietCout {
 public:
  QuietCout() { std::cout.setstate(std::ios::failbit); }
  ~QuietCout() { std::cout.clear(state_); }

 private:
  std::ios::iostate state_ = std::cout.rdstate();
};

class TorchRuntime : public Runtime {
 public:
  static TorchRuntime& Get() {
    static auto* const runtime = new TorchRuntime;
    return *runtime;
  }

  // Throws unless the test is running on a rank.
  static TorchRuntime& For(const std::string& function) {
    RankContext::For(function);
    if (!Get().in_test_) {
      throw std::logic_error(
          function +
          " works from the fixture's constructor to its destructor. SetUpTestSuite(), "
          "TearDownTestSuite() and Environments run without a group.");
    }
    return Get();
  }

  bool HasNccl() const override {
#ifdef USE_C10D_NCCL
    return true;
#else
    return false;
#endif
  }

  std::shared_ptr<void> ServeStore(Port port, std::chrono::milliseconds timeout) override {
    return ServeTcpStore(std::move(port), timeout);
  }

  void Prepare(bool set_threads) override {
    const Assignment& mine = rank().assignment();
    if (set_threads) at::set_num_threads(mine.spec.threads);
    at::manual_seed(mine.spec.seed + static_cast<std::uint64_t>(mine.rank));
  }

  int CountGpus() override { return internal::CountGpus(); }

  void JoinGroup(BackendKind backend) override {
    if (backend == BackendKind::kNccl) {
      const Assignment& mine = rank().assignment();
      device_ = at::Device(at::kCUDA, static_cast<c10::DeviceIndex>(
                                          mine.on_cluster ? mine.placement.local_rank : mine.rank));
      UseGpu(device_);
    }
    if (gloo_device_) rank().calls().ExemptPollingThread();
    if (rank().spec().group) {
      std::vector<int> all(static_cast<std::size_t>(rank().spec().world_size));
      std::iota(all.begin(), all.end(), 0);
      const QuietCout quiet;
      world_ =
          MakeGroup({rank().calls().JoinGroup(std::string(kWorldKey), all, on_gloo()), all}, "0");
    }
    in_test_ = true;
  }

  void LeaveGroup() override {
    in_test_ = false;
    OpenCall::ReportUnawaited();
    // On NCCL a wait only orders streams. The rank has not finished while its calls still run.
    if (!on_gloo() && !rank().cut_short()) WaitForGpu();
  }

  bool CanReset() override {
    return on_gloo() && !OpenCall::AnyUnfinished() && !AnyBackendAltered();
  }

  void Reset() override {
    DropGroups();
    store_.reset();
  }

  void AbortGpuWork() override {
    if (on_gloo()) return;
    for (const BackendPointer& backend : RecordedBackends()) backend->abort();
  }

  bool Destroy() override {
    // Gloo's destructor would wait for such a call for ever.
    if (OpenCall::AnyUnfinished()) return false;
    DropGroups();
    world_backend_.reset();
    gloo_device_.reset();
    store_.reset();
    return true;
  }

  bool on_gloo() const { return device_.is_cpu(); }
  at::Device device() const { return device_; }

  GroupPointer World() const {
    if (world_) return world_;
    throw std::logic_error("ranktest::Group() was called in a test that says NoGroup().");
  }

  c10::intrusive_ptr<c10d::Store> Store() {
    const std::scoped_lock lock(mutex_);
    if (!store_) store_ = ConnectStore(rank().assignment(), timeout());
    return store_;
  }

  GroupPointer MakeGroup(const Membership& membership, const std::string& name) {
    const std::vector<int>& members = membership.members;
    const auto store = c10::make_intrusive<c10d::PrefixStore>("ranktest/" + name, Store());
    const auto own =
        static_cast<int>(std::ranges::find(members, rank().assignment().rank) - members.begin());
    const BackendOrder order{store, name, own, members, timeout()};
    const bool is_world = !world_ && name == "0";
    BackendPointer real = is_world ? world_backend_ : BackendPointer();
    if (!real) real = on_gloo() ? MakeGlooBackend(order) : MakeNcclBackend(order);
    if (is_world) world_backend_ = real;
    // Only now, since connecting may take longer.
    if (const auto own_timeout = rank().spec().group_timeout; own_timeout.count() > 0)
      real->setTimeout(own_timeout);
    const BackendPointer backend = Record(std::move(real), membership);

    // As GLOO or NCCL, libtorch would cast the backend to that class.
    constexpr auto kType = c10d::ProcessGroup::BackendType::CUSTOM;
    auto group =
        c10::make_intrusive<c10d::ProcessGroup>(store, own, static_cast<int>(members.size()));
    group->setDefaultBackend(kType);
    group->setBackend(device_.type(), kType, backend);
    // barrier() and the like find the backend by a tensor that they make on the CPU.
    if (!on_gloo()) group->setBackend(at::kCPU, kType, backend);
    group->setGroupName(name);
    c10d::register_process_group(name, group);
    const std::scoped_lock lock(mutex_);
    return groups_.emplace_back(group);
  }

 private:
  static RankContext& rank() { return *RankContext::Find(); }
  static std::chrono::milliseconds timeout() {
    // A kept backend must outlast the deadline of any later case too.
    return (rank().spec().reuse ? kNoDeadline : TimeAllowed(rank().spec())) + kBackendTimeoutMargin;
  }

  void DropGroups() {
    c10d::unregister_all_process_groups();
    world_.reset();
    groups_.clear();
    ForgetRecordedBackends();
  }

  // By address, since the default looks the host's name up. Lazy connections can hang.
  static std::shared_ptr<gloo::transport::Device> MakeGlooDevice() {
    const Assignment& mine = rank().assignment();
    const std::string interface =
        mine.on_cluster ? ByName(mine.surroundings.environment)["GLOO_SOCKET_IFNAME"] : "";
    if (interface.empty())
      return c10d::ProcessGroupGloo::createDeviceForHostname(mine.placement.own_address,
                                                             /*lazyInit=*/false);
    return c10d::ProcessGroupGloo::createDeviceForInterface(Split(interface, ',').front(),
                                                            /*lazyInit=*/false);
  }

  BackendPointer MakeGlooBackend(const BackendOrder& order) {
    const auto options = c10d::ProcessGroupGloo::Options::create(order.timeout);
    options->group_name = order.name;
    options->global_ranks_in_group.assign(order.members.begin(), order.members.end());
    {
      const std::scoped_lock lock(mutex_);
      if (!gloo_device_) {
        gloo_device_ = MakeGlooDevice();
        rank().calls().ExemptPollingThread();
      }
      options->devices = {gloo_device_};
    }
    return c10::make_intrusive<c10d::ProcessGroupGloo>(
        order.store, order.rank, static_cast<int>(order.members.size()), options);
  }

  std::atomic<bool> in_test_{false};
  at::Device device_{at::kCPU};
  GroupPointer world_;
  BackendPointer world_backend_;  // Without its recording. It passes from case to case.
  std::mutex mutex_;
  c10::intrusive_ptr<c10d::Store> store_;
  std::shared_ptr<gloo::transport::Device> gloo_device_;
  std::vector<GroupPointer> groups_;
};

// A backend knows only its own numbering, so its members tell each other their ranks over it.
std::vector<int> AskMembers(c10d::Backend& backend, at::Device device) {
  Tensors own{at::full({1}, Rank(), at::TensorOptions(device).dtype(at::kInt))};
  const at::Tensor all = at::empty({backend.getSize(), 1}, own[0].options());
  std::vector<Tensors> lists{all.unbind()};
  backend.allgather(lists, own)->wait();
  const at::Tensor ranks = all.cpu();
  return {ranks.const_data_ptr<int>(), ranks.const_data_ptr<int>() + ranks.numel()};
}

}  // namespace

// The CMake target names this symbol to the linker, so that ranks get their group even if the test
// calls nothing of this library.
extern "C" [[gnu::constructor(102)]] void RanktestLoadTorch() {
  InstalledRuntime() = &TorchRuntime::Get();
}

}  // namespace ranktest::internal

namespace ranktest {

using internal::RankContext;
using internal::TorchRuntime;

c10::intrusive_ptr<c10d::ProcessGroup> Group() {
  return TorchRuntime::For("ranktest::Group()").World();
}

c10::intrusive_ptr<c10d::Store> Store() { return TorchRuntime::For("ranktest::Store()").Store(); }

at::Device Device() { return TorchRuntime::For("ranktest::Device()").device(); }

c10::intrusive_ptr<c10d::ProcessGroup> NewGroup(std::vector<int> ranks, detail::Here here) {
  TorchRuntime& runtime = TorchRuntime::For("ranktest::NewGroup()");
  const std::string written = internal::JoinNumbers(ranks, ", ");
  std::ranges::sort(ranks);
  if (ranks.empty() || ranks.front() < 0 || ranks.back() >= WorldSize() ||
      std::ranges::adjacent_find(ranks) != ranks.end()) {
    throw std::invalid_argument("ranktest::NewGroup({" + written +
                                "}) needs one or more different ranks from 0 to " +
                                std::to_string(WorldSize() - 1) + ".");
  }
  internal::CallLog& log = RankContext::Find()->calls();
  const internal::Membership membership = internal::MeetMembers(
      "group", std::move(ranks), runtime.on_gloo(), log.SiteAt(here.file, here.line));
  if (membership.group == internal::kNoGroup) return {};
  return runtime.MakeGroup(membership, log.GroupKey(membership.group));
}

c10::intrusive_ptr<c10d::Backend> Watch(c10::intrusive_ptr<c10d::Backend> backend,
                                        detail::Here here) {
  const at::Device device = TorchRuntime::For("ranktest::Watch()").device();
  if (!backend) throw std::invalid_argument("ranktest::Watch() was given a null backend.");
  const auto recorded = internal::RecordedBackends();
  if (std::ranges::find(recorded, backend) != recorded.end()) return backend;

  internal::CallLog& log = RankContext::Find()->calls();
  if (backend->getSize() == WorldSize()) {
    // So that a rank that fails to call it is named.
    internal::Call call;
    call.kind = internal::CallKind::kWatch;
    call.site = log.SiteAt(here.file, here.line);
    RankContext::Find()->Serve(std::move(call));
  }
  const auto* const gloo = dynamic_cast<c10d::ProcessGroupGloo*>(backend.get());
  const std::vector<int> members =
      internal::AskMembers(*backend, gloo != nullptr ? at::Device(at::kCPU) : device);
  if (gloo != nullptr) log.ExemptPollingThread();
  return internal::Record(std::move(backend),
                          {log.JoinGroup("watched", members, gloo != nullptr), members});
}

std::vector<CallRecord> Calls() {
  RankContext::For("ranktest::Calls()");
  return internal::RecordedCalls();
}

std::ostream& operator<<(std::ostream& out, const CallRecord& call) {
  out << call.kind;
  for (const auto& shape : call.shapes) out << " [" << internal::JoinNumbers(shape, ",") << "]";
  return out << " (" << call.bytes << " bytes)";
}

}  // namespace ranktest
