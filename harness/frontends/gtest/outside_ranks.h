// Joins the local case to a run of GoogleTest, whose plain tests and hooks are its parts.
#pragma once

#include <optional>

#include <gtest/gtest.h>

#include "harness/frontends/gtest/catalog.h"
#include "harness/runner/report/failure_text.h"

namespace ranktest::internal {

// As LocalCase::Offer(), with the current test as the place of each part.
void OfferLocalCase(Assignment (*describe)());

// Call its methods from the listener's methods of the same names.
class OutsideRanks {
 public:
  // Makes the process fail at its exit for what was found after the last test.
  OutsideRanks(const Catalog& catalog, const Settings& settings);

  void OnEnvironmentsSetUpEnd();
  void OnTestSuiteStart(const testing::TestSuite& suite);
  void OnTestStart(const testing::TestInfo& test) const;
  void OnTestEnd(const testing::TestInfo& test) const;
  // Also for the end of the Environments.
  void OnTestSuiteEnd() const;

 private:
  void ReplayPart(const std::string& name, bool ends_test) const;
  // A hook may skip because it sees too few GPUs. If one of the `tests` is a case that has more,
  // this takes the skip out of the hook's `result` and returns it: the ranks run the hook too.
  std::optional<Part> TakeSkip(const testing::TestResult& result,
                               const std::vector<const testing::TestInfo*>& tests) const;

  const Catalog& catalog_;
  const Settings& settings_;
  // These hold for plain tests only.
  std::optional<Part> skip_of_run_;
  std::optional<Part> skip_of_suite_;
};

}  // namespace ranktest::internal
