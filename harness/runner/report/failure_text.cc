#include "harness/runner/report/failure_text.h"

#include <algorithm>
#include <array>
#include <csignal>
#include <map>
#include <ranges>

#include "harness/runner/report/alike_ranks.h"
#include "harness/runner/report/call_table.h"
#include "harness/runner/report/misuse_text.h"
#include "harness/runner/report/race_text.h"
#include "harness/runner/report/stack_list.h"
#include "harness/runner/report/ways.h"
#include "harness/support/base/limits.h"

namespace ranktest::internal {
namespace {

std::string AdviceOn(std::string_view error) {
  struct Remedy {
    std::string_view symptom;
    std::string_view advice;
  };
  constexpr std::string_view kMoreRoom =
      "Free some space, or set TMPDIR (or log_dir) to a folder that has room.";
  constexpr std::string_view kWritable =
      "Set TMPDIR to a folder that exists and that you can write to.";
  constexpr auto kRemedies = std::to_array<Remedy>({
      {"Too many open files", "Raise the limit on descriptors (ulimit -n), or use fewer ranks."},
      {"Resource temporarily unavailable",
       "Raise the limit on processes and threads (ulimit -u, or the cgroup's pids.max) or on "
       "memory (ulimit -v), or use fewer ranks."},
      {"Cannot allocate memory", "Free memory or raise its limit (ulimit -v), or use fewer ranks."},
      {"No space left on device", kMoreRoom},
      {"Disk quota exceeded", kMoreRoom},
      {"Read-only file system", kWritable},
      {"a folder in TMPDIR", kWritable},
      {"Cannot assign requested address",
       "ranktest needs the loopback interface (ip link set lo up)."},
  });
  for (const Remedy& remedy : kRemedies) {
    if (Contains(error, remedy.symptom)) return "\n" + std::string(remedy.advice);
  }
  return "";
}

constexpr const char* kUnseenExit =
    "\nranktest has not seen the end of the program, so it is not checked. A script must wait for "
    "the program, and must not exec a static one or clear LD_PRELOAD.";

class Describer {
 public:
  Describer(const Failure& failure, const Verdict& verdict, const CaseRecord& record,
            const Places& places)
      : failure_(failure), verdict_(verdict), record_(record), places_(places) {}

  Part operator()(const Failed& failed) const {
    std::string lead = "On " + NameRanks(failure_.ranks);
    if (failure_.phase != Phase::kBody) lead += ", " + When();
    if (failure_.occurrences > failure_.ranks.size())
      lead += ", " + Count(failure_.occurrences, "time") + " in all";
    return At(failed.file.empty() ? places_.OfStack(failed.thrown_at)
                                  : Place{failed.file, failed.line, ""},
              lead + ":\n" + failed.message);
  }

  Part operator()(const SetupFailed& failed) const {
    const std::string where = failure_.ranks.empty() ? "" : " on " + NameRanks(failure_.ranks);
    return At({}, "Set-up failed" + where + ": " + WithoutTorchFrames(failed.message) +
                      AdviceOn(failed.message));
  }

  Part operator()(const Death& death) const {
    std::string text = death.signal != 0 ? "Crash: " : "Exit: ";
    if (failure_.cause == Cause::kSetup) text = "Set-up failed: ";
    text += DescribeDeath(failure_.ranks, death) +
            (failure_.phase == Phase::kProgram ? "" : " " + When()) + ".";
    if (!death.exception.empty())
      text += "\nUncaught exception: " + WithoutTorchFrames(death.exception);
    if (failure_.cause == Cause::kSetup) text += AdviceOn(death.exception);
    if (const auto found = record_.death_hints.find(First()); found != record_.death_hints.end()) {
      text += "\n" + found->second;
    } else if (record_.wrapped_ranks.contains(First()) && death.signal == 0 && death.how.empty()) {
      text += "\nThat is the status of its wrapper, " + record_.wrapper + ".";
    } else if (death.signal == SIGKILL) {
      text += "\nranktest did not send it. The kernel does when memory runs out.";
    } else if (death.signal == 0 && death.how.empty() && record_.spec.is_program) {
      if (death.status == 0) text += kUnseenExit;
    } else if (death.signal == 0 && death.how.empty() && failure_.phase < Phase::kFinished) {
      text += "\nA rank must return from the test, whatever its status would be.";
    }
    return At(LastPlace(Fate(), places_), text);
  }

