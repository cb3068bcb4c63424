#include "harness/libraries/torch/c10d/torch_runtime.h"

#include <algorithm>
#include <numeric>
#include <stdexcept>

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/Parallel.h>
#include <c10/core/thread_pool.h>
#include <ranktest/context.h>
#include <torch/csrc/distributed/c10d/GroupRegistry.hpp>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <torch/csrc/distributed/c10d/ProcessGroupGloo.hpp>

#include "harness/libraries/torch/c10d/gloo_backends.h"
#include "harness/libraries/torch/c10d/recording_backend.h"
#include "harness/libraries/torch/c10d/stores.h"
#include "harness/libraries/torch/emulated_device.h"
#include "harness/libraries/torch/gradient_watch.h"
#include "harness/libraries/torch/nccl/real_gpus.h"
#include "harness/libraries/torch/op_watch.h"
#include "harness/runner/rank/context.h"
#include "harness/runner/rank/runtime.h"
#include "harness/support/base/limits.h"
#include "harness/support/base/text.h"
#include "harness/support/os/headroom.h"
#include "harness/support/os/network.h"
#include "harness/support/os/process.h"

namespace ranktest::internal {
namespace {

std::uint64_t SeedOf(const Assignment& assignment) {
  return assignment.spec.seed + static_cast<std::uint64_t>(assignment.rank);
}

std::vector<int> AllRanks() {
  std::vector<int> all(static_cast<std::size_t>(ThisRank().spec().world_size));
  std::iota(all.begin(), all.end(), 0);
  return all;
}

// Gloo aborts the process if it runs out of descriptors, threads or memory while it connects. The
// peers would wait for this member where no proof reaches, so the case fails here.
void RequireRoomForGroup(const std::vector<int>& members) {
  constexpr int kSpareDescriptors = 8;
  constexpr int kThreads = 4;
  const std::error_code error =
      TryToTake(static_cast<int>(members.size()) + kSpareDescriptors, kThreads);
  if (!error) return;
  const std::string message =
      "there is no room for another group: " + error.message() +
      ". Each holds two threads, and a descriptor for each member, until the case ends.";
  ThisRank().uplink().Send(SetupFailed{message});
  throw std::runtime_error(message);
}

// What libtorch holds for one case. The groups go before the backends, and those before the store.
struct CaseObjects {
  CaseObjects() = default;
  CaseObjects(const CaseObjects&) = delete;
  CaseObjects& operator=(const CaseObjects&) = delete;
  ~CaseObjects() {  // NOLINT(bugprone-exception-escape): nothing could be done about it.
    c10d::unregister_all_process_groups();
    world.reset();
    groups.clear();
    recordings->Release();
  }

  c10::intrusive_ptr<c10d::Store> store;
  std::shared_ptr<Recordings> recordings = std::make_shared<Recordings>();
  std::vector<GroupPointer> groups;
  GroupPointer world;
};

class TorchRuntime : public Runtime, public Groups {
 public:
  static TorchRuntime& Get() {
    static auto* const runtime = new TorchRuntime;
    return *runtime;
  }

  bool HasNccl() const override { return InstalledGpus() != nullptr; }

  std::shared_ptr<void> ServeStore(Port port, std::chrono::milliseconds timeout) override {
    return ServeTcpStore(std::move(port), timeout);
  }

  void BeginLocalCase() override {
    if (InstalledDevice() != nullptr) InstalledDevice()->BeginCase(ThisRank().spec().seed);
  }

  void BeforeManyForks() override try {
    at::detail::getDefaultCPUGenerator();
    c10::TaskThreadPoolBase::defaultNumThreads();  // It reads what the processor can do.
    // The first device of a process scans the PCI bus, and leaves a thread's stack for the next.
    c10d::ProcessGroupGloo::createDeviceForHostname(kLoopback, /*lazyInit=*/false);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): a rank will name the error.
  }

  void Prepare(bool set_threads) override {
    const Assignment& mine = ThisRank().assignment();
    if (set_threads) at::set_num_threads(mine.spec.threads);
    // at::manual_seed() would start CUDA, whose driver has a thread that hides deadlocks.
    at::Generator(at::detail::getDefaultCPUGenerator()).set_current_seed(SeedOf(mine));
    if (InstalledDevice() != nullptr) InstalledDevice()->BeginCase(SeedOf(mine));
  }

