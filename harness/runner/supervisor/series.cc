#include "harness/runner/supervisor/series.h"

#include <utility>

#include "harness/support/base/limits.h"
#include "harness/support/os/scratch_dir.h"

namespace ranktest::internal {
namespace {

using RunOne = std::function<CaseReport(const CaseSpec&)>;

// Under ExpectFailure(), a later run may still bring the failure.
bool LeavesItOpen(const CaseReport& report) {
  return report.expectation == Expectation::kNoFailure ||
         (report.outcome == Outcome::kPassed && report.expectation == Expectation::kNone);
}

// `kept` stands for the series. It takes from another run what must not be lost.
void Absorb(const CaseReport& other, CaseReport& kept) {
  kept.duration += other.duration;
  kept.causes.insert(other.causes.begin(), other.causes.end());
  kept.file_points = std::max(kept.file_points, other.file_points);
  kept.fired.insert(other.fired.begin(), other.fired.end());
  if (!Contains(kept.notes, other.notes)) kept.notes.insert(0, other.notes);
  for (const auto& [key, value] : other.properties) {
    const bool is_of_lines = key == "ranktest_warning" || key.starts_with("ranktest_lines_");
    if (is_of_lines && !Contains(kept.properties[key], value))
      kept.properties[key].insert(0, value.ends_with('\n') ? value : value + "\n");
    if (!key.starts_with("ranktest_")) kept.properties.try_emplace(key, value);
  }
}

CaseReport Refusal(const CaseSpec& spec, const std::string& reason) {
  CaseReport report;
  report.parts = {{spec.file, spec.line, "Set-up failed: " + reason}};
  report.properties["ranktest_cause"] = CauseName(report.cause);
  return report;
}

CaseReport RunStages(const CaseSpec& spec, const RunOne& run) {
  if (spec.stages.empty()) return run(spec);
  std::optional<ScratchDir> folder;
  try {
    folder.emplace();
  } catch (const std::exception& error) {
    return Refusal(spec, error.what());
  }
  CaseSpec stage = spec;
  stage.shared_dir = folder->path() / "shared";
  CaseReport report;
  for (const int size : spec.stages) {
    stage.world_size = size;
    Absorb(std::exchange(report, run(stage)), report);
    if (!LeavesItOpen(report)) break;
    stage.faults.clear();
    ++stage.stage;
  }
  return report;
}

CaseReport RunSchedules(const CaseSpec& spec, const RunOne& run) {
  if (spec.explore == 0) return RunStages(spec, run);
  CaseSpec one = spec;
  CaseReport report;
  int tried = 0;
  do {
    one.schedule = NthSchedule(tried++, spec.world_size, spec.seed, report.file_points);
    Absorb(std::exchange(report, RunStages(one, run)), report);
  } while (tried < spec.explore && LeavesItOpen(report));
  report.properties["ranktest_schedules"] = std::to_string(tried);
  return report;
}

class Sweep {
 public:
  Sweep(const CaseSpec& spec, const RunOne& run)
      : spec_(spec),
        run_(run),
        index_(static_cast<std::size_t>(SweptFault(spec) - spec.faults.data())) {}

  CaseReport Run() {
    // Most sweeps are short, and are spared the look at the limit.
    constexpr int kCallsBeforeLook = 16;
    if (spec_.at_call > 0) return At(spec_.at_call);
    CaseReport kept = At(1);
    if (!HasFired(kept) || kept.outcome == Outcome::kSkipped) return kept;
    Note(1, kept);
    int calls = 1;
    for (; calls < kMaxSweptCalls && Weight(kept) < kSetup; ++calls) {
      if (calls == kCallsBeforeLook && HasFired(At(kMaxSweptCalls + 1))) {
        return Refusal(spec_, Name() + " would take more than " + std::to_string(kMaxSweptCalls) +
                                  " runs, since the rank makes more calls than that. Shorten the "
                                  "test, or choose calls with AtCall().");
      }
      CaseReport report = At(calls + 1);
      if (!HasFired(report) && Weight(report) < kSetup) break;
      Note(calls + 1, report);
      if (Weight(report) > Weight(kept)) {
        std::swap(report, kept);
        kept_call_ = calls + 1;
      }
      Absorb(report, kept);
    }
    kept.properties["ranktest_swept_calls"] = std::to_string(calls);
    if (!failed_.empty()) {
      kept.properties["ranktest_failed_calls"] = JoinNumbers(failed_, ",");
      kept.parts.front().message.insert(0, Name() + " fails at " + NameRanks(failed_, "call") +
                                               " of " + std::to_string(calls) + ". At call " +
                                               std::to_string(kept_call_) + ":\n");
    }
    return kept;
  }

 private:
  // Of the runs with the most weight, the first stands for the sweep.
  enum Weights : std::uint8_t { kOpen, kMet, kSkipped, kFailed, kSetup };
  static Weights Weight(const CaseReport& report) {
    if (LeavesItOpen(report)) return kOpen;
    if (report.outcome != Outcome::kFailed)
      return report.outcome == Outcome::kPassed ? kMet : kSkipped;
    return report.cause == Cause::kSetup ? kSetup : kFailed;
  }

  CaseReport At(int call) const {
    CaseSpec one = spec_;
    one.at_call = call;
    one.faults[index_].call = static_cast<std::uint64_t>(call);
    return RunSchedules(one, run_);
  }
  bool HasFired(const CaseReport& report) const { return report.fired.contains(index_); }
  void Note(int call, const CaseReport& report) {
    if (Weight(report) >= kFailed) failed_.insert(call);
  }
  std::string Name() const { return AsWritten(spec_.faults[index_]); }

  const CaseSpec& spec_;
  const RunOne& run_;
  std::size_t index_;
  std::set<int> failed_;
  int kept_call_ = 1;
};

}  // namespace

bool IsSeries(const CaseSpec& spec) {
  return spec.explore > 0 || !spec.stages.empty() || SweptFault(spec) != nullptr;
}

CaseReport RunSeries(const CaseSpec& spec, const RunOne& run) {
  return SweptFault(spec) != nullptr ? Sweep(spec, run).Run() : RunSchedules(spec, run);
}

}  // namespace ranktest::internal
