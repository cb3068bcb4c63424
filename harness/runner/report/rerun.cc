#include "harness/runner/report/rerun.h"

#include <algorithm>
#include <array>

#include "harness/runner/report/printable.h"

namespace ranktest::internal {
namespace {

bool ConcernsTheWholeRun(std::string_view argument) {
  constexpr auto kFlags = std::to_array<std::string_view>(
      {"filter", "repeat", "output", "shuffle", "shard_index", "total_shards",
       "also_run_disabled_tests", "stream_result_to", "fail_fast", "brief", "color"});
  constexpr std::string_view kPrefix = "--gtest_";
  if (!argument.starts_with(kPrefix)) return false;
  argument.remove_prefix(kPrefix.size());
  return std::ranges::find(kFlags, argument.substr(0, argument.find('='))) != kFlags.end();
}

}  // namespace

Rerun::Rerun(const CaseSpec& spec, const Settings& settings, const Surroundings& surroundings) {
  std::vector<std::string> words;
  for (const std::string& argument : surroundings.arguments) {
    if (!IsRanktestFlag(argument) && !ConcernsTheWholeRun(argument)) words.push_back(argument);
  }
  words.push_back("--gtest_filter=" + spec.filter);
  if (Contains(spec.name, "DISABLED_")) words.emplace_back("--gtest_also_run_disabled_tests");
  words.insert(words.end(), settings.given.begin(), settings.given.end());
  if (spec.jitter) words.push_back("--ranktest_jitter=" + std::to_string(spec.jitter_seed));
  if (IsScheduled(spec)) words.push_back("--ranktest_schedule=" + TokenOf(spec.schedule));
  if (spec.at_call > 0) words.push_back("--ranktest_at_call=" + std::to_string(spec.at_call));
  for (std::string& word : words) word = ShellQuote(word);
  words_ = Join(words, " ");
  // Whoever pastes it is not in the folder that ctest chose.
  if (settings.ctest_case) folder_ = ShellQuote(surroundings.start_dir);
}

std::string Rerun::Command(const std::string& flag) const {
  const std::string command = flag.empty() ? words_ : words_ + " " + flag;
  return folder_.empty() ? command : "(cd " + folder_ + " && " + command + ")";
}

}  // namespace ranktest::internal