  Part operator()(const Skipped& skipped) const {
    RankSet others;
    for (int rank = 0; rank < record_.spec.world_size; ++rank) {
      if (!verdict_.fates.at(static_cast<std::size_t>(rank)).skip) others.insert(rank);
    }
    const std::string reason(Trim(skipped.reason));
    return At(
        {skipped.file, skipped.line, ""},
        "Partial skip: " + NameRanks(failure_.ranks) + " skipped the test, and " +
            NameRanks(others) + " did not." +
            (reason.empty() ? "" : "\nThe reason given: " + reason) +
            "\nSkip on all ranks or on none. If a rank has no part in the test, let it `return`.");
  }

  Part operator()(const DeadlinePassed& /*passed*/) const {
    if (record_.suspected_cycle) return OfSuspectedCycle(*record_.suspected_cycle);
    std::map<Phase, RankSet> by_phase;
    for (const int rank : failure_.ranks)
      by_phase[verdict_.fates.at(static_cast<std::size_t>(rank)).phase].insert(rank);
    std::vector<std::string> clauses;
    clauses.reserve(by_phase.size());
    for (const auto& [phase, ranks] : by_phase) {
      const std::string_view doing = phase == Phase::kFinished ? "exiting" : DescribePhase(phase);
      clauses.push_back(RanksDo(ranks, "is", "are") + " still " +
                        std::string(doing.substr(doing.starts_with("while ") ? 6 : 0)));
    }
    std::string text = "Timeout: after " + FormatDuration(record_.spec.timeout) + ", " +
                       (clauses.empty() ? "the case is not over" : Join(clauses, ", and ")) + ".";
    text += ShowKeyWaits();
    text += record_.spec.is_program
                ? "\nIf the program needs longer, raise --ranktest_timeout."
                : "\nIf the test needs longer, raise its Timeout() or --ranktest_timeout_scale.";
    return At(failure_.ranks.empty() ? Place{} : LastPlace(Fate(), places_),
              text + Table(record_.last_calls));
  }

  Part operator()(const Interrupted& interrupted) const {
    return At({}, "Interrupted by " + SignalName(interrupted.signal) + " while " +
                      record_.spec.name + " was running." + Table(record_.last_calls));
  }

  Part operator()(const NoFailure& /*none*/) const { return At({}, ""); }

  Part operator()(const Misused& misused) const {
    const Place call = places_.OfSite(First(), misused.call.site);
    const Place by = places_.OfSite(First(), misused.by_site);
    return At(misused.by.empty() ? call : by,
              DescribeMisuse(misused, failure_.ranks, call.label, by.label) +
                  Ways({{misused.call.site == 0 ? "the group's constructor" : misused.by,
                         misused.by_site},
                        {"the call", misused.call.site}}));
  }

  Part operator()(const BadAccess& access) const {
    const Place earlier = places_.OfSite(First(), access.earlier.site);
    const Place later = places_.OfSite(First(), access.later.site);
    return At(later.label.empty() ? earlier : later,
              DescribeBadAccess(access, failure_.ranks, [this](int site) {
                return places_.OfSite(First(), site).label;
              }) + Ways({{"the first", access.earlier.site}, {"the second", access.later.site}}));
  }

  Part operator()(const GpuMisused& misused) const {
    const Place place = places_.OfSite(First(), misused.site);
    const std::string origin = places_.OfSite(First(), misused.origin_site).label;
    return At(place, "Misuse: on " + NameRanks(failure_.ranks) + ", " + misused.who +
                         (place.label.empty() ? "" : " at " + place.label) + " " + misused.did +
                         "." +
                         (origin.empty() ? "" : " " + misused.origin + " at " + origin + ".") +
                         "\n" + misused.advice + Ways({{"that line", misused.site}}));
  }

