// Joins the emulator to a rank's life.

#include "harness/runner/rank/emulator.h"

#include "harness/emulator/collectives/gloo_wire.h"
#include "harness/emulator/collectives/member.h"
#include "harness/emulator/gpu/host_faults.h"
#include "harness/emulator/gpu/own_gpus.h"
#include "harness/runner/rank/context.h"
#include "harness/runner/rank/runtime.h"
#include "harness/support/base/text.h"

namespace ranktest::internal {
namespace {

class EmulatorOfRank final : public Emulator {
 public:
  void BeforeForks() override {
    if (InstalledRuntime() == nullptr) LoadGloo();
  }
  bool HoldsSharedMemory() override { return TheGpus().memory().HasSharedMemory(); }

  void BeginCase() override {
    const Assignment& mine = ThisRank().assignment();
    const PlatformChoice choice = ChoosePlatform(mine.spec, RanksOnMachine(mine));
    const bool has_gpus =
        choice.platform.device == DeviceKind::kEmulatedGpu && choice.obstacle.empty();
    BeginGpuCase(has_gpus ? mine.placement.local_size * mine.spec.gpus_per_rank : 0);
    TheNetwork().Post([rank = mine.rank] { TheNetwork().BeginCase(rank); });
  }

  void Join() override {
    const Assignment& mine = ThisRank().assignment();
    ++CasesJoined();
    if (mine.spec.group) CurrentGpu() = OwnGpu();
    ConnectNetwork();
  }

  void FinishWork() override try {
    if (!ThisRank().cut_short()) EndGpuCase();
  } catch (const std::exception& error) {
    if (TestsRecovery(ThisRank().spec()) || dynamic_cast<const ReportedFailure*>(&error) != nullptr)
      return;
    ThisRank().Report(Failed{"", 0,
                             "Work has failed that was still on a GPU at the end of the test: " +
                                 WithoutTorchFrames(error.what()),
                             true});
  }

  void AtExit() override {
    if (ThisRank().spec().leaks && !ThisRank().cut_short()) ReportGpuLeaks();
  }

  bool IsIdle() override { return TheGpus().IsIdle(); }
  bool IsAsNew() override {
    return !ThisRank().spec().leaks && TheGpus().memory().Held().now == 0 &&
           VisibleGpus() == GpusOnNode();
  }
  void ForgetReports() override { ForgetGpuReports(); }
  FaultHandler fault_handler() override { return {ExplainGpuFault, AfterGpuStep}; }
  void BeforeDeath() override { TheGpus().ReportSingleReads(); }
  std::int64_t PeakBytes() override {
    return static_cast<std::int64_t>(TheGpus().memory().Held().peak);
  }
  void BeforeFault(bool kills) override { TheNetwork().Leave(kills); }
  void EndOverdueCalls() override {
    internal::EndOverdueCalls();
    TheGpus().LookAtWaitingLaunches();
  }
  void GiveWay() override { TheGpus().GiveWay(); }
};

}  // namespace

extern "C" [[gnu::constructor(102)]] void RanktestLoadEmulator() {
  if (InstalledEmulator() == nullptr) InstalledEmulator() = new EmulatorOfRank;
}

}  // namespace ranktest::internal
