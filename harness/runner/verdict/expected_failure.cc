#include "harness/runner/verdict/expected_failure.h"

#include <algorithm>
#include <iterator>
#include <utility>

namespace ranktest::internal {
namespace {

class Consequences {
 public:
  explicit Consequences(const Verdict& verdict) : verdict_(verdict) {}

  // Whether it may stand beside the expected failure although it does not match.
  bool Tolerates(const Failure& failure) const {
    if (failure.cause == Cause::kAssertion) return true;
    if (failure.cause == Cause::kTimeout) return OnlyWaitForOneThatLeft(failure.ranks);
    const auto* const finding = std::get_if<Finding>(&failure.evidence);
    if (finding == nullptr) return false;
    if (failure.cause == Cause::kDeadlock) return FollowsFromAnother(*finding);
    // A comparison that a rank has not reached, or what is behind an exception of the backend.
    return finding->absence ? AnyLeftItsCourse() : finding->refused;
  }

 private:
  // Whether the rank may have left out calls that its peers count on.
  bool LeftItsCourse(int rank) const {
    const bool finished = verdict_.fates.at(static_cast<std::size_t>(rank)).finished;
    return std::ranges::any_of(verdict_.failures, [&](const Failure& failure) {
      return failure.ranks.contains(rank) &&
             (EndsTheTest(failure) || failure.cause == Cause::kMismatch ||
              (failure.cause == Cause::kAssertion && finished));
    });
  }

  bool AnyLeftItsCourse() const {
    for (int rank = 0; std::cmp_less(rank, verdict_.fates.size()); ++rank) {
      if (LeftItsCourse(rank)) return true;
    }
    return false;
  }

  bool OnlyWaitForOneThatLeft(const RankSet& late) const {
    const auto waits = [this](int rank) {
      return IsWaiting(verdict_.fates.at(static_cast<std::size_t>(rank)));
    };
    return !late.empty() && std::ranges::all_of(late, waits) && AnyLeftItsCourse();
  }

  bool FollowsFromAnother(const Finding& deadlock) const {
    return std::ranges::any_of(deadlock.table, [&](const RankCalls& calls) {
      // Any rank might have set a key.
      return (calls.state.empty() || deadlock.ranks.contains(calls.rank) ||
              !deadlock.keys.empty()) &&
             LeftItsCourse(calls.rank);
    });
  }

  const Verdict& verdict_;
};

}  // namespace

void ApplyExpectedFailure(const std::function<bool(const Failure&)>& matches, Verdict& verdict) {
  if (verdict.outcome == Outcome::kSkipped) return;
  if (verdict.outcome == Outcome::kPassed) {
    verdict.expectation = Expectation::kNoFailure;
    SetFailures({{Cause::kAssertion, {}, Phase::kBody, NoFailure{}}}, verdict);
    return;
  }
  const Consequences consequences(verdict);
  bool matched = false;
  std::vector<Failure> unrelated;
  for (const Failure& failure : verdict.failures) {
    const bool tolerated = consequences.Tolerates(failure);
    if (matched && tolerated) continue;
    if (matches(failure)) {
      matched = true;
    } else if (!tolerated) {
      unrelated.push_back(failure);
    }
  }
  std::ranges::copy_if(verdict.absences, std::back_inserter(unrelated),
                       [&](const Failure& f) { return !consequences.Tolerates(f); });
  if (!matched) {
    verdict.expectation = Expectation::kOtherFailure;
  } else if (unrelated.empty()) {
    verdict.expectation = Expectation::kMet;
    verdict.outcome = Outcome::kPassed;
  } else {
    verdict.expectation = Expectation::kFurtherFailure;
    SetFailures(std::move(unrelated), verdict);
  }
}

std::set<Cause> OwnCauses(const Verdict& verdict) {
  const Consequences consequences(verdict);
  std::set<Cause> causes{verdict.failures.front().cause};
  for (const Failure& failure : verdict.failures) {
    if (!consequences.Tolerates(failure)) causes.insert(failure.cause);
  }
  return causes;
}

}  // namespace ranktest::internal
