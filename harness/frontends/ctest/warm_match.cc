#include "harness/frontends/ctest/warm_match.h"

#include <algorithm>
#include <array>

#include "harness/support/base/text.h"

namespace ranktest::internal {
namespace {

Variables FixedVariables(std::vector<std::string> environment) {
  std::erase_if(environment, MayDifferFromWarmProcess);
  return ByName(environment);
}

// A shared GoogleTest has read its variables as it loaded, so a copy gets them as flags.
std::vector<std::string> GoogleTestFlags(const std::vector<std::string>& environment) {
  constexpr auto kSwitches = std::to_array<std::string_view>(
      {"also_run_disabled_tests", "break_on_failure", "brief", "catch_exceptions",
       "death_test_use_fork", "fail_fast", "fail_if_no_test_linked", "fail_if_no_test_selected",
       "print_time", "print_utf8", "recreate_environments_when_repeating", "shuffle",
       "throw_on_failure"});
  constexpr auto kValues = std::to_array<std::string_view>(
      {"color", "death_test_style", "flagfile", "output", "random_seed", "repeat",
       "stack_trace_depth", "stream_result_to"});
  constexpr std::string_view kPrefix = "GTEST_";
  std::vector<std::string> flags;
  for (const auto& [variable, value] : ByName(environment)) {
    if (!variable.starts_with(kPrefix)) continue;
    const std::string name = Lower(variable.substr(kPrefix.size()));
    const std::string flag = "--gtest_" + name + "=";
    if (std::ranges::count(kSwitches, name) > 0) flags.push_back(flag + (value == "0" ? "0" : "1"));
    if (std::ranges::count(kValues, name) > 0 && !value.empty()) flags.push_back(flag + value);
  }
  return flags;
}

}  // namespace

bool MayDifferFromWarmProcess(const std::string& entry) {
  return entry.starts_with("RANKTEST_") || entry.starts_with("GTEST_") ||
         entry.starts_with("CTEST_");
}

std::optional<std::vector<std::string>> ArgumentsForCopy(const WarmRequest& own,
                                                         const WarmRequest& wanted) {
  if (wanted.arguments.at(0) != own.arguments.at(0) ||
      FixedVariables(wanted.environment) != FixedVariables(own.environment)) {
    return std::nullopt;
  }
  std::vector<std::string> arguments = wanted.arguments;
  const std::vector<std::string> flags = GoogleTestFlags(wanted.environment);
  arguments.insert(arguments.begin() + 1, flags.begin(), flags.end());
  // main()'s argc cannot be changed.
  if (arguments.size() > own.arguments.size()) return std::nullopt;
  arguments.resize(own.arguments.size(), kSpareArgument);
  return arguments;
}

}  // namespace ranktest::internal
