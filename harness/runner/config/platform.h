// What a case runs on. These are three separate choices, and ChoosePlatform() makes all of them.
#pragma once

#include <cstdint>
#include <string>

#include "harness/runner/config/case_spec.h"

namespace ranktest::internal {

// Where the test's tensors live. A GPU is CUDA's.
enum class DeviceKind : std::uint8_t { kCpu, kEmulatedGpu, kGpu, kLast = kGpu };
// What carries the bytes of a group.
enum class Transport : std::uint8_t {
  kGloo,
  kNccl,
  kOwnGloo,  // Beside GPUs. It is not there to stand in for NCCL.
  kNone,     // The supervisor serves all its calls.
  kLast = kNone
};
// Whose behaviour calls have, and whose restrictions they are held to.
enum class Rules : std::uint8_t { kGloo, kNccl, kLast = kNccl };

struct Platform {
  DeviceKind device = DeviceKind::kCpu;
  Transport transport = Transport::kGloo;  // A backend that the test has made may have the other.
  Rules rules = Rules::kNccl;

  bool operator==(const Platform&) const = default;
};

struct PlatformChoice {
  Platform platform;
  std::string obstacle;  // Empty if the case can run.
  bool fails = false;    // Whether the obstacle fails the case or skips it.
};

// Settles `settings.backend` by what the program is linked with. Throws UsageError.
void SettleBackend(Settings& settings, bool has_nccl, bool has_emulated_gpu);

// Whether the choice depends on the GPUs, which only a rank may count.
bool MayUseGpus(const CaseSpec& spec);
// These do not depend on the GPUs.
Rules RulesFor(const CaseSpec& spec);

// For a machine that has `ranks` of the case's ranks. `shortage` is as in GpuAllotment, and counts
// only if the case may use GPUs.
PlatformChoice ChoosePlatform(const CaseSpec& spec, int ranks, const std::string& shortage = "");

inline bool GlooImitatesNccl(Rules rules, Transport transport) {
  return rules == Rules::kNccl && transport == Transport::kGloo;
}

// The value of the ranktest_backend property.
std::string BackendName(const Platform& platform);

}  // namespace ranktest::internal