  Part operator()(const Finding& finding) const {
    std::string title(CauseName(finding.cause));
    title.front() = static_cast<char>(title.front() - 'a' + 'A');
    std::string text = (finding.cause == Cause::kWarning ? "" : title + ": ") + finding.text +
                       ShowGpuWaits(finding) + Table(finding.table);
    if (finding.cause == Cause::kMismatch || finding.cause == Cause::kDeadlock) {
      if (const std::string parting = ShowParting(record_, finding.ranks, places_);
          !parting.empty())
        text += "\n" + parting;
    }
    return At(PlaceOf(finding), text);
  }

 private:
  std::string ShowGpuWaits(const Finding& finding) const {
    constexpr std::size_t kMostShown = 4;
    std::map<int, std::string> by_rank;
    for (const auto& [rank, wait] : finding.gpu_waits) {
      const auto at = [&, own = rank](int site) {
        const std::string label = places_.OfSite(own, site).label;
        return label.empty() ? "" : " at " + label;
      };
      const std::string at_end = record_.spec.is_program ? "for its GPU at exit" : wait.op;
      by_rank[rank] = wait.op == kAfterTheTest ? at_end : "in " + wait.op + at(wait.site);
      if (wait.waiting_launch) {
        by_rank[rank] += ", for a kernel that " +
                         (wait.line.empty() ? "" : "polls at " + wait.line + " and ") +
                         "was launched" + at(*wait.waiting_launch);
      } else if (wait.host_function != kNoHostFunction)
        by_rank[rank] += ", for a host function that was launched" + at(wait.host_function);
    }
    std::string text;
    for (const auto& [where, ranks] : GroupByText(by_rank) | std::views::take(kMostShown))
      text += "\nOn " + NameRanks(ranks) + ", the host waits " + where + ".";
    for (const auto& [rank, wait] : finding.gpu_waits) {
      if (wait.loading.empty()) continue;
      return text + "\nCUDA loads " + wait.loading +
             " at its first use, and that waits for all earlier work on the GPU. Use it once "
             "before. CUDA_MODULE_LOADING=EAGER loads the program's own kernels at the start.";
    }
    return text;
  }

  // The line of a culprit, if one has a call or a key in question.
  Place PlaceOf(const Finding& finding) const {
    for (const auto& [rank, wait] : finding.keys) {
      if (finding.ranks.contains(rank)) return places_.OfSite(rank, wait.site);
    }
    for (const auto& [rank, wait] : finding.gpu_waits) {
      if (wait.waiting_launch) return places_.OfSite(rank, *wait.waiting_launch);
      if (wait.host_function != kNoHostFunction) return places_.OfSite(rank, wait.host_function);
    }
    Place place{finding.file, finding.line, ""};
    for (const RankCalls& calls : finding.table) {
      const bool culprit = finding.ranks.contains(calls.rank);
      if (!calls.state.empty() || (place.line > 0 && !culprit)) continue;
      place = FirstOwnPlace(calls, finding.table, places_);
      if (culprit) break;
    }
    return place;
  }

  Part OfSuspectedCycle(const Finding& cycle) const {
    const std::string busy = ShowBusyThreads(verdict_.fates, places_);
    return At(PlaceOf(cycle),
              "Timeout: after " + FormatDuration(record_.spec.timeout) +
                  ", the ranks seem to be deadlocked: " + cycle.text +
                  "\nThat is not proven, since a thread that still runs might yet make a call" +
                  (busy.empty() ? "." : ":\n" + busy.substr(0, busy.size() - 1)) +
                  Table(record_.last_calls));
  }

  std::string Ways(const std::vector<std::pair<std::string, int>>& sites) const {
    const std::string ways = ShowWaysTo(First(), sites, places_);
    return ways.empty() ? "" : "\n\n" + ways;
  }

