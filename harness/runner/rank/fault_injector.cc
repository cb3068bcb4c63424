#include "harness/runner/rank/fault_injector.h"

#include <csignal>
#include <thread>

#include "harness/runner/calls/call_log.h"
#include "harness/runner/rank/emulator.h"
#include "harness/runner/rank/mpi.h"
#include "harness/support/base/limits.h"
#include "harness/support/os/instrumentation.h"
#include "harness/support/os/process.h"

namespace ranktest::internal {

void FaultInjector::BeforeCall() {
  const std::uint64_t call = ++calls_begun_;
  for (std::uint64_t index = 0; index < assignment_.spec.faults.size(); ++index) {
    const InjectedFault& fault = assignment_.spec.faults[index];
    if (fault.rank != assignment_.rank || fault.call != call || uplink_.InForkedChild()) continue;
    uplink_.Send(FaultDue{index});
    if (!IsLethal(fault)) {
      std::this_thread::sleep_for(fault.delay);
      continue;
    }
    FlushStreams();
    WriteCoverage();
    calls_.AwaitProceed(kFaultMayFire);
    if (Emulator* const emulator = InstalledEmulator())
      emulator->BeforeFault(fault.kind == FaultKind::kKill);
    else if (TheMpiHooks().before_fault != nullptr)
      TheMpiHooks().before_fault(fault.kind == FaultKind::kKill);
    while (true) std::raise(fault.kind == FaultKind::kKill ? SIGKILL : SIGSTOP);
  }
  Jitter(call, Moment::kBeforeCall);
}

void FaultInjector::Jitter(std::uint64_t call, Moment moment) {
  if (!assignment_.spec.jitter) return;
  const auto delay = JitterDelay(assignment_.spec.jitter_seed, assignment_.rank, call, moment);
  const std::chrono::microseconds before(delayed_us_.fetch_add(delay.count()));
  if (before + delay <= kJitterPerRank) std::this_thread::sleep_for(delay);
}

}  // namespace ranktest::internal
