#include "harness/runner/supervisor/case_run.h"

#include <cassert>
#include <csignal>
#include <utility>

#include "harness/runner/verdict/null_hint.h"
#include "harness/runner/verdict/verdict.h"
#include "harness/support/base/limits.h"

namespace ranktest::internal {
namespace {

// Reached only if something is badly wrong: ranks that cannot answer are known and not waited for.
constexpr std::chrono::seconds kStacksPatience{2};
constexpr std::chrono::seconds kParentPatience{20};

// Apart from the ranks' not having exited yet.
bool IsFailure(const CaseRecord& record) {
  return std::ranges::any_of(Judge(record.spec, record.history).failures,
                             [](const Failure& f) { return f.cause != Cause::kSetup; });
}

}  // namespace

CaseRun::CaseRun(const CaseSpec& spec, Clock::time_point now, Send send)
    : send_(std::move(send)),
      recorder_(spec),
      calls_(spec.world_size,
             spec.check && spec.nccl_rules != RulesMode::kOff ? RulesFor(spec) : Rules::kGloo,
             spec.group_timeout.count() > 0),
      values_(spec.world_size),
      turns_(spec, send_),
      parts_(spec.world_size),
      debug_(spec),
      ranks_(static_cast<std::size_t>(spec.world_size)),
      now_(now),
      deadline_(now + TimeAllowed(spec)),
      state_(Running{deadline_, {}}) {}

void CaseRun::Enter(State next) {
  assert(next.index() > state_.index() || (done() && std::holds_alternative<Done>(next)));
  state_ = std::move(next);
}

void CaseRun::UseKeptRanks() {
  assert(recorder_.record().history.empty());
  for (int rank = 0; rank < spec().world_size; ++rank) OnEvent(rank, PhaseEntered{Phase::kIdle});
}

void CaseRun::ReleaseKeptRanks() {
  UseKeptRanks();
  ReleaseRanks();
}

void CaseRun::OnEvent(int rank, const Event& event) {
  if (rank == kAllRanks) {
    OnParentEvent(event);
    return;
  }
  RankProgress& progress = Progress(rank);
  // What its other threads still do is no part of the test.
  if (progress.excused() && !std::holds_alternative<Exited>(event)) return;
  // A failure ends a part, and not its rank.
  if (spec().in_parts && std::holds_alternative<Skipped>(event)) return;
  if (!spec().in_parts || !std::holds_alternative<Failed>(event)) progress.OnEvent(event);
  debug_.OnEvent(rank, event);
  if (IsScheduled(spec())) turns_.OnEvent(rank, event);

  recorder_.Add(rank, event);
  if (const auto* crash = std::get_if<Crashed>(&event);
      crash != nullptr && crash->signal == SIGSEGV) {
    const std::string hint = HintAtNull(spec(), calls_.LastCall(rank),
                                        crash->near_null ? calls_.LastNullGroup(rank) : nullptr);
    if (!hint.empty()) recorder_.record().death_hints[rank] = hint;
  }

  std::visit(Overloaded{[&](Running& running) { OnRankEvent(running, rank, event); },
                        [&](Releasing& releasing) { OnRankEvent(releasing, rank, event); },
                        [&](TakingStacks& taking) {
                          const auto* const stacks = std::get_if<StacksTaken>(&event);
                          if (stacks != nullptr) taking.awaited[rank] = stacks->awaited;
                          if (stacks != nullptr || !progress.alive()) taking.asked.erase(rank);
                        },
                        [](const auto&) {}},
             state_);
}

void CaseRun::OnParentEvent(const Event& event) {
  if (const auto* const failed = std::get_if<SetupFailed>(&event)) {
    recorder_.Note(kAllRanks, *failed);
    if (auto* const running = std::get_if<Running>(&state_)) running->lost = true;
  } else if (std::holds_alternative<Cleared>(event)) {
    const auto* const releasing = std::get_if<Releasing>(&state_);
    // One that could not even start the ranks may be no rank parent at all.
    ParentState parent = All(&RankProgress::exited) ? ParentState::kEmpty : ParentState::kUnusable;
    if (releasing != nullptr && releasing->kept && All(&RankProgress::was_reset))
      parent = ParentState::kKeepsRanks;
    Enter(Done{parent});
  }
}

void CaseRun::OnRankEvent(Running& running, int rank, const Event& event) {
  if (const auto* entered = std::get_if<PhaseEntered>(&event)) {
    if (entered->phase == Phase::kJoining && All(&RankProgress::joined) && !failed_while_idle())
      send_(kAllRanks, Proceed{kAllHaveJoined});
  } else if (const auto* offer = std::get_if<AddressesOffered>(&event)) {
    ShareAddresses(rank, *offer);
  } else if (const auto* due = std::get_if<FaultDue>(&event)) {
    if (IsLethal(spec().faults.at(due->index))) {
      running.due_faults.try_emplace(rank, DueFault{due->index, std::nullopt});
    } else {
      recorder_.Note(rank, FaultFired{due->index, false});
    }
  } else if (const auto* misused = std::get_if<Misused>(&event)) {
    if (misused->misuse == Misuse::kSharedKeys) {
      running.beyond_proof = true;
      running.end = std::min(running.end, After(kFailureGrace / 5));
    }
  } else if (const auto* answer = std::get_if<StillAtRest>(&event)) {
    running.second_look.OnAnswer(rank, *answer);
  } else if (const auto* stuck = std::get_if<Stuck>(&event)) {
    // Time in which the run was suspended has put the deadline off, and the rank does not know.
    if (stuck->first_timeout < std::chrono::floor<std::chrono::milliseconds>(deadline_ - now_))
      return;
  }
  Check(rank, event);
  if (spec().in_parts) parts_.OnEvent(rank, event, calls_);
}

void CaseRun::OnRankEvent(Releasing& releasing, int rank, const Event& event) {
  const bool leaves = std::holds_alternative<Leaving>(event);
  if (leaves) releasing.leaving.insert(rank);
  if (leaves || std::holds_alternative<CallMade>(event) ||
      std::holds_alternative<ValueShared>(event))
    releasing.has_late_calls = true;
  // Ranks are kept only together.
  if ((!Progress(rank).alive() || releasing.has_late_calls) && std::exchange(releasing.kept, false))
    send_(kAllRanks, Release{});
  // A kept rank says Finished again before it exits. And a call that fails because its peer has
  // exited is still one that has no partner.
  if (!std::holds_alternative<Finished>(event) && !std::holds_alternative<CallFailed>(event))
    leaves ? Check(rank, Finished{}) : Check(rank, event);
}

void CaseRun::Check(int rank, const Event& event) {
  if (auto finding = values_.Apply(rank, event)) recorder_.Note(kAllRanks, std::move(*finding));
  Answer(calls_.Apply(rank, event));
  for (Finding& finding : calls_.TakeFindings()) {
    if (spec().check) recorder_.Note(kAllRanks, std::move(finding));
  }
}

void CaseRun::ShareAddresses(int rank, const AddressesOffered& offer) {
  offers_[rank] = offer;
  if (offers_.size() < ranks_.size()) return;
  for (std::size_t to = 0; to < ranks_.size(); ++to) {
    Proceed proceed{kAllHaveOffered};
    for (const auto& [from, own] : offers_) proceed.addresses.push_back(own.addresses.at(to));
    send_(static_cast<int>(to), proceed);
  }
  offers_.clear();
}

void CaseRun::BeginPart(const PartBegun& part, const RankSet& ranks) {
  if (!std::holds_alternative<Running>(state_)) return;
  parts_.Begin(ranks);
  for (const int rank : ranks) {
    calls_.Wake(rank);
    send_(rank, part);
  }
}

void CaseRun::Answer(const std::vector<Recorded>& completed) {
  std::map<std::string, std::vector<Arrival>> meetings;
  for (const Recorded& recorded : completed) {
    if (const Attendance& own = recorded.call->attendance; own.size > 0)
      meetings[own.key].push_back({recorded.rank, own.numbers});
  }
  for (const Recorded& recorded : completed) {
    const Call& call = *recorded.call;
    if (!IsAnsweredBySupervisor(call)) continue;
    std::vector<Arrival> arrivals = meetings[call.attendance.key];
    if (std::cmp_not_equal(arrivals.size(), call.attendance.size)) arrivals.clear();
    const auto lost =
        std::ranges::find_if(call.members, [this](int rank) { return Progress(rank).excused(); });
    send_(
        recorded.rank,
        Proceed{
            call.number, lost == call.members.end() ? -1 : *lost, arrivals, {}, recorded.envelope});
  }
}

// Each step may enter a later state, whose step then follows.
void CaseRun::Advance(Clock::time_point now) {
  if (turns_.holds_work() || Any(&RankProgress::at_prompt)) PutDeadlineOff(now - now_);
  now_ = now;
  if (auto* const running = std::get_if<Running>(&state_)) {
    Advance(*running);
  } else if (std::holds_alternative<Diagnosed>(state_)) {
    AdvanceDiagnosed(false);
  }
  if (auto* const releasing = std::get_if<Releasing>(&state_)) Advance(*releasing);
  if (const auto* const taking = std::get_if<TakingStacks>(&state_)) {
    const auto cannot_answer = [this](int rank) { return Progress(rank).suspended(); };
    if (now >= taking->end || std::ranges::all_of(taking->asked, cannot_answer)) StopRanks();
  }
  if (const auto* const stopping = std::get_if<Stopping>(&state_);
      stopping != nullptr && now >= stopping->end) {
    Abandon("the ranks were still there " + FormatDuration(kParentPatience) +
            " after they were killed.");
  }
}

CaseRun::Clock::time_point CaseRun::wake_time() const {
  return std::visit(Overloaded{[this](const Running& running) {
                                 Clock::time_point first =
                                     std::min(running.end, turns_.wake_time());
                                 for (const auto& [rank, due] : running.due_faults)
                                   first = std::min(first, due.latest.value_or(first));
                                 return first;
                               },
                               [](const TakingStacks& taking) { return taking.end; },
                               [](const Stopping& stopping) { return stopping.end; },
                               [this](const auto&) { return deadline_; }},
                    state_);
}

void CaseRun::Advance(Running& running) {
  FireDueFaults(running);
  bool timed_out = false;
  if (!All(&RankProgress::over)) {
    WatchRest(running);
    const bool lost = IsLost(running);
    GiveTurns(lost);
    if (parts_.has_ended() && !lost) {
      NotePortability();
      part_news_ = parts_.End(recorder_.TakePart());
      values_.ForgetReports();
      calls_.ForgetBreaches();
    }
    timed_out = now_ >= deadline_ && !lost && !Any(&RankProgress::in_sanitizer);
    running.end = EndOfGrace(running, lost);
    if (timed_out) {
      NoteDeadline(running);
    } else if (now_ < running.end && (!AtRest() || !running.due_faults.empty())) {
      HoldForDebugger(false);
      return;
    }
  }
  Diagnose();
  Enter(Diagnosed{});
  AdvanceDiagnosed(timed_out);
}

void CaseRun::GiveTurns(bool lost) {
  if (!IsScheduled(spec())) return;
  for (int rank = 0; rank < spec().world_size; ++rank) {
    if (Progress(rank).over()) turns_.Retire(rank);
  }
  lost ? turns_.LetGo() : turns_.Advance(calls_, now_);
}

void CaseRun::PutDeadlineOff(Clock::duration step) {
  auto* const running = std::get_if<Running>(&state_);
  if (running == nullptr) return;
  if (!Any(&RankProgress::at_prompt)) time_held_ += step;
  // In milliseconds, since the bound may be many years.
  if (std::chrono::duration_cast<std::chrono::milliseconds>(time_held_) > MostTimeHeld(spec()))
    return;
  deadline_ += step;
  running->end += step;
}

void CaseRun::WatchRest(Running& running) {
  if (!spec().check) return;
  // A rank that waits for the supervisor's own answer looks parked too.
  if (calls_.SeemsAtRest() && running.due_faults.empty()) {
    RankSet living;
    for (int rank = 0; rank < spec().world_size; ++rank) {
      if (Progress(rank).alive() && !Progress(rank).excused()) living.insert(rank);
    }
    if (const auto look = running.second_look.Advance(calls_, living)) send_(kAllRanks, *look);
  }
  for (const int rank : running.due_faults.empty() ? calls_.TakeRanksToGiveWay() : RankSet())
    send_(rank, GiveWay{});
  if (running.due_faults.empty()) Answer(calls_.BufferSends());
  if (running.cycle.Advance(calls_, now_) && !debug_.patient()) {
    suspicion_ = recorder_.record();
    suspicion_->suspected_cycle = running.cycle.Lasting(calls_);
  }
}

void CaseRun::NoteDeadline(const Running& running) {
  const auto& cycle = recorder_.record().suspected_cycle = running.cycle.Lasting(calls_);
  recorder_.Note(kAllRanks, DeadlinePassed{cycle ? cycle->ranks : RankSet()});
}

void CaseRun::AdvanceDiagnosed(bool timed_out) {
  if (!All(&RankProgress::over) || Any(&RankProgress::crashed)) {
    if (!HoldForDebugger(true)) TakeStacksOfRanks(timed_out);
    return;
  }
  const bool on_failure = spec().debug == DebugMode::kFailure;
  if (!HoldForDebugger(on_failure && IsFailure(recorder_.record())) || !on_failure) ReleaseRanks();
}

void CaseRun::Advance(Releasing& releasing) {
  bool all_leave = true;
  for (int rank = 0; rank < spec().world_size; ++rank)
    all_leave = all_leave && (releasing.leaving.contains(rank) || !Progress(rank).alive());
  if (releasing.has_late_calls &&
      (all_leave || (spec().check && calls_.AtRest()) || now_ >= deadline_)) {
    releasing.has_late_calls = false;
    // An earlier finding would be found again.
    if (!recorder_.HasFinding()) Diagnose();
    if (all_leave) {
      send_(kAllRanks, Proceed{kAllAreLeaving});
    } else if (now_ < deadline_) {
      TakeStacksOfRanks(false);
      return;
    }
  }
  // A rank that crashes waits to be killed.
  if (!Any(&RankProgress::alive) && !All(&RankProgress::exited)) {
    StopRanks();
  } else if (now_ >= deadline_) {
    recorder_.Note(kAllRanks, DeadlinePassed{});
    TakeStacksOfRanks(false);
  }
}

// A rank that dies takes with it what it has sent and its peers have not yet read. So that they see
// the fault at its own call and not at the one before, it waits for them to come as far.
void CaseRun::FireDueFaults(Running& running) {
  if (running.due_faults.empty()) return;
  bool peers_wait = true;
  for (int rank = 0; rank < spec().world_size; ++rank)
    peers_wait = peers_wait && (running.due_faults.contains(rank) || calls_.WaitsForOthers(rank));
  for (auto& [rank, due] : std::exchange(running.due_faults, {})) {
    const Clock::time_point latest = due.latest.value_or(After(kFaultPatience));
    if ((!peers_wait || calls_.HasQueuedCalls(rank)) && now_ < latest) {
      running.due_faults[rank] = {due.index, latest};
      continue;
    }
    recorder_.Note(rank, FaultFired{due.index, true});
    Progress(rank).Excuse();
    send_(rank, Proceed{kFaultMayFire});
    Answer(calls_.Excuse(rank));
    for (Finding& finding : values_.Excuse(rank)) recorder_.Note(kAllRanks, std::move(finding));
  }
}

// Whether the case cannot pass any more, and ranks may be waiting in vain.
bool CaseRun::IsLost(Running& running) const {
  // Without the checks there is no proof that peers wait in vain, but the case has failed anyway.
  if (!spec().check && calls_.AllFinishedOrStuck() &&
      Any([](const RankProgress& r) { return r.finished() && r.failed_or_skipped(); }))
    running.lost = true;
  // Ranks that have come as far as the test would wait for ever for one that has left before it.
  // Doom may pass, since the test may yet abort the call in question.
  return running.lost || Any(&RankProgress::lost) ||
         (Any(&RankProgress::left_before_test) && Any(&RankProgress::joined)) ||
         (spec().check && calls_.Doomed());
}

CaseRun::Clock::time_point CaseRun::EndOfGrace(const Running& running, bool lost) const {
  if (debug_.patient()) return deadline_;
  if (Any(&RankProgress::in_sanitizer) && !lost)
    return std::min(running.end, After(kSanitizerGrace));
  // What a slow rank is yet to do may be the expected failure, or one beside it.
  const bool is_open = !lost || (!spec().expected_failure.empty() && !running.beyond_proof &&
                                 !calls_.AllFinishedOrWaiting());
  return is_open ? deadline_ : std::min(running.end, After(kFailureGrace));
}

CaseRun::Clock::time_point CaseRun::After(std::chrono::milliseconds wait) const {
  return now_ + Scale(wait, std::max(1.0, spec().timeout_scale));
}

bool CaseRun::AtRest() const {
  if (spec().check) return calls_.AtRest();
  return debug_.patient() && calls_.AllFinishedOrStuck() &&
         (std::get<Running>(state_).lost || Any(&RankProgress::lost));
}

// Whether the ranks are to stay as they are.
bool CaseRun::HoldForDebugger(bool failed) {
  if (spec().debug != DebugMode::kOff) recorder_.record().overtakings = turns_.overtakings();
  if (auto news = debug_.Advance(failed, recorder_.record())) debug_news_ = std::move(news);
  return debug_.holds();
}

void CaseRun::OnDebuggerGone() {
  debug_.OnDebuggerGone();
  send_(kAllRanks, Proceed{kDebuggerIsGone});
}

void CaseRun::NotePortability() {
  for (Finding& finding : calls_.PortabilityFindings()) {
    if (!parts_.IsNews(finding)) continue;
    if (spec().nccl_rules == RulesMode::kWarn) {
      recorder_.record().warnings.push_back(std::move(finding));
    } else {
      recorder_.Note(kAllRanks, std::move(finding));
    }
  }
}

void CaseRun::Diagnose() {
  turns_.LetGo();
  recorder_.record().overtakings = turns_.overtakings();
  recorder_.record().file_points = turns_.most_file_points();
  if (spec().check) {
    if (auto finding = calls_.Diagnose()) recorder_.Note(kAllRanks, std::move(*finding));
    recorder_.record().encounters = calls_.ListEncounters();
    if (auto finding = calls_.FindRefusedMismatch()) recorder_.Note(kAllRanks, std::move(*finding));
  }
  NotePortability();
  if (!All([](const RankProgress& r) { return r.finished() || r.excused(); })) return;
  for (Finding& finding : values_.Unreached()) recorder_.Note(kAllRanks, std::move(finding));
}

void CaseRun::ReleaseRanks() {
  const bool keep = All(&RankProgress::reusable) && recorder_.AllIsWell();
  recorder_.Note(kAllRanks, Released{});
  for (int rank = 0; rank < spec().world_size; ++rank) {
    if (Progress(rank).excused()) {
      send_(rank, Stop{});
    } else if (Progress(rank).alive()) {
      calls_.Reopen(rank);
    }
  }
  send_(kAllRanks, keep ? Command(Keep{}) : Command(Release{}));
  Enter(Releasing{keep});
}

void CaseRun::TakeStacksOfRanks(bool timed_out) {
  const bool exiting = std::holds_alternative<Releasing>(state_);
  // On a GPU the ranks abort their communicators as they answer.
  const bool wanted = timed_out || Any(&RankProgress::calls_for_stacks) ||
                      recorder_.record().platform.value_or(Platform()).device == DeviceKind::kGpu;
  RankSet asked;
  for (int rank = 0; rank < spec().world_size; ++rank) {
    if (!(exiting ? Progress(rank).alive() : wanted && Progress(rank).listens())) continue;
    asked.insert(rank);
    send_(rank, TakeStacks{});
  }
  Enter(TakingStacks{now_ + kStacksPatience, std::move(asked), timed_out, {}});
}

void CaseRun::StopRanks() {
  if (const auto* taking = std::get_if<TakingStacks>(&state_);
      taking != nullptr && taking->timed_out && spec().check)
    recorder_.record().last_calls = calls_.Table(taking->awaited);
  send_(kAllRanks, Stop{});
  Enter(Stopping{now_ + kParentPatience});
}

void CaseRun::Interrupt(int signal, Clock::time_point now) {
  now_ = now;
  // They are about to be stopped. `timeout`, for one, sends its signal twice.
  if (spec().is_program && std::holds_alternative<TakingStacks>(state_)) return;
  // A program has no deadline at which its stacks would be shown.
  const bool takes_stacks = spec().is_program && std::holds_alternative<Running>(state_);
  recorder_.Note(kAllRanks, Interrupted{signal, takes_stacks});
  if (takes_stacks) {
    TakeStacksOfRanks(true);
  } else if (!std::holds_alternative<Stopping>(state_) && !done()) {
    StopRanks();
  }
}

void CaseRun::Abandon(const std::string& reason) {
  recorder_.Note(kAllRanks, SetupFailed{reason});
  Enter(Done{});
}

void CaseRun::LoseMachine(int rank, const std::string& reason) {
  recorder_.Note(rank, SetupFailed{reason, true});
  send_(kAllRanks, Stop{});
  Enter(Done{});
}

CaseRecord CaseRun::Close() && {
  assert(done());
  return std::move(recorder_).Close();
}

}  // namespace ranktest::internal