  std::vector<GpuNames> GpusOfRanks() override {
    const Assignment& mine = ThisRank().assignment();
    const int count = InstalledGpus()->Count();
    std::vector seen(static_cast<std::size_t>(mine.spec.world_size), NumberedGpus(count));
    if (!mine.on_cluster) return seen;
    // A launcher may show each slot only its own GPU, which is then number 0 for all of them.
    c10d::PrefixStore store("ranktest/gpus", ConnectStore(mine, kBackendTimeout));
    const BackendAtWork backend;
    GpuNames own = NumberedGpus(count);
    for (int gpu = 0; std::string& name : own) name = InstalledGpus()->NameOf(gpu++);
    store.set(std::to_string(mine.rank), Join(own, " "));
    for (std::size_t rank = 0; rank < seen.size(); ++rank) {
      const std::string names = store.get_to_str(std::to_string(rank));
      seen[rank] = names.empty() ? GpuNames() : Split(names, ' ');
    }
    return seen;
  }

  void JoinGroup(const Platform& platform, int gpu) override {
    platform_ = platform;
    if (on_gpu()) {
      device_ = at::Device(at::kCUDA, static_cast<c10::DeviceIndex>(gpu));
      InstalledGpus()->Use(device_, SeedOf(ThisRank().assignment()));
    } else {
      device_ = emulated() && has_groups() ? InstalledDevice()->OwnDevice() : at::Device(at::kCPU);
    }
    if (ThisRank().spec().group && has_groups()) {
      case_->world =
          MakeGroup({ThisRank().calls().JoinGroup(std::string(kWorldKey), AllRanks(), transport()),
                     AllRanks()},
                    "0");
    }
    in_test_ = true;
  }

  std::unique_ptr<Wire> ConnectRanks() override {
    const Assignment& mine = ThisRank().assignment();
    const auto store = c10::make_intrusive<c10d::PrefixStore>("ranktest/wire",
                                                              ConnectStore(mine, kBackendTimeout));
    return MakeTorchWire({store, "", mine.rank, AllRanks(), kBackendTimeout});
  }

  std::int64_t PeakGpuBytes() override { return InstalledGpus()->PeakBytes(device_); }

  void LeaveGroup() override {
    in_test_ = false;
    StopWatchingGradients();
    // On NCCL a wait only orders streams. The rank has not finished while its calls still run.
    if (on_gpu() && !ThisRank().cut_short()) InstalledGpus()->Wait();
  }

  bool CanReset() override { return !on_gpu() && !case_->recordings->altered; }

  bool Reset() override {
    const auto recordings = case_->recordings;
    const auto store = case_->store;
    case_ = std::make_unique<CaseObjects>();
    return recordings.use_count() == 1 && store.use_count() <= 1;
  }

  void AbortGpuWork() override {
    if (!on_gpu()) return;
    for (const BackendPointer& backend : case_->recordings->Backends()) backend->abort();
  }

  void DropConnections() override {
    if (const int port = ThisRank().assignment().store_port; port != 0) {
      for (const int fd : NumberedEntries("/proc/self/fd")) {
        if (PeerPort(fd) == port &&
            PeerAddress(fd) == ThisRank().assignment().placement.master_address)
          SkipTimeWait(fd);
      }
    }
  }

  Recordings& case_recordings() { return *case_->recordings; }
  bool in_test() const { return in_test_; }
  at::Device device() const override { return device_; }
  Transport transport() const override { return platform_.transport; }

  GroupPointer World() const override {
    RequireGroups();
    if (case_->world) return case_->world;
    throw std::logic_error("ranktest::Group() was called in a test that says NoGroup().");
  }

  c10::intrusive_ptr<c10d::Store> Store() override {
    const std::scoped_lock lock(mutex_);
    if (!case_->store) case_->store = ConnectStore(ThisRank().assignment(), kBackendTimeout);
    return case_->store;
  }

