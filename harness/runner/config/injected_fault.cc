#include "harness/runner/config/injected_fault.h"

#include <array>
#include <random>

#include "harness/support/base/text.h"

namespace ranktest::internal {

std::string AsWritten(const InjectedFault& fault) {
  constexpr std::array kNames{"KillRank(", "FreezeRank(", "DelayRank("};
  return kNames.at(static_cast<std::size_t>(fault.kind)) + std::to_string(fault.rank) +
         (fault.call == 0 ? ", AtEachCall(" : ", AtCall(" + std::to_string(fault.call)) +
         (IsLethal(fault) ? "))" : "), " + FormatDuration(fault.delay) + ")");
}

std::chrono::microseconds JitterDelay(std::uint64_t seed, int rank, std::uint64_t call,
                                      Moment moment) {
  std::seed_seq mixer{seed, seed >> 32, static_cast<std::uint64_t>(rank), call,
                      static_cast<std::uint64_t>(moment)};
  std::array<std::uint32_t, 2> dice{};
  mixer.generate(dice.begin(), dice.end());
  // Half are none, and most of the rest are short, so that a long test stays quick. One in eight is
  // long enough to let a peer do real work.
  constexpr std::array<std::uint32_t, 8> kLongest{1, 1, 1, 1, 200, 1000, 5000, 30000};
  return std::chrono::microseconds(dice[1] % kLongest.at(dice[0] % kLongest.size()));
}

}  // namespace ranktest::internal
