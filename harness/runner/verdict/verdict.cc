#include "harness/runner/verdict/verdict.h"

#include <algorithm>
#include <array>
#include <tuple>
#include <utility>

#include "harness/runner/verdict/rank_history.h"

namespace ranktest::internal {
namespace {

using Failures = std::vector<Failure>;

template <typename Predicate>
RankSet RanksWhere(const std::vector<RankFate>& fates, Predicate holds) {
  RankSet ranks;
  for (int rank = 0; const RankFate& fate : fates) {
    if (holds(fate)) ranks.insert(rank);
    ++rank;
  }
  return ranks;
}

const RankFate& FateOf(const Verdict& verdict, int rank) {
  return verdict.fates.at(static_cast<std::size_t>(rank));
}

// An assertion, a crash or an exit: what a rank does wrong without any peer.
bool IsLocal(Cause cause) {
  return cause == Cause::kAssertion || cause == Cause::kCrash || cause == Cause::kExit;
}

bool IsAbsence(const Failure& failure) {
  const auto* finding = std::get_if<Finding>(&failure.evidence);
  return finding != nullptr && finding->absence;
}

bool IsLostMachine(const Failure& failure) {
  const auto* failed = std::get_if<SetupFailed>(&failure.evidence);
  return failed != nullptr && failed->machine_lost;
}

// For a failure that the checks found, the point that each rank had reached.
std::map<int, std::uint64_t> PointsOf(const Failure& failure) {
  if (const auto* misused = std::get_if<Misused>(&failure.evidence)) {
    return {{*failure.ranks.begin(), misused->call.failures_before}};
  }
  if (const auto* access = std::get_if<BadAccess>(&failure.evidence))
    return {{*failure.ranks.begin(), access->failures_before}};
  if (const auto* misused = std::get_if<GpuMisused>(&failure.evidence))
    return {{*failure.ranks.begin(), misused->failures_before}};
  const auto* finding = std::get_if<Finding>(&failure.evidence);
  if (finding == nullptr || finding->absence) return {};
  return finding->failures_before;
}

// Whether `failure` is known to have come before `points`. Arrival order cannot tell, since a
// finding needs the word of several ranks.
bool Precedes(const Failure& failure, const std::map<int, std::uint64_t>& points) {
  const auto* failed = std::get_if<Failed>(&failure.evidence);
  if (failed == nullptr) return false;
  const auto point = points.find(*failure.ranks.begin());
  return point != points.end() && failed->failures_before < point->second;
}

// Connection errors are folded only where something else explains them.
Failures FoldConnectionErrors(const std::vector<RankHistory::Claim>& claims, Verdict& verdict) {
  const RankSet skipped =
      RanksWhere(verdict.fates, [](const auto& f) { return f.skip.has_value(); });
  std::set<RankSet> with_own_failures;
  for (const RankHistory::Claim& claim : claims) {
    if (!claim.after_connection_error) with_own_failures.insert(claim.failure.ranks);
  }
  Failures failures;
  for (const RankHistory::Claim& claim : claims) {
    if (claim.after_connection_error &&
        (!skipped.empty() ||
         with_own_failures.size() > with_own_failures.count(claim.failure.ranks))) {
      verdict.lost_connection.insert(*claim.failure.ranks.begin());
    } else {
      failures.push_back(claim.failure);
    }
  }
  return failures;
}

// A rank that left the test early makes other calls than its peers, in TearDown() for instance.
// Otherwise the mismatch is the cause of all that its ranks did wrong after it.
void ResolveMismatch(Failures& failures, Verdict& verdict) {
  const auto mismatch = std::ranges::find(failures, Cause::kMismatch, &Failure::cause);
  if (mismatch == failures.end()) return;
  const auto points = PointsOf(*mismatch);
  const bool left_early =
      std::ranges::any_of(failures,
                          [&](const Failure& f) {
                            return std::holds_alternative<GpuMisused>(f.evidence) ||
                                   (EndsTheTest(f) && Precedes(f, points));
                          }) ||
      std::ranges::any_of(points,
                          [&](const auto& p) { return FateOf(verdict, p.first).skip.has_value(); });
  if (left_early) failures.erase(mismatch);

  const auto stands = [&](const Failure& failure) {
    return !IsLocal(failure.cause) || !points.contains(*failure.ranks.begin()) ||
           Precedes(failure, points);
  };
  const auto folded = std::ranges::stable_partition(failures, stands);
  verdict.after_mismatch.assign(folded.begin(), folded.end());
  failures.erase(folded.begin(), folded.end());
}

void AddPartialSkip(Failures& failures, const Verdict& verdict) {
  RankSet skipped = RanksWhere(verdict.fates, [](const auto& f) { return f.skip.has_value(); });
  if (std::ranges::all_of(verdict.fates, [](const auto& f) { return f.skip || f.excused; })) return;
  // GoogleTest itself skips a test whose SetUpTestSuite() failed.
  for (const Failure& failure : failures) {
    if (IsLocal(failure.cause) || failure.cause == Cause::kSetup) {
      for (const int rank : failure.ranks) skipped.erase(rank);
    }
  }
  if (skipped.empty()) return;
  failures.push_back({Cause::kSkip, skipped, Phase::kBody,
                      FateOf(verdict, *skipped.begin()).skip.value_or(Skipped{})});
}

// Whatever the survivors then missed follows from it.
void AddUnfiredFaults(Failures& failures, const CaseSpec& spec,
                      const std::set<std::uint64_t>& fired, const Verdict& verdict) {
  for (std::size_t index = 0; index < spec.faults.size(); ++index) {
    const InjectedFault& planned = spec.faults[index];
    const RankFate& fate = FateOf(verdict, planned.rank);
    const auto left_early = [&](const Failure& f) {
      return EndsTheTest(f) && f.ranks.contains(planned.rank);
    };
    if (fired.contains(index) || fate.skip || !(fate.finished || fate.excused) ||
        std::ranges::any_of(failures, left_early))
      continue;
    Finding finding;
    finding.cause = Cause::kMisuse;
    finding.ranks = {planned.rank};
    finding.text = AsWritten(planned) + " never fired: " + NameRanks(finding.ranks) +
                   " made fewer than " + Count(planned.call, "communication call") + ".";
    failures.push_back({finding.cause, finding.ranks, Phase::kBody, finding});
  }
}

// That ranks wait for one that has failed and gone says nothing new.
void FoldAbsences(Failures& failures, Verdict& verdict) {
  const bool one_left = std::ranges::any_of(failures, [](const Failure& failure) {
    return EndsTheTest(failure) || failure.cause == Cause::kSkip ||
           failure.cause == Cause::kMismatch;
  });
  const bool one_failed = std::ranges::any_of(failures, [&](const Failure& failure) {
    return failure.cause == Cause::kAssertion && FateOf(verdict, *failure.ranks.begin()).finished;
  });
  // A failed EXPECT makes no rank leave, so a deadlock beside it may be a bug of its own.
  const auto is_explained = [&](const Failure& failure) {
    return IsAbsence(failure) && (one_left || (one_failed && failure.cause != Cause::kDeadlock));
  };
  std::ranges::copy_if(failures, std::back_inserter(verdict.absences), is_explained);
  std::erase_if(failures, is_explained);
}

void PutCauseFirst(Failures& failures) {
  // Wrong communication leads to wrong values, so it goes before whatever did not precede it.
  std::map<int, std::uint64_t> points;
  for (const Failure& failure : failures) {
    for (const auto& [rank, point] : PointsOf(failure)) {
      auto& earliest = points.try_emplace(rank, point).first->second;
      earliest = std::min(earliest, point);
    }
  }
  const auto tier = [&](const Failure& failure) {
    if (IsLostMachine(failure)) return -1;
    if (Precedes(failure, points)) return 0;
    if (failure.cause == Cause::kMismatch) return 1;
    if (failure.cause == Cause::kMisuse || failure.cause == Cause::kRace) return 2;
    if (failure.cause == Cause::kDivergence && !IsAbsence(failure)) return 3;
    if (failure.cause == Cause::kSkip) return 5;
    if (failure.cause == Cause::kDeadlock) return 6;
    if (failure.cause == Cause::kPortability) return 8;
    return IsAbsence(failure) ? 7 : 4;
  };
  std::ranges::stable_sort(failures, {}, tier);
  // A timeout that came after a skip is what the skip brought.
  const auto timeout = std::ranges::find(failures, Cause::kTimeout, &Failure::cause);
  const auto skip = std::ranges::find(failures, Cause::kSkip, &Failure::cause);
  if (timeout < skip && skip != failures.end()) std::rotate(timeout, timeout + 1, skip + 1);
}

// Of the ranks that are late, those that merely wait for the others are no culprits.
void BlameTimeout(Failures& failures, const Verdict& verdict) {
  const auto timeout = std::ranges::find(failures, Cause::kTimeout, &Failure::cause);
  if (timeout == failures.end()) return;
  if (const RankSet& suspects = std::get<DeadlinePassed>(timeout->evidence).suspects;
      !suspects.empty()) {
    timeout->ranks = suspects;
    return;
  }
  RankSet busy = timeout->ranks;
  std::erase_if(busy, [&](int rank) { return IsWaiting(FateOf(verdict, rank)); });
  if (!busy.empty()) timeout->ranks = busy;
}

bool Alike(const Failure& a, const Failure& b) {
  if (a.cause != b.cause || a.phase != b.phase) return false;
  return std::visit(
      Overloaded{[](const Failed& x, const Failed& y) {
                   return std::tie(x.line, x.fatal, x.file, x.message) ==
                          std::tie(y.line, y.fatal, y.file, y.message);
                 },
                 [](const SetupFailed& x, const SetupFailed& y) { return x.message == y.message; },
                 [](const Death& x, const Death& y) {
                   return std::tie(x.signal, x.status, x.exception, x.how) ==
                          std::tie(y.signal, y.status, y.exception, y.how);
                 },
                 [](const BadAccess& x, const BadAccess& y) {
                   return std::tie(x.kind, x.memory, x.earlier, x.later) ==
                          std::tie(y.kind, y.memory, y.earlier, y.later);
                 },
                 [](const GpuMisused& x, const GpuMisused& y) {
                   return std::tie(x.who, x.site, x.did) == std::tie(y.who, y.site, y.did);
                 },
                 [](const Misused& x, const Misused& y) {
                   return std::tie(x.misuse, x.call.number, x.call.kind, x.call.site, x.by) ==
                          std::tie(y.misuse, y.call.number, y.call.kind, y.call.site, y.by);
                 },
                 [](const auto&, const auto&) { return false; }},
      a.evidence, b.evidence);
}

Failures Merge(Failures failures) {
  Failures merged;
  std::map<std::size_t, std::vector<std::size_t>> by_hash;  // There may be very many assertions.
  for (Failure& failure : failures) {
    const auto* const failed = std::get_if<Failed>(&failure.evidence);
    std::vector<std::size_t>& similar =
        by_hash[failed == nullptr ? 0 : std::hash<std::string>()(failed->message)];
    const auto index =
        std::ranges::find_if(similar, [&](std::size_t i) { return Alike(merged[i], failure); });
    if (index == similar.end()) {
      similar.push_back(merged.size());
      merged.push_back(std::move(failure));
      continue;
    }
    Failure* const same = &merged[*index];
    // The lowest rank's evidence stands for all, since sites are numbered by each rank.
    if (!failure.ranks.empty() && failure.ranks < same->ranks) same->evidence = failure.evidence;
    same->ranks.merge(failure.ranks);
    ++same->occurrences;
  }
  return merged;
}

RankSet Culprits(const Verdict& verdict) {
  const Cause cause = verdict.failures.front().cause;
  RankSet ranks;
  for (const Failure& failure : verdict.failures) {
    if (failure.cause == cause || (IsLocal(cause) && IsLocal(failure.cause))) {
      ranks.insert(failure.ranks.begin(), failure.ranks.end());
    }
  }
  return ranks.empty() ? RanksWhere(verdict.fates, [](const auto&) { return true; }) : ranks;
}

bool IsWarning(const Failure& failure) { return failure.cause == Cause::kWarning; }

bool IsRefusedMismatch(const Failure& failure) {
  const auto* const finding = std::get_if<Finding>(&failure.evidence);
  return finding != nullptr && finding->refused;
}

// For those that explain no other failure, and so take no part in the folding.
Failures SetAside(std::vector<RankHistory::Claim>& claims, bool (*is_chosen)(const Failure&)) {
  Failures chosen;
  std::erase_if(claims, [&](const RankHistory::Claim& claim) {
    if (is_chosen(claim.failure)) chosen.push_back(claim.failure);
    return is_chosen(claim.failure);
  });
  return Merge(std::move(chosen));
}

// A key keeps the lowest rank's value. Where ranks differ, each also gets a key of its own.
std::map<std::string, std::string> MergeProperties(const RankHistory& read) {
  std::map<std::string, std::string> merged;
  for (const auto& [key, by_rank] : read.properties) {
    const std::string& first = merged[key] = by_rank.begin()->second;
    if (std::ranges::all_of(by_rank, [&](const auto& p) { return p.second == first; })) continue;
    for (const auto& [rank, value] : by_rank) merged[key + ".rank" + std::to_string(rank)] = value;
  }
  return merged;
}

}  // namespace

bool EndsTheTest(const Failure& failure) {
  // The call in question was not made.
  if (std::holds_alternative<GpuMisused>(failure.evidence)) return true;
  if (const auto* misused = std::get_if<Misused>(&failure.evidence))
    return misused->misuse == Misuse::kSharedKeys;
  const auto* failed = std::get_if<Failed>(&failure.evidence);
  return failed != nullptr ? failed->fatal
                           : IsLocal(failure.cause) || failure.cause == Cause::kSetup;
}

bool IsWaiting(const RankFate& fate) {
  return fate.stacks && (!fate.stacks->awaited.empty() || fate.stacks->waits_on_store);
}

void SetFailures(std::vector<Failure> failures, Verdict& verdict) {
  verdict.outcome = Outcome::kFailed;
  verdict.failures = std::move(failures);
  verdict.culprits = Culprits(verdict);
}

bool IsConnectionError(std::string_view message) {
  constexpr auto kSources =
      std::to_array<std::string_view>({"gloo", "c10d", "TCPStore", "NCCL error"});
  constexpr auto kSymptoms = std::to_array<std::string_view>(
      {"Connection closed", "Connection reset", "Connection refused",
       "Connection was likely closed", "Broken pipe", "Socket closed", "Socket unexpectedly closed",
       "pair closure"});
  const auto in_message = [&](std::string_view part) { return Contains(message, part); };
  return std::ranges::any_of(kSources, in_message) && std::ranges::any_of(kSymptoms, in_message);
}

Verdict Judge(const CaseSpec& spec, std::span<const Entry> history) {
  RankHistory read = ReadHistory(spec.world_size, history);
  Verdict verdict;
  verdict.properties = MergeProperties(read);
  verdict.fates = std::move(read.fates);

  const Failures warnings = SetAside(read.claims, IsWarning);
  const Failures refused = SetAside(read.claims, IsRefusedMismatch);
  Failures failures = FoldConnectionErrors(read.claims, verdict);
  ResolveMismatch(failures, verdict);
  AddPartialSkip(failures, verdict);
  AddUnfiredFaults(failures, spec, read.fired, verdict);
  FoldAbsences(failures, verdict);
  BlameTimeout(failures, verdict);
  // Folding needs a failure to fold under.
  if (failures.empty()) {
    for (const RankHistory::Claim& claim : read.claims) failures.push_back(claim.failure);
    verdict.lost_connection.clear();
    verdict.after_mismatch.clear();
  }
  PutCauseFirst(failures);
  if (std::ranges::any_of(failures,
                          [](const Failure& f) { return EndsTheTest(f) || IsAbsence(f); }))
    failures.insert(failures.end(), refused.begin(), refused.end());
  verdict.failures = Merge(std::move(failures));
  verdict.after_mismatch = Merge(std::move(verdict.after_mismatch));

  const RankSet unaccounted = RanksWhere(verdict.fates, [](const auto& f) { return !f.clean; });
  if (verdict.failures.empty() && !unaccounted.empty()) {
    verdict.failures.push_back(
        {Cause::kSetup, unaccounted, Phase::kStarting,
         SetupFailed{"the case ended before the rank had finished and exited."}});
  }
  if (spec.warnings != WarningsMode::kOff) {
    Failures& shown = spec.warnings == WarningsMode::kError ? verdict.failures : verdict.warnings;
    shown.insert(shown.end(), warnings.begin(), warnings.end());
  }
  if (verdict.failures.empty()) {
    const bool skipped =
        std::ranges::any_of(verdict.fates, [](const auto& f) { return f.skip.has_value(); });
    verdict.outcome = skipped ? Outcome::kSkipped : Outcome::kPassed;
    return verdict;
  }
  verdict.culprits = Culprits(verdict);
  verdict.left_waiting =
      RanksWhere(verdict.fates, [](const auto& f) { return f.stopped && !f.finished; });
  return verdict;
}

}  // namespace ranktest::internal