  std::string ShowKeyWaits() const {
    constexpr std::size_t kMostShown = 4;
    std::map<int, std::string> awaited;
    std::map<int, std::string> polled;
    for (int rank = 0; const RankFate& fate : verdict_.fates) {
      if (fate.stacks && !fate.stacks->keys.empty()) awaited[rank] = fate.stacks->keys.front().key;
      if (fate.stacks && !fate.stacks->polled_key.empty()) polled[rank] = fate.stacks->polled_key;
      ++rank;
    }
    std::string text;
    for (const auto& [key, ranks] : GroupByText(awaited) | std::views::take(kMostShown))
      text += "\nThe store's key \"" + CutMiddle(key, 200) + "\" is not set, and " +
              RanksDo(ranks, "waits", "wait") + " for it.";
    for (const auto& [key, ranks] : GroupByText(polled) | std::views::take(kMostShown))
      text += "\nThe last that " + NameRanks(ranks) + " did was to poll the store's key \"" +
              CutMiddle(key, 200) + "\".";
    return text;
  }
  int First() const { return *failure_.ranks.begin(); }
  const RankFate& Fate() const { return verdict_.fates.at(static_cast<std::size_t>(First())); }
  std::string When() const {
    if (record_.spec.is_program && failure_.phase == Phase::kFinished)
      return "after the program had ended";
    return std::string(DescribePhase(failure_.phase));
  }

  std::string Table(const std::vector<RankCalls>& table) const {
    const auto has_calls = [](const RankCalls& calls) { return !calls.rows.empty(); };
    if (std::ranges::none_of(table, has_calls)) return "";
    // A timeout or an interruption is followed by whole stacks.
    const std::string ways = failure_.cause == Cause::kTimeout || failure_.cause == Cause::kSetup
                                 ? ""
                                 : ShowWays(table, places_);
    return "\n\n" + ShowCallTable(table, failure_.ranks, places_) +
           (ways.empty() ? "" : "\n" + ways);
  }

  Part At(const Place& place, std::string message) const {
    if (place.line <= 0) return {record_.spec.file, record_.spec.line, std::move(message)};
    return {place.file, place.line, std::move(message)};
  }

  const Failure& failure_;
  const Verdict& verdict_;
  const CaseRecord& record_;
  const Places& places_;
};

}  // namespace

std::string SignalName(int signal) {
  const std::map<int, std::string> names{
      {SIGHUP, "SIGHUP"},   {SIGINT, "SIGINT"},   {SIGQUIT, "SIGQUIT"}, {SIGILL, "SIGILL"},
      {SIGTRAP, "SIGTRAP"}, {SIGABRT, "SIGABRT"}, {SIGBUS, "SIGBUS"},   {SIGFPE, "SIGFPE"},
      {SIGKILL, "SIGKILL"}, {SIGUSR1, "SIGUSR1"}, {SIGSEGV, "SIGSEGV"}, {SIGUSR2, "SIGUSR2"},
      {SIGPIPE, "SIGPIPE"}, {SIGALRM, "SIGALRM"}, {SIGTERM, "SIGTERM"}, {SIGXCPU, "SIGXCPU"},
      {SIGXFSZ, "SIGXFSZ"}, {SIGSYS, "SIGSYS"}};
  const auto name = names.find(signal);
  return name == names.end() ? "signal " + std::to_string(signal) : name->second;
}

std::string DescribeDeath(const RankSet& ranks, const Death& death) {
  if (death.signal != 0) return NameRanks(ranks) + " died of " + SignalName(death.signal);
  if (!death.how.empty()) return NameRanks(ranks) + " " + death.how;
  return NameRanks(ranks) + " exited with status " + std::to_string(death.status);
}

Part DescribeFailure(const Failure& failure, const Verdict& verdict, const CaseRecord& record,
                     const Places& places) {
  Part part = std::visit(Describer(failure, verdict, record, places), failure.evidence);
  if (record.reword != nullptr && !std::holds_alternative<Failed>(failure.evidence))
    part.message = record.reword(part.message);
  return part;
}

}  // namespace ranktest::internal
