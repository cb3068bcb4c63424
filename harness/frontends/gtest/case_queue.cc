#include "harness/frontends/gtest/case_queue.h"

#include <utility>

namespace ranktest::internal {

namespace {

// Bounds the memory for reports that wait for their turn.
constexpr std::size_t kMostAhead = 256;

}  // namespace

bool CaseQueue::Enter(const testing::TestSuite& suite, std::size_t begin) {
  bool only_cases = true;
  bool after_case = false;
  for (std::size_t at = begin; const testing::TestInfo* test : TestsOf(suite)) {
    if (!test->should_run()) continue;
    const Case* const which = catalog_.Find(*test);
    only_cases = only_cases && which != nullptr && !which->has_suite_hooks;
    after_case = after_case && which != nullptr;
    if (which == nullptr || !will_run_(which->spec)) continue;
    if (at == cases_.size()) {
      cases_.emplace_back();
      joins_previous_.push_back(false);
    }
    cases_[at] = catalog_.SpecOf(*test);
    if (at > begin) joins_previous_[at] = after_case;
    after_case = true;
    ++at;
  }
  return only_cases;
}

void CaseQueue::BeginIteration() {
  cases_.clear();
  joins_previous_.clear();
  const testing::UnitTest& unit = *testing::UnitTest::GetInstance();
  bool undisturbed = false;
  for (int i = 0; i < unit.total_test_suite_count(); ++i) {
    const std::size_t begin = begins_[unit.GetTestSuite(i)] = cases_.size();
    const bool only_cases = Enter(*unit.GetTestSuite(i), begin);
    undisturbed = undisturbed && only_cases;
    if (begin == cases_.size()) continue;
    joins_previous_[begin] = std::exchange(undisturbed, only_cases);
  }
}

void CaseQueue::BeginSuite(const testing::TestSuite& suite) {
  next_ = begins_.at(&suite);
  Enter(suite, next_);
}

CasesAhead CaseQueue::From(const std::string& name) {
  while (next_ < cases_.size() && cases_[next_].name != name) ++next_;
  if (next_ == cases_.size()) return {};
  CasesAhead later_cases{std::span(cases_).subspan(next_ + 1), 0, next_};
  while (later_cases.adjacent < std::min(later_cases.cases.size(), kMostAhead) &&
         joins_previous_[next_ + 1 + later_cases.adjacent])
    ++later_cases.adjacent;
  return later_cases;
}

}  // namespace ranktest::internal
