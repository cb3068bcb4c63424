// What a test asks to have done to its ranks: declared faults, and jitter.
#pragma once

#include <chrono>
#include <cstdint>
#include <string>

namespace ranktest::internal {

enum class FaultKind : std::uint8_t { kKill, kFreeze, kDelay, kLast = kDelay };

struct PlannedFault {
  FaultKind kind = FaultKind::kKill;
  int rank = 0;
  std::uint64_t call = 1;
  std::chrono::milliseconds delay{};
};

// Whether the rank makes no call after it.
inline bool IsLethal(const PlannedFault& fault) { return fault.kind != FaultKind::kDelay; }

// "KillRank(1, AtCall(3))".
std::string AsWritten(const PlannedFault& fault);

enum class Moment : std::uint8_t { kBeforeCall, kAtCompletion };

// Depends on its arguments alone, on any machine.
std::chrono::microseconds JitterDelay(std::uint64_t seed, int rank, std::uint64_t call,
                                      Moment moment);

}  // namespace ranktest::internal
