#include "harness/frontends/gtest/front_end.h"

#include <algorithm>
#include <array>

#include "harness/support/base/text.h"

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

void SelectCase(const CaseSpec& spec, std::vector<std::string>& arguments) {
  std::erase_if(arguments, ConcernsTheWholeRun);
  arguments.push_back("--gtest_filter=" + spec.filter);
  if (Contains(spec.name, "DISABLED_")) arguments.emplace_back("--gtest_also_run_disabled_tests");
}

// A rank never returns from main(), so the mocks that main() holds look leaked. gMock names a test
// for all that were first used within one, and the supervisor's own exit judges the others.
//
// gMock tells of mocks only in print. It exits right after its summary, so the status is gMock's
// only if nothing follows that.
bool LeaksOnlyMainsMocks(const std::string& output) {
  const std::string_view text = Trim(output);
  return Contains(text.substr(text.rfind('\n') + 1), "found at program exit") &&
         Contains(text, "ERROR: this mock object should be deleted") &&
         !Contains(text, "ERROR: this mock object (used in test");
}

void ReviewLeakedMocks(CaseRecord& record) {
  for (Entry& entry : record.history) {
    auto* const exited = std::get_if<Exited>(&entry.fact);
    if (exited == nullptr || exited->status != 1) continue;
    const std::string& output = record.output_before_bad_exit[entry.rank];
    if (LeaksOnlyMainsMocks(output)) exited->status = 0;
    for (const std::string& line : Split(output, '\n')) {
      if (Contains(line, "ERROR: this mock object"))
        record.death_hints.try_emplace(entry.rank, line);
    }
  }
}

}  // namespace

FrontEnd& GoogleTestFrontEnd() {
  static auto* const front_end =
      new FrontEnd{SelectCase, "Choose a case with --gtest_filter.", ReviewLeakedMocks, {}};
  return *front_end;
}

}  // namespace ranktest::internal
