#include "harness/verdict/verdict.h"

#include <algorithm>
#include <array>
#include <tuple>
#include <utility>

#include "harness/verdict/testimony.h"

namespace ranktest::internal {
namespace {

using Faults = std::vector<Fault>;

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

bool IsAbsence(const Fault& fault) {
  const auto* finding = std::get_if<Finding>(&fault.evidence);
  return finding != nullptr && finding->absence;
}

bool IsLostMachine(const Fault& fault) {
  const auto* failed = std::get_if<SetupFailed>(&fault.evidence);
  return failed != nullptr && failed->machine_lost;
}

// Whether the rank leaves the course of the test at this fault.
bool EndsTheTest(const Fault& fault) {
  const auto* failed = std::get_if<Failed>(&fault.evidence);
  return failed != nullptr ? failed->fatal : IsLocal(fault.cause) || fault.cause == Cause::kSetup;
}

// For a fault that the checks found, the point that each rank had reached.
std::map<int, std::uint64_t> PointsOf(const Fault& fault) {
  if (const auto* misused = std::get_if<Misused>(&fault.evidence)) {
    return {{*fault.ranks.begin(), misused->call.failures_before}};
  }
  const auto* finding = std::get_if<Finding>(&fault.evidence);
  if (finding == nullptr || finding->absence) return {};
  return finding->failures_before;
}

// Whether `fault` is known to have come before `points`. Arrival order cannot tell, since a
// finding needs the word of several ranks.
bool Precedes(const Fault& fault, const std::map<int, std::uint64_t>& points) {
  const auto* failed = std::get_if<Failed>(&fault.evidence);
  if (failed == nullptr) return false;
  const auto point = points.find(*fault.ranks.begin());
  return point != points.end() && failed->failures_before < point->second;
}

// Connection errors are folded only where something else explains them.
Faults FoldConnectionErrors(const std::vector<Testimony::Claim>& claims, Verdict& verdict) {
  const RankSet skipped =
      RanksWhere(verdict.fates, [](const auto& f) { return f.skip.has_value(); });
  std::set<RankSet> with_own_faults;
  for (const Testimony::Claim& claim : claims) {
    if (!claim.after_connection_error) with_own_faults.insert(claim.fault.ranks);
  }
  Faults faults;
  for (const Testimony::Claim& claim : claims) {
    if (claim.after_connection_error &&
        (!skipped.empty() || with_own_faults.size() > with_own_faults.count(claim.fault.ranks))) {
      verdict.lost_connection.insert(*claim.fault.ranks.begin());
    } else {
      faults.push_back(claim.fault);
    }
  }
  return faults;
}

// A rank that left the test early makes other calls than its peers, in TearDown() for instance.
// Otherwise the mismatch is the cause of all that its ranks did wrong after it.
void ResolveMismatch(Faults& faults, Verdict& verdict) {
  const auto mismatch = std::ranges::find(faults, Cause::kMismatch, &Fault::cause);
  if (mismatch == faults.end()) return;
  const auto points = PointsOf(*mismatch);
  const bool left_early =
      std::ranges::any_of(faults,
                          [&](const Fault& f) { return EndsTheTest(f) && Precedes(f, points); }) ||
      std::ranges::any_of(points,
                          [&](const auto& p) { return FateOf(verdict, p.first).skip.has_value(); });
  if (left_early) faults.erase(mismatch);

  const auto stands = [&](const Fault& fault) {
    return !IsLocal(fault.cause) || !points.contains(*fault.ranks.begin()) ||
           Precedes(fault, points);
  };
  const auto folded = std::ranges::stable_partition(faults, stands);
  verdict.after_mismatch.assign(folded.begin(), folded.end());
  faults.erase(folded.begin(), folded.end());
}

void AddPartialSkip(Faults& faults, const Verdict& verdict) {
  RankSet skipped = RanksWhere(verdict.fates, [](const auto& f) { return f.skip.has_value(); });
  if (std::ranges::all_of(verdict.fates, [](const auto& f) { return f.skip || f.excused; })) return;
  // GoogleTest itself skips a test whose SetUpTestSuite() failed.
  for (const Fault& fault : faults) {
    if (IsLocal(fault.cause) || fault.cause == Cause::kSetup) {
      for (const int rank : fault.ranks) skipped.erase(rank);
    }
  }
  if (skipped.empty()) return;
  faults.push_back({Cause::kSkip, skipped, Phase::kBody,
                    FateOf(verdict, *skipped.begin()).skip.value_or(Skipped{})});
}

// Whatever the survivors then missed follows from it.
void AddUnfiredFaults(Faults& faults, const CaseSpec& spec, const std::set<std::uint64_t>& fired,
                      const Verdict& verdict) {
  for (std::size_t index = 0; index < spec.faults.size(); ++index) {
    const PlannedFault& planned = spec.faults[index];
    const RankFate& fate = FateOf(verdict, planned.rank);
    const auto left_early = [&](const Fault& f) {
      return EndsTheTest(f) && f.ranks.contains(planned.rank);
    };
    if (fired.contains(index) || fate.skip || !(fate.finished || fate.excused) ||
        std::ranges::any_of(faults, left_early))
      continue;
    Finding finding;
    finding.cause = Cause::kMisuse;
    finding.ranks = {planned.rank};
    finding.text = AsWritten(planned) + " never fired: " + NameRanks(finding.ranks) +
                   " made fewer than " + Count(planned.call, "communication call") + ".";
    faults.push_back({finding.cause, finding.ranks, Phase::kBody, finding});
  }
}

// That ranks wait for one that has failed and gone says nothing new.
void FoldAbsences(Faults& faults, Verdict& verdict) {
  const bool explained = std::ranges::any_of(faults, [&](const Fault& fault) {
    return EndsTheTest(fault) || fault.cause == Cause::kSkip || fault.cause == Cause::kMismatch ||
           (fault.cause == Cause::kAssertion && FateOf(verdict, *fault.ranks.begin()).finished);
  });
  if (!explained) return;
  std::ranges::copy_if(faults, std::back_inserter(verdict.absences), IsAbsence);
  std::erase_if(faults, IsAbsence);
}

void PutCauseFirst(Faults& faults) {
  // Wrong communication leads to wrong values, so it goes before whatever did not precede it.
  std::map<int, std::uint64_t> points;
  for (const Fault& fault : faults) {
    for (const auto& [rank, point] : PointsOf(fault)) {
      auto& earliest = points.try_emplace(rank, point).first->second;
      earliest = std::min(earliest, point);
    }
  }
  const auto tier = [&](const Fault& fault) {
    if (IsLostMachine(fault)) return -1;
    if (Precedes(fault, points)) return 0;
    if (fault.cause == Cause::kMismatch) return 1;
    if (fault.cause == Cause::kMisuse) return 2;
    if (fault.cause == Cause::kDivergence && !IsAbsence(fault)) return 3;
    if (fault.cause == Cause::kSkip) return 5;
    if (fault.cause == Cause::kDeadlock) return 6;
    if (fault.cause == Cause::kPortability) return 8;
    return IsAbsence(fault) ? 7 : 4;
  };
  std::ranges::stable_sort(faults, {}, tier);
  // A timeout that came after a skip is what the skip brought.
  const auto timeout = std::ranges::find(faults, Cause::kTimeout, &Fault::cause);
  const auto skip = std::ranges::find(faults, Cause::kSkip, &Fault::cause);
  if (timeout < skip && skip != faults.end()) std::rotate(timeout, timeout + 1, skip + 1);
}

// Of the ranks that are late, those that merely wait for the others are not at fault.
void BlameTimeout(Faults& faults, const Verdict& verdict) {
  const auto timeout = std::ranges::find(faults, Cause::kTimeout, &Fault::cause);
  if (timeout == faults.end()) return;
  RankSet busy = timeout->ranks;
  std::erase_if(busy, [&](int rank) { return IsWaiting(FateOf(verdict, rank)); });
  if (!busy.empty()) timeout->ranks = busy;
}

bool Alike(const Fault& a, const Fault& b) {
  if (a.cause != b.cause || a.phase != b.phase) return false;
  return std::visit(
      Overloaded{[](const Failed& x, const Failed& y) {
                   return std::tie(x.line, x.fatal, x.file, x.message) ==
                          std::tie(y.line, y.fatal, y.file, y.message);
                 },
                 [](const SetupFailed& x, const SetupFailed& y) { return x.message == y.message; },
                 [](const Death& x, const Death& y) {
                   return std::tie(x.signal, x.status, x.exception) ==
                          std::tie(y.signal, y.status, y.exception);
                 },
                 [](const Misused& x, const Misused& y) {
                   return std::tie(x.misuse, x.call.number, x.call.kind, x.call.site, x.writer) ==
                          std::tie(y.misuse, y.call.number, y.call.kind, y.call.site, y.writer);
                 },
                 [](const auto&, const auto&) { return false; }},
      a.evidence, b.evidence);
}

Faults Merge(Faults faults) {
  Faults merged;
  std::map<std::size_t, std::vector<std::size_t>> by_hash;  // There may be very many assertions.
  for (Fault& fault : faults) {
    const auto* const failed = std::get_if<Failed>(&fault.evidence);
    std::vector<std::size_t>& similar =
        by_hash[failed == nullptr ? 0 : std::hash<std::string>()(failed->message)];
    const auto index =
        std::ranges::find_if(similar, [&](std::size_t i) { return Alike(merged[i], fault); });
    if (index == similar.end()) {
      similar.push_back(merged.size());
      merged.push_back(std::move(fault));
      continue;
    }
    Fault* const same = &merged[*index];
    // The lowest rank's evidence stands for all, since sites are numbered by each rank.
    if (!fault.ranks.empty() && fault.ranks < same->ranks) same->evidence = fault.evidence;
    same->ranks.merge(fault.ranks);
    ++same->occurrences;
  }
  return merged;
}

RankSet RanksAtFault(const Verdict& verdict) {
  const Cause cause = verdict.faults.front().cause;
  RankSet ranks;
  for (const Fault& fault : verdict.faults) {
    if (fault.cause == cause || (IsLocal(cause) && IsLocal(fault.cause))) {
      ranks.insert(fault.ranks.begin(), fault.ranks.end());
    }
  }
  return ranks.empty() ? RanksWhere(verdict.fates, [](const auto&) { return true; }) : ranks;
}

// A key keeps the lowest rank's value. Where ranks differ, each also gets a key of its own.
std::map<std::string, std::string> MergeProperties(const Testimony& testimony) {
  std::map<std::string, std::string> merged;
  for (const auto& [key, by_rank] : testimony.properties) {
    const std::string& first = merged[key] = by_rank.begin()->second;
    if (std::ranges::all_of(by_rank, [&](const auto& p) { return p.second == first; })) continue;
    for (const auto& [rank, value] : by_rank) merged[key + ".rank" + std::to_string(rank)] = value;
  }
  return merged;
}

}  // namespace

bool IsWaiting(const RankFate& fate) {
  return fate.stacks && (!fate.stacks->awaited.empty() || fate.stacks->waits_on_store);
}

void SetFaults(std::vector<Fault> faults, Verdict& verdict) {
  verdict.outcome = Outcome::kFailed;
  verdict.faults = std::move(faults);
  verdict.ranks_at_fault = RanksAtFault(verdict);
}

bool IsConnectionError(std::string_view message) {
  constexpr auto kSources = std::to_array<std::string_view>({"gloo", "c10d", "TCPStore"});
  constexpr auto kSymptoms = std::to_array<std::string_view>(
      {"Connection closed", "Connection reset", "Connection refused",
       "Connection was likely closed", "Broken pipe", "Socket closed", "Socket unexpectedly closed",
       "pair closure"});
  const auto in_message = [&](std::string_view part) { return Contains(message, part); };
  return std::ranges::any_of(kSources, in_message) && std::ranges::any_of(kSymptoms, in_message);
}

Verdict Judge(const CaseSpec& spec, std::span<const Entry> history) {
  Testimony testimony = Hear(spec.world_size, history);
  Verdict verdict;
  verdict.properties = MergeProperties(testimony);
  verdict.fates = std::move(testimony.fates);

  Faults faults = FoldConnectionErrors(testimony.claims, verdict);
  ResolveMismatch(faults, verdict);
  AddPartialSkip(faults, verdict);
  AddUnfiredFaults(faults, spec, testimony.fired, verdict);
  FoldAbsences(faults, verdict);
  BlameTimeout(faults, verdict);
  // Folding needs a fault to fold under.
  if (faults.empty()) {
    for (const Testimony::Claim& claim : testimony.claims) faults.push_back(claim.fault);
    verdict.lost_connection.clear();
    verdict.after_mismatch.clear();
  }
  PutCauseFirst(faults);
  verdict.faults = Merge(std::move(faults));
  verdict.after_mismatch = Merge(std::move(verdict.after_mismatch));

  const RankSet unaccounted = RanksWhere(verdict.fates, [](const auto& f) { return !f.clean; });
  if (verdict.faults.empty() && !unaccounted.empty()) {
    verdict.faults.push_back(
        {Cause::kSetup, unaccounted, Phase::kStarting,
         SetupFailed{"the case ended before the rank had finished and exited."}});
  }
  if (verdict.faults.empty()) {
    const bool skipped =
        std::ranges::any_of(verdict.fates, [](const auto& f) { return f.skip.has_value(); });
    verdict.outcome = skipped ? Outcome::kSkipped : Outcome::kPassed;
    return verdict;
  }
  verdict.ranks_at_fault = RanksAtFault(verdict);
  verdict.left_waiting =
      RanksWhere(verdict.fates, [](const auto& f) { return f.stopped && !f.finished; });
  return verdict;
}

}  // namespace ranktest::internal
