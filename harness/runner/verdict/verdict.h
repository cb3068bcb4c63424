// Decides a case from its history, and orders what went wrong so that the cause comes first.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "harness/runner/config/case_spec.h"
#include "harness/runner/verdict/history.h"

namespace ranktest::internal {

// How one rank ended.
struct RankFate {
  Phase phase = Phase::kStarting;
  bool finished = false;
  bool dead = false;     // It crashed or left of its own accord, before it was done.
  bool stopped = false;  // The harness killed it.
  bool excused = false;  // An injected fault killed or froze it.
  // It finished, was released, and exited with status 0 or was reset; or it is excused, and gone.
  bool clean = false;
  bool suspended = false;
  std::optional<Skipped> skip;
  std::optional<StacksTaken> stacks;
  RawStack last_stack;  // Of its crash or its call to exit().
  std::uint64_t failures_left_out = 0;
};

// Whether it was in a call or a wait on the store when its stacks were taken.
bool IsWaiting(const RankFate& fate);

// Where the test expects one.
struct NoFailure {};

struct Death {
  int signal = 0;
  int status = 0;
  std::string exception;
  std::string how{};  // As in ExitCalled.
};

// One thing that went wrong, on all the ranks where it went wrong alike.
struct Failure {
  Cause cause = Cause::kSetup;
  RankSet ranks;
  Phase phase = Phase::kStarting;
  std::variant<Failed, SetupFailed, Death, Skipped, DeadlinePassed, Interrupted, Misused, Finding,
               NoFailure, BadAccess, GpuMisused>
      evidence;
  std::uint64_t occurrences = 1;  // Over all its ranks.
};

// Whether the rank leaves the course of the test at this failure.
bool EndsTheTest(const Failure& failure);

enum class Outcome : std::uint8_t { kPassed, kSkipped, kFailed };

// What came of an ExpectFailure().
enum class Expectation : std::uint8_t { kNone, kMet, kNoFailure, kOtherFailure, kFurtherFailure };

struct Verdict {
  Outcome outcome = Outcome::kFailed;
  Expectation expectation = Expectation::kNone;
  std::vector<Failure>
      failures;  // The cause first. Empty unless the case failed, or was expected to.
  RankSet culprits;
  std::vector<Failure> warnings;  // Those that are shown, and do not fail the case.
  // What followed from the failures, and is folded away.
  RankSet lost_connection;
  std::vector<Failure> after_mismatch;
  std::vector<Failure> absences;
  RankSet left_waiting;

  std::vector<RankFate> fates;
  std::map<std::string, std::string> properties;
};

// Passes only if every injected fault fired, and every rank that none ended ran the test, said that
// it finished, and was released cleanly.
Verdict Judge(const CaseSpec& spec, std::span<const Entry> history);

// Fails the case with these, of which the first is the cause.
void SetFailures(std::vector<Failure> failures, Verdict& verdict);

// Whether `message` is Gloo's or a store's way of saying that the other end has gone.
bool IsConnectionError(std::string_view message);

}  // namespace ranktest::internal
