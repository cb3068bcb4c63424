#include "harness/runner/verdict/finding.h"

#include <array>

namespace ranktest::internal {

std::string_view CauseName(Cause cause) {
  constexpr auto kNames = std::to_array<std::string_view>(
      {"assertion", "crash", "exit", "timeout", "skip", "setup", "mismatch", "deadlock", "misuse",
       "portability", "divergence", "race", "warning"});
  return kNames.at(static_cast<std::size_t>(cause));
}

}  // namespace ranktest::internal
