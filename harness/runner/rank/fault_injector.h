// Carries out a rank's injected faults and its jitter.
#pragma once

#include <atomic>
#include <cstdint>

#include "harness/runner/config/case_spec.h"
#include "harness/runner/protocol/uplink.h"

namespace ranktest::internal {

class CallLog;

class FaultInjector {
 public:
  FaultInjector(const Assignment& assignment, Uplink& uplink, CallLog& calls)
      : assignment_(assignment), uplink_(uplink), calls_(calls) {}

  // Call these with no lock held. The first does not return if the rank is to die or freeze.
  void BeforeCall();
  void AtCompletion(std::uint64_t call) { Jitter(call, Moment::kAtCompletion); }

 private:
  void Jitter(std::uint64_t call, Moment moment);

  const Assignment& assignment_;
  Uplink& uplink_;
  CallLog& calls_;
  std::atomic<std::uint64_t> calls_begun_{0};
  std::atomic<std::int64_t> delayed_us_{0};
};

}  // namespace ranktest::internal
