#include "harness/frontends/gtest/parameters.h"

#include <algorithm>
#include <functional>
#include <string_view>

#include "harness/frontends/gtest/catalog.h"
#include "harness/support/base/text.h"

namespace ranktest::internal {
namespace {

// Addresses differ between processes without meaning anything.
std::string WithoutAddresses(std::string text) {
  constexpr std::size_t kShortestAddress = sizeof("0x400000") - 1;
  for (std::size_t at = 0; (at = text.find("0x", at)) != std::string::npos; ++at) {
    const std::size_t end =
        std::min(text.find_first_not_of("0123456789abcdef", at + 2), text.size());
    if (end - at >= kShortestAddress) text.erase(at, end - at);
  }
  return text;
}

// The full name without that of the parameter.
std::string PatternOf(const testing::TestInfo& test) {
  const std::string name = FullName(test);
  return name.substr(0, name.rfind('/'));
}

}  // namespace

std::string ParameterDigest(const char* printed) {
  if (printed == nullptr) return "";
  return std::to_string(std::hash<std::string>()(WithoutAddresses(printed)));
}

std::string MovedParameter(const testing::TestInfo& test, const std::string& digest) {
  if (digest.empty() || ParameterDigest(test.value_param()) == digest) return "";
  for (const testing::TestInfo* other : AllTests()) {
    if (PatternOf(*other) != PatternOf(test) || ParameterDigest(other->value_param()) != digest)
      continue;
    return "the parameters of " + PatternOf(test) +
           " come in another order in each process, so some would run twice and others never. " +
           CutMiddle(other->value_param(), 200) + " was that of " + test.name() +
           ", and is now that of " + other->name() +
           ". Sort the parameters, or name the tests after them.";
  }
  return "";
}

}  // namespace ranktest::internal
