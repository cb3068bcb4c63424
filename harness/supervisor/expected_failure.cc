#include "harness/supervisor/expected_failure.h"

#include <regex.h>

#include <algorithm>
#include <array>

namespace ranktest::internal {

namespace {

// Not std::regex, which overflows the stack on a long message.
bool Matches(const std::string& pattern, const std::string& text) {
  regex_t compiled;
  if (const int error = regcomp(&compiled, pattern.c_str(), REG_EXTENDED | REG_NOSUB)) {
    std::array<char, 256> reason{};
    regerror(error, &compiled, reason.data(), reason.size());
    throw UsageError("It is no regular expression: " + std::string(reason.data()) + ".");
  }
  const bool found = regexec(&compiled, text.c_str(), 0, nullptr, 0) == 0;
  regfree(&compiled);
  return found;
}

}  // namespace

void CheckPattern(const std::string& pattern) {
  if (Matches(pattern, ""))
    throw UsageError("It would match any failure. Name the one that is expected.");
}

void ApplyExpectedFailure(const CaseSpec& spec, const Rerun& rerun, CaseReport& report) {
  if (spec.expected_failure.empty() || report.outcome == Outcome::kSkipped) return;
  const std::string expectation =
      "The case was to fail with a message that matches \"" + spec.expected_failure + "\"";
  if (report.outcome == Outcome::kPassed) {
    report.outcome = Outcome::kFailed;
    report.parts = {
        {spec.file, spec.line, expectation + ", and it passed.\n\nRerun: " + rerun.Command()}};
    report.properties["ranktest_cause"] = CauseName(Cause::kAssertion);
    RankSet all;
    for (int rank = 0; rank < spec.world_size; ++rank) all.insert(rank);
    report.properties["ranktest_ranks"] = JoinNumbers(all, ",");
  } else if (std::ranges::any_of(report.faults, [&](const std::string& text) {
               return Matches(spec.expected_failure, text);
             })) {
    report.outcome = Outcome::kPassed;
    report.parts.clear();
    report.properties["ranktest_expected_cause"] = report.properties["ranktest_cause"];
    report.properties.erase("ranktest_cause");
    report.properties.erase("ranktest_ranks");
  } else {
    report.parts.front().message.insert(0, expectation + ". This happened instead.\n");
  }
}

}  // namespace ranktest::internal
