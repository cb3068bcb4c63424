// Puts together what people and machines are told about one case.
#pragma once

#include <chrono>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "harness/runner/report/failure_text.h"
#include "harness/runner/report/rerun.h"
#include "harness/runner/verdict/verdict.h"

namespace ranktest::internal {

struct CaseReport {
  Outcome outcome = Outcome::kFailed;
  std::vector<Part> parts;  // The failures, the cause first; or the reason for a skip.
  Expectation expectation = Expectation::kNone;
  std::set<std::uint64_t> fired;  // Entries of CaseSpec::faults.
  int file_points = 0;            // As CaseRecord's.
  // If it failed:
  Cause cause = Cause::kSetup;
  std::set<Cause> causes;  // Of each run: the first, and those that cannot be its mere results.
  RankSet culprits;
  bool flaky = false;  // It passed, on a retry.
  std::map<std::string, std::string> properties;
  std::chrono::milliseconds duration{};
  std::string notes;  // For the console, whatever the outcome.
};

// As GoogleTest would print these failures.
std::string AsPrinted(const std::vector<Part>& parts);

// The stacks that the report of this case, or its trace, may show.
std::set<RawStack> StacksToName(const CaseRecord& record, const Verdict& verdict);

std::set<RawStack> StacksOfSites(const CaseRecord& record);

// For a case that is still running, and has a suspected cycle.
std::string ReportSuspicion(const CaseRecord& record, const SymbolTable& symbols);

// All text in the result is printable. Without `rerun` it suggests no command.
CaseReport ReportCase(const CaseRecord& record, const Verdict& verdict, const SymbolTable& symbols,
                      const std::optional<Rerun>& rerun);

}  // namespace ranktest::internal
