#include "harness/runner/config/pattern.h"

#include <array>

#include "harness/runner/config/settings.h"

namespace ranktest::internal {

Pattern::Pattern(const std::string& expression) {
  if (const int error = regcomp(&compiled_, expression.c_str(), REG_EXTENDED | REG_NOSUB)) {
    std::array<char, 256> reason{};
    regerror(error, &compiled_, reason.data(), reason.size());
    throw UsageError("It is no regular expression: " + std::string(reason.data()) + ".");
  }
}

}  // namespace ranktest::internal
