#include "harness/verdict/expected_failure.h"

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
    switch (failure.cause) {
      case Cause::kCrash:
      case Cause::kExit:
      case Cause::kSetup:
        return false;
      case Cause::kTimeout:
        return OnlyWaitForOneThatLeft(failure.ranks);
      case Cause::kDeadlock:
        return FollowsFromAnother(std::get<Finding>(failure.evidence));
      case Cause::kMismatch:
        // The deaths that it brought are folded under it.
        return std::ranges::all_of(verdict_.after_mismatch,
                                   [](const Failure& f) { return f.cause == Cause::kAssertion; });
      default:
        return true;
    }
  }

 private:
  // Whether the rank may have left out calls that its peers count on.
  bool LeftItsCourse(int rank) const {
    const bool finished = verdict_.fates.at(static_cast<std::size_t>(rank)).finished;
    return std::ranges::any_of(verdict_.failures, [&](const Failure& failure) {
      const auto* const failed = std::get_if<Failed>(&failure.evidence);
      return failure.ranks.contains(rank) && failure.cause != Cause::kTimeout &&
             failure.cause != Cause::kDeadlock && (failed == nullptr || failed->fatal || finished);
    });
  }

  bool OnlyWaitForOneThatLeft(const RankSet& late) const {
    bool one_left = false;
    for (int rank = 0; const RankFate& fate : verdict_.fates) {
      if (late.contains(rank) && !IsWaiting(fate)) return false;
      one_left = one_left || LeftItsCourse(rank);
      ++rank;
    }
    return one_left && !late.empty();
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

}  // namespace ranktest::internal
