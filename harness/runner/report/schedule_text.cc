#include "harness/runner/report/schedule_text.h"

namespace ranktest::internal {
namespace {

std::string RuleOf(const Schedule& schedule) {
  if (schedule.kind == Schedule::Kind::kRandom) return "the ranks take turns by random priorities";
  if (schedule.kind == Schedule::Kind::kPaused)
    return "a rank pauses between two operations on files, while the others go on";
  return "rank " + std::to_string(schedule.number) + " is as far " +
         (schedule.kind == Schedule::Kind::kAhead ? "ahead" : "behind") + " as its calls allow";
}

std::string MomentOf(const Overtaking& overtaking) {
  const std::string call = "call " + std::to_string(overtaking.call);
  if (overtaking.kind == PointKind::kStart) return "from the start";
  if (overtaking.kind == PointKind::kBeforeCall) return "at " + call;
  if (overtaking.kind == PointKind::kAfterWait) return "after " + call;
  if (overtaking.kind == PointKind::kFile) return "at the file \"" + overtaking.file + "\"";
  if (overtaking.kind == PointKind::kFileChanged)
    return "after it had removed \"" + overtaking.file + "\", or opened it to write";
  return overtaking.call == 0 ? "at the store" : "at the store after " + call;
}

std::string DescribeOvertaking(Overtaking overtaking) {
  std::string who = NameRanks({overtaking.rank});
  std::vector<std::string> passed;
  const bool passed_own = overtaking.passed.erase(overtaking.rank) != 0;
  if (overtaking.is_other_thread || passed_own)
    who = (overtaking.is_other_thread ? "a thread of " : "the main thread of ") + who;
  if (passed_own) passed.emplace_back("another of its threads");
  if (!overtaking.passed.empty()) passed.push_back(NameRanks(overtaking.passed));
  const std::string waiting = overtaking.waiting_at_file.empty()
                                  ? ""
                                  : ", while " + NameRanks({overtaking.waiting_rank}) +
                                        " stood at the file \"" + overtaking.waiting_at_file + "\"";
  return who + " ran ahead of " + Join(passed, " and ") + " " + MomentOf(overtaking) + waiting;
}

}  // namespace

std::string DescribeSchedule(const CaseRecord& record) {
  if (!IsScheduled(record.spec)) return "";
  std::string text =
      "Schedule " + TokenOf(record.spec.schedule) + ": " + RuleOf(record.spec.schedule) + ".";
  text += record.overtakings.empty() ? "\n" : " Last before the failure,\n";
  for (const Overtaking& overtaking : record.overtakings)
    text += "  " + DescribeOvertaking(overtaking) + "\n";
  return text;
}

}  // namespace ranktest::internal
