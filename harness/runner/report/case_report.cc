#include "harness/runner/report/case_report.h"

#include <algorithm>

#include "harness/runner/report/alike_ranks.h"
#include "harness/runner/report/call_table.h"
#include "harness/runner/report/printable.h"
#include "harness/runner/report/schedule_text.h"
#include "harness/runner/report/stack_list.h"
#include "harness/runner/verdict/expected_failure.h"
#include "harness/support/base/limits.h"

namespace ranktest::internal {
namespace {

constexpr std::size_t kMostParts = 60;
constexpr std::size_t kMostOutputs = 8;

bool ShowsStacks(const Failure& failure) {
  const auto* const death = std::get_if<Death>(&failure.evidence);
  const auto* const interrupted = std::get_if<Interrupted>(&failure.evidence);
  return failure.cause == Cause::kTimeout ||
         (interrupted != nullptr && interrupted->takes_stacks) ||
         (death != nullptr && (death->signal != 0 || failure.phase != Phase::kFinished));
}

std::string Heading(const Part& part, const std::string& word) {
  return part.file + (part.line > 0 ? ":" + std::to_string(part.line) : "") + ": " + word + "\n";
}

bool HasAnyStack(const Verdict& verdict) {
  return std::ranges::any_of(
      verdict.fates, [](const RankFate& fate) { return fate.stacks || !fate.last_stack.empty(); });
}

std::string ShowThrow(const Failure& failure, const Places& places) {
  const auto* const failed = std::get_if<Failed>(&failure.evidence);
  if (failed != nullptr && !failed->traceback.empty()) return failed->traceback;
  const std::string stack = failed != nullptr ? places.ShowStack(failed->thrown_at, false) : "";
  if (stack.empty()) return "";
  return "  thrown on " + NameRanks({*failure.ranks.begin()}) + ":\n" + PrefixLines(stack, "    ");
}

std::string CountLeftOut(const Verdict& verdict) {
  std::map<std::uint64_t, RankSet> by_count;
  for (int rank = 0; const RankFate& fate : verdict.fates) {
    if (fate.failures_left_out > 0) by_count[fate.failures_left_out].insert(rank);
    ++rank;
  }
  std::string text;
  for (const auto& [count, ranks] : by_count) {
    text += Count(count, "failure") + " left out between the first and the last on " +
            NameRanks(ranks) + ".\n";
  }
  return text;
}

// All that only followed from the cause, in one line.
std::string Aftermath(const Verdict& verdict) {
  std::vector<std::string> clauses;
  RankSet failed;
  for (const Failure& failure : verdict.after_mismatch) {
    if (const auto* death = std::get_if<Death>(&failure.evidence)) {
      clauses.push_back(DescribeDeath(failure.ranks, *death));
    } else {
      failed.insert(failure.ranks.begin(), failure.ranks.end());
    }
  }
  if (!failed.empty()) clauses.push_back(NameRanks(failed) + " failed");
  if (!verdict.lost_connection.empty()) {
    clauses.push_back(NameRanks(verdict.lost_connection) + " got connection errors");
  }
  const Failure& cause = verdict.failures.front();
  const bool goes_without_saying = cause.cause == Cause::kTimeout ||
                                   cause.cause == Cause::kDeadlock ||
                                   std::holds_alternative<Interrupted>(cause.evidence);
  if (!verdict.left_waiting.empty() && !goes_without_saying) {
    clauses.push_back(RanksDo(verdict.left_waiting, "was", "were") +
                      " left waiting or running, and stopped");
  }
  return clauses.empty() ? "" : "After that, " + Join(clauses, "; ") + ".\n";
}

std::string ShowOutput(const CaseRecord& record, const RankSet& first) {
  std::vector<AlikeRanks> groups = GroupByText(record.output, first);
  const RankSet hidden = KeepFirst(kMostOutputs, groups);
  std::string shown;
  for (const auto& [text, ranks] : groups)
    shown += PrefixLines(text, "[" + NameRanks(ranks) + "] ");
  if (!hidden.empty()) {
    shown += "The output of " + NameRanks(hidden) +
             " is not shown; choose with --ranktest_output_ranks.\n";
  }
  return shown.empty() ? "" : "Output:\n" + shown;
}

// With one empty line between, however the two end and start.
void AppendParagraph(std::string& text, const std::string& paragraph) {
  if (paragraph.empty()) return;
  text.erase(text.find_last_not_of('\n') + 1);
  text += "\n\n" + paragraph;
}

std::string NameMachines(const std::vector<std::string>& machines) {
  std::map<int, std::string> by_rank;
  for (int rank = 0; const std::string& machine : machines) by_rank[rank++] = machine;
  std::vector<std::string> clauses;
  for (const auto& [machine, ranks] : GroupByText(by_rank))
    clauses.push_back(NameRanks(ranks) + " on " + machine);
  return Join(clauses, "; ");
}

std::string NextSteps(const CaseRecord& record, const Verdict& verdict,
                      const std::optional<Rerun>& rerun) {
  std::string text;
  if (!record.machines.empty()) text += "Hosts: " + NameMachines(record.machines) + "\n";
  if (!record.logs.empty()) text += "Logs: " + record.logs + "\n";
  if (!rerun) return text;
  if (verdict.failures.front().cause != Cause::kSetup && record.spec.debug == DebugMode::kOff &&
      verdict.expectation != Expectation::kNoFailure) {
    text += "Debug: " +
            rerun->Command("--ranktest_debug=" + std::to_string(*verdict.culprits.begin())) + "\n";
  }
  return text + "Rerun: " + rerun->Command();
}

// What goes before the first failure of a test that expects one.
std::string UnmetExpectation(const CaseSpec& spec, Expectation expectation) {
  const std::string message = "with a message that matches \"" + spec.expected_failure + "\"";
  switch (expectation) {
    case Expectation::kNoFailure:
      return "The case was to fail " + message + ", and it passed.";
    case Expectation::kOtherFailure:
      return "The case was to fail " + message + ". This happened instead.\n";
    case Expectation::kFurtherFailure:
      return "The case failed " + message + ", as it was to. But this does not follow from that.\n";
    default:
      return "";
  }
}

// One missing wait makes a race of each use that follows it.
bool FollowsFrom(const Failure& first, const Failure& other) {
  const auto* const one = std::get_if<BadAccess>(&first.evidence);
  const auto* const two = std::get_if<BadAccess>(&other.evidence);
  const auto key = [](const BadAccess& race) {
    return std::tie(race.kind, race.earlier.site, race.earlier.op, race.earlier.line,
                    race.earlier.write, race.earlier.stream, race.later.stream);
  };
  return one != nullptr && two != nullptr && one->kind == BadAccess::Kind::kRace &&
         one->earlier.site != 0 && first.ranks == other.ranks && key(*one) == key(*two);
}

// The races that follow from `first`, in one sentence. They are added to `told`.
std::string NameFollowers(const Failure& first, const Verdict& verdict, const Places& places,
                          std::set<const Failure*>& told) {
  constexpr std::size_t kMostNamed = 4;
  std::vector<std::string> uses;
  for (const Failure& other : verdict.failures) {
    if (&other <= &first || !FollowsFrom(first, other)) continue;
    told.insert(&other);
    const MemoryUse& use = std::get<BadAccess>(other.evidence).later;
    const std::string place = places.OfSite(*other.ranks.begin(), use.site).label;
    const std::string text = use.op + (place.empty() ? "" : " at " + place);
    if (std::ranges::count(uses, text) == 0) uses.push_back(text);
  }
  if (uses.size() > kMostNamed) {
    uses[kMostNamed - 1] = Count(uses.size() - kMostNamed + 1, "more use");
    uses.resize(kMostNamed);
  }
  return uses.empty() ? "" : "The first also races with " + Join(uses, ", and with ") + ".\n";
}

std::vector<Part> DescribeFailures(const CaseRecord& record, const Verdict& verdict,
                                   const Places& places) {
  std::vector<Part> parts;
  bool stacks_shown = false;
  // The compiler makes several sites of one line, as when it unrolls a loop.
  std::set<std::tuple<Misuse, RankSet, std::vector<std::string>>> misuses;
  const auto is_repeat = [&](const Failure& failure) {
    const auto* const misused = std::get_if<Misused>(&failure.evidence);
    if (misused == nullptr) return false;
    std::vector<std::string> lines;
    for (const int site : {misused->call.site, misused->by_site}) {
      for (const Place& place : places.WayTo(*failure.ranks.begin(), site)) {
        if (place.line == 0) return false;
        lines.push_back(place.label);
      }
    }
    return !lines.empty() && !misuses.emplace(misused->misuse, failure.ranks, lines).second;
  };
  std::set<const Failure*> told;
  for (const Failure& failure : verdict.failures) {
    if (parts.size() == kMostParts) break;
    if (told.contains(&failure)) continue;
    told.insert(&failure);
    if (is_repeat(failure)) continue;
    parts.push_back(DescribeFailure(failure, verdict, record, places));
    AppendParagraph(parts.back().message, NameFollowers(failure, verdict, places, told));
    // Other messages have been cut on their ranks.
    if (!record.spec.expected_failure.empty())
      parts.back().message = CutMiddle(parts.back().message, kMaxMessageBytes);
    AppendParagraph(parts.back().message, ShowThrow(failure, places));
    if (ShowsStacks(failure) && !std::exchange(stacks_shown, true) &&
        (!record.spec.is_program || HasAnyStack(verdict))) {
      const std::string stacks = ShowStacks(verdict.fates, failure.ranks, places);
      AppendParagraph(parts.back().message,
                      record.reword != nullptr ? record.reword(stacks) : stacks);
    }
  }
  parts.front().message.insert(0, UnmetExpectation(record.spec, verdict.expectation));
  std::string& last = parts.back().message;
  if (verdict.failures.size() > told.size()) {
    AppendParagraph(last,
                    Count(verdict.failures.size() - told.size(), "more failure") + " left out.");
  }
  AppendParagraph(last, CountLeftOut(verdict));
  AppendParagraph(last, Aftermath(verdict));
  if (verdict.expectation != Expectation::kNoFailure)
    AppendParagraph(last, DescribeSchedule(record));
  AppendParagraph(last, ShowOutput(record, verdict.culprits));

  return parts;
}

}  // namespace

std::string AsPrinted(const std::vector<Part>& parts) {
  std::string text;
  for (const Part& part : parts) text += Heading(part, "Failure") + part.message + "\n";
  return text;
}

std::set<RawStack> StacksOfSites(const CaseRecord& record) {
  std::set<RawStack> stacks;
  for (const auto& [key, site] : record.sites) stacks.insert(site.stack);
  return stacks;
}

std::string ReportSuspicion(const CaseRecord& record, const SymbolTable& symbols) {
  const Finding cycle = record.suspected_cycle.value_or(Finding());
  return Printable("ranktest: " + record.spec.name + " may be deadlocked: " + cycle.text +
                   "\nOther threads still run and may yet make a call, so the case goes on.\n\n" +
                   ShowCallTable(cycle.table, cycle.ranks, Places(record, symbols)) + "\n");
}

std::set<RawStack> StacksToName(const CaseRecord& record, const Verdict& verdict) {
  const bool shows_calls =
      record.spec.trace || !record.warnings.empty() || !verdict.warnings.empty() ||
      (!record.spec.expected_failure.empty() && !verdict.absences.empty()) ||
      std::ranges::any_of(verdict.failures, [](const Failure& f) {
        return f.cause == Cause::kTimeout || std::holds_alternative<Interrupted>(f.evidence) ||
               std::holds_alternative<Misused>(f.evidence) ||
               std::holds_alternative<BadAccess>(f.evidence) ||
               std::holds_alternative<GpuMisused>(f.evidence) ||
               (std::holds_alternative<Finding>(f.evidence) && f.cause != Cause::kDivergence);
      });
  std::set<RawStack> stacks = shows_calls ? StacksOfSites(record) : std::set<RawStack>();
  for (const Failure& failure : verdict.failures) {
    if (const auto* failed = std::get_if<Failed>(&failure.evidence))
      stacks.insert(failed->thrown_at);
  }
  if (std::ranges::none_of(verdict.failures, ShowsStacks)) return stacks;
  for (const RankFate& fate : verdict.fates) {
    stacks.insert(fate.last_stack);
    if (!fate.stacks) continue;
    for (const ThreadStack& thread : fate.stacks->threads) stacks.insert(thread.stack);
  }
  return stacks;
}

CaseReport ReportCase(const CaseRecord& record, const Verdict& verdict, const SymbolTable& symbols,
                      const std::optional<Rerun>& rerun) {
  CaseReport report;
  report.duration =
      std::chrono::milliseconds((record.timeline.end_us - record.timeline.begin_us) / 1000);
  if (!record.machines.empty())
    report.properties["ranktest_hosts"] = Printable(NameMachines(record.machines));
  if (record.spec.jitter)
    report.properties["ranktest_jitter"] = std::to_string(record.spec.jitter_seed);
  report.outcome = verdict.outcome;
  report.expectation = verdict.expectation;
  report.file_points = record.file_points;
  for (const Entry& entry : record.history) {
    if (const auto* fault = std::get_if<FaultFired>(&entry.fact)) report.fired.insert(fault->index);
  }
  for (const auto& [key, value] : verdict.properties)
    report.properties[Printable(key)] = Printable(value);
  if (verdict.outcome == Outcome::kSkipped) {
    const auto has_skipped = [](const RankFate& fate) { return fate.skip.has_value(); };
    const Skipped skipped =
        std::ranges::find_if(verdict.fates, has_skipped)->skip.value_or(Skipped{});
    report.parts = {{skipped.file, skipped.line, std::string(Trim(skipped.reason))}};
  } else if (verdict.outcome == Outcome::kFailed) {
    report.parts = DescribeFailures(record, verdict, Places(record, symbols));
    AppendParagraph(report.parts.back().message, NextSteps(record, verdict, rerun));
    if (IsScheduled(record.spec))
      report.properties["ranktest_schedule"] = TokenOf(record.spec.schedule);
    if (!record.spec.stages.empty() && verdict.expectation != Expectation::kNoFailure) {
      const std::string stage = report.properties["ranktest_stage"] =
          std::to_string(record.spec.stage);
      report.parts.front().message.insert(
          0, "In stage " + stage + ", on " + Count(verdict.fates.size(), "rank") + ":\n");
    }
    report.cause = verdict.failures.front().cause;
    report.causes = OwnCauses(verdict);
    report.culprits = verdict.culprits;
    report.properties["ranktest_cause"] = CauseName(report.cause);
    report.properties["ranktest_ranks"] = JoinNumbers(verdict.culprits, ",");
  }
  if (verdict.expectation == Expectation::kMet)
    report.properties["ranktest_expected_cause"] = CauseName(verdict.failures.front().cause);
  if (record.platform) {
    const std::string backend = BackendName(*record.platform);
    report.properties["ranktest_backend"] = backend;
    if (record.spec.backend == BackendKind::kNccl || record.spec.backend == BackendKind::kAuto)
      report.notes = "ranktest: this case ran on " + backend + ".\n";
  }
  if (record.suppressed > 0) {
    report.properties["ranktest_suppressed"] = std::to_string(record.suppressed);
    report.notes += "ranktest: " + Count(record.suppressed, "finding") + " suppressed.\n";
  }
  std::vector<Failure> warnings = verdict.warnings;
  for (const Finding& finding : record.warnings)
    warnings.push_back({finding.cause, finding.ranks, Phase::kBody, finding});
  for (const Failure& failure : warnings) {
    const Part part = DescribeFailure(failure, verdict, record, Places(record, symbols));
    const std::string warning =
        Printable(Heading(part, "Warning") + std::string(Trim(part.message)) + "\n");
    report.notes += warning;
    report.properties["ranktest_warning"] += warning;
  }
  for (Part& part : report.parts) {
    part.file = Printable(part.file);
    part.message = Printable(part.message.substr(0, part.message.find_last_not_of('\n') + 1));
  }
  return report;
}

}  // namespace ranktest::internal
