#include "harness/libraries/torch/c10d/torch_runtime.h"

#include <algorithm>
#include <numeric>
#include <stdexcept>

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/Parallel.h>
#include <c10/core/thread_pool.h>
#include <ranktest/context.h>
#include <torch/csrc/distributed/c10d/GroupRegistry.hpp>
#include <torch/csrc/distributed/c10d/HashStore.hpp>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <torch/csrc/distributed/c10d/ProcessGroupGloo.hpp>

#include "harness/libraries/torch/c10d/gloo_devices.h"
#include "harness/libraries/torch/c10d/recording_backend.h"
#include "harness/libraries/torch/c10d/stores.h"
#include "harness/libraries/torch/gpu_emulator.h"
#include "harness/libraries/torch/gradient_watch.h"
#include "harness/libraries/torch/nccl/real_gpus.h"
#include "harness/libraries/torch/tensor_watch.h"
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

c10::intrusive_ptr<c10d::Store> LocalStore() {
  static const auto* const store = new auto(c10::make_intrusive<c10d::HashStore>());
  return *store;
}

// Gloo aborts the process if it runs out of descriptors, threads or memory while it connects. The
// peers would wait for this member where no proof reaches, so the case fails here.
void RequireRoomForGroup(const std::vector<int>& members) {
  constexpr int kSpareDescriptors = 8;
  constexpr int kThreads = 4;
  // The members that this rank holds connect at the same time.
  const auto own = static_cast<int>(std::ranges::count(members, ThisRank().assignment().rank));
  const std::error_code error =
      TryToTake(own * (static_cast<int>(members.size()) + kSpareDescriptors), own * kThreads);
  if (!error) return;
  const std::string message =
      "there is no room for another group or communicator: " + error.message() +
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

  bool HasEmulatedGpu() const override { return InstalledEmulator() != nullptr; }

  bool ExplainFault(const void* address, bool write) override {
    return HasEmulatedGpu() && InstalledEmulator()->ExplainFault(address, write);
  }

  void ForgetReports() override {
    if (HasEmulatedGpu()) InstalledEmulator()->ForgetReports();
  }

  std::shared_ptr<void> ServeStore(Port port, std::chrono::milliseconds timeout) override {
    return ServeTcpStore(std::move(port), timeout);
  }

  void BeginLocalCase() override {
    platform_ = ChoosePlatform(ThisRank().spec(), 1).platform;
    InstalledEmulator()->BeginCase(ThisRank().spec().seed);
  }

  bool HoldsSharedMemory() override {
    return HasEmulatedGpu() && InstalledEmulator()->HoldsSharedMemory();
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
    if (HasEmulatedGpu()) InstalledEmulator()->BeginCase(SeedOf(mine));
  }

  std::vector<VisibleGpus> GpusOfRanks() override {
    const Assignment& mine = ThisRank().assignment();
    const int count = InstalledGpus()->Count();
    std::vector seen(static_cast<std::size_t>(mine.spec.world_size), NumberedGpus(count));
    if (!mine.on_cluster) return seen;
    // A launcher may show each slot only its own GPU, which is then number 0 for all of them.
    c10d::PrefixStore store("ranktest/gpus", ConnectStore(mine, kBackendTimeout));
    const BackendAtWork backend;
    VisibleGpus own = NumberedGpus(count);
    for (int gpu = 0; std::string& name : own) name = InstalledGpus()->NameOf(gpu++);
    store.set(std::to_string(mine.rank), Join(own, " "));
    for (std::size_t rank = 0; rank < seen.size(); ++rank) {
      const std::string names = store.get_to_str(std::to_string(rank));
      seen[rank] = names.empty() ? VisibleGpus() : Split(names, ' ');
    }
    return seen;
  }

  void JoinGroup(const Platform& platform, int gpu) override {
    platform_ = platform;
    if (on_gpu()) {
      device_ = at::Device(at::kCUDA, static_cast<c10::DeviceIndex>(gpu));
      InstalledGpus()->Use(device_, SeedOf(ThisRank().assignment()));
    } else {
      device_ = emulated() ? InstalledEmulator()->ChooseDevice() : at::Device(at::kCPU);
    }
    for (const auto& device : gloo_devices_.All())
      ThisRank().calls().waits().ExemptPollingThread(device.get());
    if (ThisRank().spec().group) {
      std::vector<int> all(static_cast<std::size_t>(ThisRank().spec().world_size));
      std::iota(all.begin(), all.end(), 0);
      case_->world = MakeGroup(
          {ThisRank().calls().JoinGroup(std::string(kWorldKey), all, transport()), all}, "0");
    }
    in_test_ = true;
  }

  void FinishEmulatedCalls() override try {
    if (emulated() && !ThisRank().cut_short()) InstalledEmulator()->EndTest();
  } catch (const std::exception& error) {
    if (TestsRecovery(ThisRank().spec())) return;
    ThisRank().Report(Failed{"", 0,
                             "A call failed that was still running at the end of the test: " +
                                 WithoutTorchFrames(error.what()),
                             true});
  }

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
    return recordings.use_count() == 1 && store.use_count() <= 1 &&
           (!emulated() || InstalledEmulator()->IsAsNew());
  }

  void AbortGpuWork() override {
    if (!on_gpu()) return;
    for (const BackendPointer& backend : case_->recordings->Backends()) backend->abort();
  }

  void DropConnections() override {
    gloo_devices_.SkipTimeWaits();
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
    if (case_->world) return case_->world;
    throw std::logic_error("ranktest::Group() was called in a test that says NoGroup().");
  }

  c10::intrusive_ptr<c10d::Store> Store() override {
    const std::scoped_lock lock(mutex_);
    if (!case_->store) case_->store = ConnectStore(ThisRank().assignment(), kBackendTimeout);
    return case_->store;
  }

  BackendPointer ConnectMember(const Membership& membership, int member) {
    RequireRoomForGroup(membership.members);
    const Assignment& mine = ThisRank().assignment();
    // A client of a TCPStore serves one thread at a time, and this one is going to wait. Outside
    // ranks, all members are in this process.
    const auto store = c10::make_intrusive<c10d::PrefixStore>(
        "ranktest/" + ThisRank().calls().GroupKey(membership.group),
        InRank() ? ConnectStore(mine, kBackendTimeout) : LocalStore());
    return Record(MakeGlooBackend({store, "", member, membership.members, kBackendTimeout}),
                  membership);
  }

  GroupPointer MakeGroup(const Membership& membership, const std::string& name) override {
    const std::vector<int>& members = membership.members;
    const std::string prefix = "ranktest/" + name;
    const auto store = c10::make_intrusive<c10d::PrefixStore>(prefix, Store());
    const auto own = static_cast<int>(std::ranges::find(members, ThisRank().assignment().rank) -
                                      members.begin());
    BackendArguments arguments{store, name, own, members, kBackendTimeout};
    const bool is_world = !case_->world && name == "0";
    // A death while the first is made counts as a failure of the set-up anyway.
    if (!is_world) RequireRoomForGroup(members);
    BackendPointer real = is_world ? world_backend_ : BackendPointer();
    // One that outlives the case must not hold the test's own store.
    if (!real && is_world && ThisRank().spec().reuse) {
      arguments.store = c10::make_intrusive<c10d::PrefixStore>(
          prefix, ConnectStore(ThisRank().assignment(), kBackendTimeout));
    }
    if (!real) {
      real = transport() == Transport::kGloo ? MakeGlooBackend(arguments)
                                             : InstalledGpus()->MakeNcclBackend(arguments, device_);
    }
    if (is_world) world_backend_ = real;
    BackendPointer backend = Record(std::move(real), membership);
    if (emulated()) backend = InstalledEmulator()->AsNccl(std::move(backend));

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

  BackendPointer Record(BackendPointer real, const Membership& membership) {
    // Only now, since connecting may take longer.
    const CaseSpec& spec = ThisRank().spec();
    const auto timeout = on_gpu() ? NcclTimeout(spec, membership.members) : spec.group_timeout;
    if (timeout.count() > 0) real->setTimeout(timeout);
    return case_->recordings->Record(std::move(real), membership);
  }

  BackendPointer MakeGlooBackend(const BackendArguments& arguments) {
    const BackendAtWork backend;
    const Turns::Busy busy(ThisRank().turns());
    const auto options = c10d::ProcessGroupGloo::Options::create(arguments.timeout);
    options->group_name = arguments.name;
    options->global_ranks_in_group.assign(arguments.members.begin(), arguments.members.end());
    // Members of one group that this rank holds get one each, as if they were processes.
    options->devices = {gloo_devices_.Get(static_cast<std::size_t>(
        std::count(arguments.members.begin(), arguments.members.begin() + arguments.rank,
                   ThisRank().assignment().rank)))};
    return c10::make_intrusive<c10d::ProcessGroupGloo>(
        arguments.store, arguments.rank, static_cast<int>(arguments.members.size()), options);
  }

  std::atomic<bool> in_test_{false};
  Platform platform_;
  at::Device device_{at::kCPU};
  std::mutex mutex_;
  std::unique_ptr<CaseObjects> case_ = std::make_unique<CaseObjects>();
  // These pass from case to case. The backend is without its recording.
  BackendPointer world_backend_;
  GlooDevices gloo_devices_;
};

}  // namespace

GpuEmulator*& InstalledEmulator() {
  static GpuEmulator* emulator = nullptr;
  return emulator;
}

Recordings& Groups::recordings() { return TorchRuntime::Get().case_recordings(); }

BackendPointer Groups::Connect(const Membership& membership, int member) {
  return TorchRuntime::Get().ConnectMember(membership, member);
}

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
