// What a test asks to have done to its ranks: injected faults, and jitter.
#pragma once

#include <chrono>
#include <cstdint>
#include <string>

namespace ranktest::internal {

enum class FaultKind : std::uint8_t { kKill, kFreeze, kDelay, kLast = kDelay };

struct InjectedFault {
  FaultKind kind = FaultKind::kKill;
  int rank = 0;
  std::uint64_t call = 1;  // 0 for each in turn.
  std::chrono::milliseconds delay{};
};

// Whether the rank makes no call after it.
inline bool IsLethal(const InjectedFault& fault) { return fault.kind != FaultKind::kDelay; }

// "KillRank(1, AtCall(3))".
std::string AsWritten(const InjectedFault& fault);

enum class Moment : std::uint8_t { kBeforeCall, kAtCompletion };

// Depends on its arguments alone, on any machine.
std::chrono::microseconds JitterDelay(std::uint64_t seed, int rank, std::uint64_t call,
                                      Moment moment);

}  // namespace ranktest::internal
