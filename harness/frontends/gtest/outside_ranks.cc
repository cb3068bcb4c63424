#include "harness/frontends/gtest/outside_ranks.h"

#include <cstdlib>
#include <iostream>

#include "harness/frontends/gtest/private_members.h"
#include "harness/frontends/gtest/proxy_test.h"
#include "harness/runner/supervisor/local_case.h"
#include "harness/runner/supervisor/run.h"
#include "harness/support/base/text.h"

namespace ranktest::internal {
namespace {

int GpusOnNode(const CaseSpec& spec) { return spec.world_size / spec.nodes * spec.gpus_per_rank; }

void FailForLateFindings(int status, void* /*argument*/) {
  LocalCase* const local = LocalCase::Find();
  const std::optional<CaseReport> report = local != nullptr ? local->EndPart(false) : std::nullopt;
  if (!report) return;
  std::cout << report->notes << AsPrinted(report->parts);
  if (report->outcome == Outcome::kFailed) EndProgram(status == 0 ? EXIT_FAILURE : status);
}

const testing::TestInfo* CurrentTest() {
  return testing::UnitTest::GetInstance()->current_test_info();
}

void PlaceAtCurrentTest(CaseRecord& part) {
  if (CurrentTest() == nullptr) return;
  part.spec.file = CurrentTest()->file();
  part.spec.line = CurrentTest()->line();
}

std::string AtCurrentTest() {
  if (CurrentTest() == nullptr) return "";
  return ", at " + FullName(*CurrentTest()) +
         ". As a DIST_TEST with WorldSizes(1), it would fail alone";
}

}  // namespace

void OfferLocalCase(Assignment (*describe)()) {
  LocalCase::Offer({describe, PlaceAtCurrentTest, AtCurrentTest});
}

OutsideRanks::OutsideRanks(const Catalog& catalog, const Settings& settings)
    : catalog_(catalog), settings_(settings) {
  // It runs before GoogleTest's own objects are destroyed, which this makes.
  testing::UnitTest::GetInstance();
  on_exit(FailForLateFindings, nullptr);
}

void OutsideRanks::OnEnvironmentsSetUpEnd() {
  ReplayPart("", false);
  if (LocalCase::Find() == nullptr) return;
  if (auto skip = TakeSkip(testing::UnitTest::GetInstance()->ad_hoc_test_result(), AllTests()))
    skip_of_run_ = std::move(skip);
}

void OutsideRanks::OnTestSuiteStart(const testing::TestSuite& suite) {
  skip_of_suite_.reset();
  // GoogleTest has no event between SetUpTestSuite() and its look at the result.
  AfterSetUpOf(const_cast<testing::TestSuite&>(suite), [this, &suite] {
    skip_of_suite_ = TakeSkip(suite.ad_hoc_test_result(), TestsOf(suite));
  });
}

void OutsideRanks::OnTestStart(const testing::TestInfo& test) const {
  const std::optional<Part>& skip = skip_of_run_ ? skip_of_run_ : skip_of_suite_;
  if (skip && catalog_.Find(test) == nullptr) Replay(Outcome::kSkipped, *skip);
}

void OutsideRanks::OnTestEnd(const testing::TestInfo& test) const {
  // One that has left its course leaves its calls behind as a matter of course.
  const testing::TestResult& result = *test.result();
  ReplayPart(FullName(test),
             catalog_.Find(test) == nullptr && !result.HasFatalFailure() && !result.Skipped());
}

void OutsideRanks::OnTestSuiteEnd() const { ReplayPart("", false); }

void OutsideRanks::ReplayPart(const std::string& name, bool ends_test) const {
  LocalCase* const local = LocalCase::Find();
  if (const auto report = local != nullptr ? local->EndPart(ends_test) : std::nullopt)
    Replay(name, *report, settings_.github_workspace);
}

std::optional<Part> OutsideRanks::TakeSkip(
    const testing::TestResult& result, const std::vector<const testing::TestInfo*>& tests) const {
  const LocalCase* const local = LocalCase::Find();
  const auto has_more_gpus = [&](const testing::TestInfo* test) {
    const Case* const which = test->should_run() ? catalog_.Find(*test) : nullptr;
    return which != nullptr && GpusOnNode(which->spec) > local->gpus();
  };
  if (local == nullptr || !result.Skipped() || std::ranges::none_of(tests, has_more_gpus))
    return std::nullopt;
  const testing::TestPartResult& part = result.GetTestPartResult(result.total_part_count() - 1);
  Part skip{part.file_name() != nullptr ? part.file_name() : "", part.line_number(),
            part.message()};
  ClearParts(const_cast<testing::TestResult&>(result));
  std::cout << "ranktest: that was decided with "
            << Count(static_cast<std::uint64_t>(local->gpus()), "GPU")
            << ", and some cases have more. So their ranks decide for themselves.\n";
  return skip;
}

}  // namespace ranktest::internal
