#include "harness/frontends/gtest/session.h"

#include <algorithm>
#include <functional>

#include "harness/frontends/gtest/front_end.h"
#include "harness/frontends/gtest/proxy_test.h"
#include "harness/frontends/gtest/shelf.h"

namespace ranktest::internal {
namespace {

std::vector<const testing::TestInfo*> TestsToRun() {
  std::vector<const testing::TestInfo*> tests = SelectedTests();
  std::erase_if(tests, [](const auto* test) { return !test->should_run(); });
  return tests;
}

std::vector<CaseSpec> CasesToRun(const Catalog& catalog) {
  std::vector<CaseSpec> cases;
  for (const testing::TestInfo* test : TestsToRun()) {
    if (catalog.Find(*test) != nullptr) cases.push_back(catalog.SpecOf(*test));
  }
  return cases;
}

// Under ctest, and in a shard, this process has only a part of the job.
bool MustUseGpus(const Settings& settings) {
  const char* const shards = std::getenv("GTEST_TOTAL_SHARDS");
  return settings.require_gpus && !settings.ctest_case &&
         (shards == nullptr || Trim(shards) == "1");
}

constexpr const char* kNothingOnGpus =
    "no case has run on a GPU. That is a failure under --ranktest_require_gpus.";

}  // namespace

bool Session::IsNeeded(const Settings& settings, const Catalog& catalog) {
  const auto is_case = [&](const auto* test) { return catalog.Find(*test) != nullptr; };
  if (settings.cluster || std::ranges::any_of(TestsToRun(), is_case)) return true;
  if (MustUseGpus(settings)) throw UsageError(kNothingOnGpus);
  return false;
}

Session::Session(Settings& settings, const Catalog& catalog, const Surroundings& surroundings)
    : settings_(settings),
      catalog_(catalog),
      run_(settings, surroundings, GoogleTestFrontEnd(), [&] { return CasesToRun(catalog); }) {}

Descriptor Session::StartForkServer() {
  constexpr int kManyCases = 4;
  return run_.StartForkServer([this] {
    const bool forks_often = testing::UnitTest::GetInstance()->test_to_run_count() >= kManyCases ||
                             GTEST_FLAG_GET(repeat) != 1 ||
                             std::ranges::any_of(CasesToRun(catalog_), [](const CaseSpec& spec) {
                               return MostRuns(spec) >= kManyCases;
                             });
    ShelveTests();
    return forks_often;
  });
}

std::optional<int> Session::JoinCluster() {
  if (!settings_.cluster) return std::nullopt;
  std::vector<std::string> names;
  for (const testing::TestInfo* test : TestsToRun()) names.push_back(FullName(*test));
  return run_.JoinCluster(std::move(names));
}

void Session::BeginTest(const testing::TestInfo& test) {
  if (const std::string reason = run_.ReasonToHalt(); !reason.empty())
    Replay(Outcome::kSkipped, {test.file(), test.line(), "Not run: " + reason});
}

void Session::RunCase(const testing::TestInfo& test) {
  const CaseSpec spec = catalog_.SpecOf(test);
  const CaseReport report = run_.RunCase(
      spec, run_.WhySkipped(spec).empty() ? case_queue_.From(spec.name) : CasesAhead());
  if (report.outcome == Outcome::kFailed &&
      (GTEST_FLAG_GET(fail_fast) || GTEST_FLAG_GET(throw_on_failure)))
    run_.DropCasesAhead();
  Replay(spec.name, report, settings_.github_workspace);
  run_.PassSignalOn(spec.name);
}

void Session::EndRanks() {
  run_.DropCasesAhead();
  for (const Part& part : run_.EndKeptRanks()) Replay(Outcome::kFailed, part);
  const std::string reason = run_.ReasonToHalt();
  if (!reason.empty() && testing::UnitTest::GetInstance()->Passed())
    Replay(Outcome::kFailed, {"ranktest", -1, "Not all tests were run: " + reason});
  if (MustUseGpus(settings_) && !run_.has_tried_gpus() &&
      testing::UnitTest::GetInstance()->Passed())
    Replay(Outcome::kFailed, {"ranktest", -1, std::string("In this run, ") + kNothingOnGpus});
}

void Session::EndIteration(const testing::UnitTest& unit) {
  run_.DropCasesAhead();
  failed_ = failed_ || unit.Failed();
}

}  // namespace ranktest::internal
