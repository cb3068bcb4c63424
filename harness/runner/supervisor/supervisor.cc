#include "harness/runner/supervisor/supervisor.h"

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <random>
#include <utility>

#include "harness/runner/config/pattern.h"
#include "harness/runner/report/github.h"
#include "harness/runner/report/printable.h"
#include "harness/runner/report/rerun.h"
#include "harness/runner/report/suppression.h"
#include "harness/runner/report/trace.h"
#include "harness/runner/report/ways.h"
#include "harness/runner/supervisor/live_line.h"
#include "harness/runner/supervisor/series.h"
#include "harness/runner/verdict/expected_failure.h"
#include "harness/support/stacks/symbol_table.h"

namespace ranktest::internal {
namespace {

// Beyond this, idle ranks cost more than forking them ahead saves.
constexpr int kMostRanksForkedAhead = 8;

std::string AsText(const CaseReport& report) {
  std::string text;
  for (const Part& part : report.parts)
    text += part.file + ":" + std::to_string(part.line) + ": " + part.message + "\n";
  return text;
}

void NoteRetries(const CaseReport& first, int attempts, CaseReport& last) {
  last.properties["ranktest_attempts"] = std::to_string(attempts);
  if (last.outcome != Outcome::kPassed) return;
  last.properties["ranktest_flaky"] = CauseName(first.cause);
  last.flaky = true;
  last.properties["ranktest_first_failure"] = AsText(first);
  last.notes += "ranktest: FLAKY: this case passed at attempt " + std::to_string(attempts) +
                ". Its first failure:\n" + AsText(first);
}

}  // namespace

Supervisor::Supervisor(const Settings& settings, Surroundings surroundings,
                       StoreServer store_server, FrontEnd front_end)
    : settings_(settings),
      front_end_(std::move(front_end)),
      launcher_(settings.launch, std::move(surroundings)),
      scheduler_(launcher_, settings, std::move(store_server)) {}

// A repeat gets files of its own, so that a pass does not overwrite the failure before it.
std::string Supervisor::FileStem(const std::string& case_name) {
  constexpr std::size_t kLongest = 200;
  std::string stem = case_name;
  std::ranges::replace(stem, '/', '-');
  if (stem.size() > kLongest)
    stem = stem.substr(0, kLongest) + "-" + std::to_string(std::hash<std::string>()(stem));
  const int run = ++runs_[case_name];
  return run == 1 ? stem : stem + ".run" + std::to_string(run);
}

Supervisor::Ticket Supervisor::Submit(Job job) {
  if (settings_.jitter == JitterMode::kRandom) job.spec.jitter_seed = std::random_device()();
  job.file_stem = FileStem(job.spec.name);
  Ticket ticket{job.file_stem, {}};
  ticket.record = scheduler_.Submit(std::move(job));
  return ticket;
}

void Supervisor::DropCasesAhead() {
  if (ahead_.empty()) return;
  scheduler_.Cancel();
  for (auto& [name, ticket] : std::exchange(ahead_, {}))
    scheduler_.Collect(std::move(ticket.record), [] {});
}

bool Supervisor::MayForkAhead(int ranks) const {
  return settings_.jobs == 1 && !settings_.reuse && settings_.launch == LaunchKind::kFork &&
         settings_.wrapper.empty() && launcher_.surroundings().program.empty() &&
         ranks <= kMostRanksForkedAhead;
}

Supervisor::Ticket Supervisor::TicketFor(const CaseSpec& spec, const CasesAhead& later_cases) {
  if (!ahead_.contains(spec.name)) {
    const bool fork_ahead =
        !later_cases.cases.empty() && MayForkAhead(later_cases.cases.front().world_size);
    ahead_[spec.name] =
        Submit({spec, "", false, fork_ahead ? later_cases.cases.front().world_size : 0});
  }
  for (const CaseSpec& later :
       later_cases.cases.first(settings_.jobs == 1 ? 0 : later_cases.adjacent)) {
    if (!ahead_.contains(later.name) && !IsSeries(later)) ahead_[later.name] = Submit({later, ""});
  }
  return std::move(ahead_.extract(spec.name).mapped());
}

CaseReport Supervisor::RunNow(const CaseSpec& spec, const CasesAhead& later_cases) {
  const bool fork_ahead = IsSeries(spec) && spec.stages.empty() && MayForkAhead(spec.world_size);
  CaseReport report = RunSeries(spec, [&](const CaseSpec& one) {
    Job job{one, "", true, fork_ahead ? one.world_size : 0};
    job.spec.reuse = false;
    Ticket ticket = Submit(std::move(job));
    return Report(Await(one, ticket, later_cases), ticket.file_stem);
  });
  if (settings_.jobs != 1)
    report.properties["ranktest_time_ms"] = std::to_string(report.duration.count());
  return report;
}

CaseReport Supervisor::Run(const CaseSpec& spec, const CasesAhead& later_cases) {
  if (front_end_.serve_parts) {
    Job job{spec, ""};
    job.spec.in_parts = true;
    return front_end_.serve_parts(scheduler_, Submit(std::move(job)).record,
                                  [this](CaseRecord record) {
                                    return Report(std::move(record), "", /*with_commands=*/false);
                                  });
  }
  CaseReport first;
  if (IsSeries(spec)) {
    first = RunNow(spec, later_cases);
  } else {
    Ticket ticket = TicketFor(spec, later_cases);
    first = Report(Await(spec, ticket, later_cases), ticket.file_stem);
  }
  // What is left was started, and then skipped by a listener.
  if (later_cases.adjacent == 0) DropCasesAhead();
  for (int attempt = 2;
       first.outcome == Outcome::kFailed && attempt <= 1 + settings_.retries && !halted();
       ++attempt) {
    CaseReport report = RunNow(spec, later_cases);
    // Only a pass takes the place of a failure.
    NoteRetries(first, attempt, report.outcome == Outcome::kPassed ? report : first);
    if (report.outcome == Outcome::kPassed) return report;
  }
  return first;
}

CaseRecord Supervisor::Await(const CaseSpec& spec, Ticket& ticket, const CasesAhead& later_cases) {
  LiveLine line;
  Debugger debugger;
  CaseRecord record = scheduler_.Collect(std::move(ticket.record), [&] {
    for (const CaseRecord& suspect : scheduler_.TakeSuspicions()) {
      line.Show("");
      const std::string text = ReportSuspicion(suspect, NameStacks(StacksOfSites(suspect)));
      std::cout << (settings_.github_workspace.empty() ? text : WithoutWorkflowCommands(text))
                << std::flush;
    }
    if (spec.debug != DebugMode::kOff) {
      ServeDebugger(spec, debugger);
    } else if (settings_.output != OutputMode::kAll) {
      line.Show(std::to_string(later_cases.done) + " of " +
                Count(later_cases.done + 1 + later_cases.cases.size(), "case") + " done; running " +
                Join(scheduler_.RunningCases(), ", "));
    }
  });
  if (spec.debug != DebugMode::kOff) {
    scheduler_.TakeDebugNews();
    scheduler_.OnDebuggerGone();
  }
  return record;
}

void Supervisor::ServeDebugger(const CaseSpec& spec, Debugger& debugger) {
  for (const DebugNews& news : scheduler_.TakeDebugNews()) {
    int first = 0;
    if (news.failure) {
      const CaseReport report = Report(*news.failure, "");
      std::cout << "\n" << AsText(report) << "\n";
      if (!report.culprits.empty()) first = *report.culprits.begin();
    }
    if (debugger.running()) {
      std::cout << "ranktest: the case can go no further. Ctrl-C gives gdb's prompt, and quit ends "
                   "the case.\n"
                << std::flush;
    } else {
      debugger.Attach(spec, news, first);
    }
  }
  if (debugger.TakeEnd()) scheduler_.OnDebuggerGone();
}

std::vector<Part> Supervisor::EndKeptRanks() {
  std::vector<Part> parts;
  for (KeptRanksEnd& end : scheduler_.EndKeptRanks()) {
    // They would be for the last case alone.
    CaseReport report = Report(std::move(end.record), "", /*with_commands=*/false);
    if (report.outcome != Outcome::kFailed) continue;
    report.parts.front().message.insert(0,
                                        "Ranks that --ranktest_reuse had kept failed after their "
                                        "last case. Run without it to see which of "
                                        "their cases is the cause: " +
                                            Join(end.cases, ", ") + "\n");
    parts.insert(parts.end(), report.parts.begin(), report.parts.end());
  }
  return parts;
}

// With no `file_stem` the record is not that of a whole case.
CaseReport Supervisor::Report(CaseRecord record, const std::string& file_stem,
                              bool with_commands) const {
  const CaseSpec& spec = record.spec;
  for (int rank = 0; rank < spec.world_size; ++rank) {
    if (!IsWrapped(launcher_.surroundings(), rank)) continue;
    record.wrapper = settings_.wrapper.front();
    record.wrapped_ranks.insert(rank);
  }
  if (front_end_.review) front_end_.review(record);
  SymbolTable symbols;
  if (MayHaveCrossedLines(record)) {
    symbols = NameStacks(StacksOfSites(record));
    for (Finding& finding : FindCrossedLines(record, Places(record, symbols)))
      record.history.push_back({kAllRanks, std::move(finding)});
  }
  if (settings_.suppressions) Suppress(*settings_.suppressions, symbols, record);
  Verdict verdict = Judge(spec, record.history);
  std::set<RawStack> unnamed = StacksToName(record, verdict);
  std::erase_if(unnamed, [&](const RawStack& stack) { return symbols.contains(stack); });
  symbols.merge(NameStacks(unnamed));
  if (spec.trace && !file_stem.empty()) {
    const std::string path = std::filesystem::path(settings_.trace) / (file_stem + ".json");
    std::ofstream file(path);
    WriteTrace(record, Places(record, symbols), file);
    if (!file.flush()) {
      const std::string reason = std::generic_category().message(errno);
      record.history.push_back(
          {kAllRanks, SetupFailed{"cannot write the trace " + path + ": " + reason}});
      verdict = Judge(spec, record.history);
    }
  }
  if (!spec.expected_failure.empty() && !halted() && !file_stem.empty()) {
    const Pattern expected(spec.expected_failure);
    const Places places(record, symbols);
    ApplyExpectedFailure(
        [&](const Failure& failure) {
          return expected.FoundIn(
              Printable(DescribeFailure(failure, verdict, record, places).message));
        },
        verdict);
  }
  std::optional<Rerun> rerun;
  if (with_commands) {
    std::vector<std::string> arguments = launcher_.surroundings().arguments;
    front_end_.select_case(spec, arguments);
    rerun.emplace(spec, settings_, std::move(arguments), launcher_.surroundings().start_dir,
                  launcher_.surroundings().program);
  }
  CaseReport report = ReportCase(record, verdict, symbols, rerun);
  // The front end's own time is how long it waited for the result.
  if (settings_.jobs != 1)
    report.properties["ranktest_time_ms"] = std::to_string(report.duration.count());
  return report;
}

}  // namespace ranktest::internal