  GroupPointer MakeGroup(const Membership& membership, const std::string& name) override {
    RequireGroups();
    const std::vector<int>& members = membership.members;
    const auto store = c10::make_intrusive<c10d::PrefixStore>("ranktest/" + name, Store());
    const auto own = static_cast<int>(std::ranges::find(members, ThisRank().assignment().rank) -
                                      members.begin());
    const BackendPointer backend =
        emulated() ? InstalledDevice()->MakeBackend(membership, own)
                   : Connect({store, name, own, members, kBackendTimeout}, membership);

    // As GLOO or NCCL, libtorch would cast the backend to that class.
    constexpr auto kType = c10d::ProcessGroup::BackendType::CUSTOM;
    auto group =
        c10::make_intrusive<c10d::ProcessGroup>(store, own, static_cast<int>(members.size()));
    group->setDefaultBackend(kType);
    group->setBackend(device_.type(), kType, backend);
    // barrier() and the like find the backend by a tensor that they make on the CPU.
    if (!device_.is_cpu()) group->setBackend(at::kCPU, kType, backend);
    group->setGroupName(name);
    c10d::register_process_group(name, group);
    const std::scoped_lock lock(mutex_);
    return case_->groups.emplace_back(group);
  }

 private:
  bool emulated() const { return platform_.device == DeviceKind::kEmulatedGpu; }
  bool on_gpu() const { return platform_.device == DeviceKind::kGpu; }

  // Not in a program that has libtorch beside ranktest::emulated_cuda.
  bool has_groups() const { return !emulated() || InstalledDevice() != nullptr; }

  void RequireGroups() const {
    if (has_groups()) return;
    throw std::logic_error(
        "ranktest::emulated_cuda has no kCUDA for libtorch, and so no group. Link "
        "ranktest::emulated_gpu in its place, or say Backends(\"gloo\").");
  }

  // Gives a real backend that records.
  BackendPointer Connect(BackendArguments arguments, const Membership& membership) {
    const bool is_world = !case_->world && arguments.name == "0";
    // A death while the first is made counts as a failure of the set-up anyway.
    if (!is_world) RequireRoomForGroup(arguments.members);
    BackendPointer real = is_world ? world_backend_ : BackendPointer();
    // One that outlives the case must not hold the test's own store.
    if (!real && is_world && ThisRank().spec().reuse) {
      arguments.store = c10::make_intrusive<c10d::PrefixStore>(
          "ranktest/0", ConnectStore(ThisRank().assignment(), kBackendTimeout));
    }
    if (!real) {
      real = transport() == Transport::kGloo ? MakeGlooBackend(arguments)
                                             : InstalledGpus()->MakeNcclBackend(arguments, device_);
    }
    if (is_world) world_backend_ = real;
    const CaseSpec& spec = ThisRank().spec();
    // NCCL connects at the first call, and no timeout ends its wait for a member that has died.
    if (on_gpu() && !spec.faults.empty()) {
      const BackendAtWork backend;
      real->barrier()->wait();
    }
    // Only now, since connecting may take longer.
    const auto timeout = on_gpu() ? NcclTimeout(spec, membership.members) : spec.group_timeout;
    if (timeout.count() > 0) real->setTimeout(timeout);
    return case_->recordings->Record(std::move(real), membership);
  }

  std::atomic<bool> in_test_{false};
  Platform platform_;
  at::Device device_{at::kCPU};
  std::mutex mutex_;
  std::unique_ptr<CaseObjects> case_ = std::make_unique<CaseObjects>();
  // It passes from case to case, without its recording.
  BackendPointer world_backend_;
};

}  // namespace

EmulatedDevice*& InstalledDevice() {
  static EmulatedDevice* device = nullptr;
  return device;
}

Recordings& Groups::recordings() { return TorchRuntime::Get().case_recordings(); }

Groups& Groups::For(const std::string& function) {
  RankContext::For(function);
  if (TorchRuntime::Get().in_test()) return TorchRuntime::Get();
  throw std::logic_error(
      function +
      " works from the fixture's constructor to its destructor. SetUpTestSuite(), "
      "TearDownTestSuite() and Environments run without a group.");
}

// The CMake target names this symbol to the linker, so that ranks get their group even if the test
// calls nothing of this library.
extern "C" [[gnu::constructor(102)]] void RanktestLoadTorch() {
  InstalledRuntime() = &TorchRuntime::Get();
}

}  // namespace ranktest::internal
