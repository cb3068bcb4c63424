#include "harness/supervisor/case_run.h"

#include <algorithm>
#include <csignal>
#include <utility>

#include "harness/base/limits.h"
#include "harness/verdict/verdict.h"

namespace ranktest::internal {
namespace {

// Reached only if something is badly wrong: ranks that cannot answer are known and not waited for.
constexpr std::chrono::seconds kStacksPatience{2};
constexpr std::chrono::seconds kHostPatience{20};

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
      debug_(spec),
      ranks_(static_cast<std::size_t>(spec.world_size)),
      now_(now),
      deadline_(now + TimeAllowed(spec)),
      grace_end_(deadline_),
      wake_time_(deadline_) {}

void CaseRun::UseKeptRanks() {
  for (int rank = 0; rank < spec().world_size; ++rank) OnEvent(rank, PhaseEntered{Phase::kIdle});
}

void CaseRun::ReleaseKeptRanks() {
  UseKeptRanks();
  diagnosed_ = true;
  ReleaseRanks();
}

void CaseRun::OnEvent(int rank, Event event) {
  if (rank == kAllRanks) {
    if (auto* failed = std::get_if<SetupFailed>(&event)) {
      recorder_.Note(rank, std::move(*failed));
      lost_ = true;
    }
    if (std::holds_alternative<Cleared>(event)) {
      // One that could not even start the ranks may be no rank host at all.
      cleared_ = over_ > 0 && (keeping_ || std::ranges::all_of(ranks_, &RankState::exited));
      stage_ = Stage::kDone;
    }
    return;
  }
  RankState& state = ranks_.at(static_cast<std::size_t>(rank));
  // What its other threads still do is no part of the test.
  if (state.excused && !std::holds_alternative<Exited>(event)) return;
  if (const auto* chosen = std::get_if<PlatformChosen>(&event)) OnPlatform(chosen->platform);
  recorder_.Add(rank, event);
  Track(rank, state, event);
  debug_.OnEvent(rank, event);
  if (diagnosed_) return;
  // Time in which the run was suspended has put the deadline off, and the rank does not know.
  if (const auto* stuck = std::get_if<Stuck>(&event);
      stuck != nullptr &&
      stuck->first_timeout < std::chrono::floor<std::chrono::milliseconds>(deadline_ - now_))
    return;
  if (auto finding = values_.Apply(rank, event)) recorder_.Note(kAllRanks, std::move(*finding));
  Answer(calls_.Apply(rank, event));
}

void CaseRun::Answer(const std::vector<Recorded>& completed) {
  for (const Recorded& recorded : completed) {
    const Call& call = *recorded.call;
    if (!IsServedBySupervisor(call.kind)) continue;
    const auto lost = std::ranges::find_if(call.members, [this](int rank) {
      return ranks_.at(static_cast<std::size_t>(rank)).excused;
    });
    send_(recorded.rank, Proceed{call.number, lost == call.members.end() ? -1 : *lost});
  }
}

void CaseRun::Track(int rank, RankState& state, const Event& event) {
  const bool was_over = state.over();
  std::visit(Overloaded{[&](const PhaseEntered& entered) {
                          state.phase = entered.phase;
                          if (entered.phase == Phase::kJoining && ++joining_ == ranks_.size() &&
                              !failed_while_idle_)
                            send_(kAllRanks, Proceed{kAllHaveJoined});
                        },
                        [&](const Failed& failed) {
                          state.failed = true;
                          lost_ = lost_ || failed.fatal;
                        },
                        [&](const Skipped&) { state.failed = skipped_ = true; },
                        [&](const SetupFailed&) { lost_ = true; },
                        [&](const Finished& finished) {
                          state.finished = true;
                          state.reusable = finished.reusable;
                          // Ranks that have come as far as the test would wait for it for ever.
                          if (!finished.ran_test) left_before_test_ = true;
                        },
                        [&](const Crashed& crashed) { OnCrash(rank, state, crashed); },
                        [&](const FaultDue& due) { OnFaultDue(rank, due.index); },
                        [&](const WasReset&) { ++reset_; },
                        [&](const Exited&) {
                          state.exited = true;
                          state.asked = false;
                          if (state.excused) return;
                          stacks_wanted_ = stacks_wanted_ || !state.finished;
                          lost_ = true;
                        },
                        [&](const Suspended& change) { state.suspended = change.suspended; },
                        [&](const StacksTaken& stacks) {
                          state.asked = false;
                          awaited_[rank] = stacks.awaited;
                        },
                        [](const auto&) {}},
             event);
  if (!was_over && state.over()) ++over_;
  const bool died = state.crashed || state.exited;
  if (state.phase == Phase::kIdle && (died || state.failed)) failed_while_idle_ = lost_ = true;
  // Ranks are kept only together.
  if (died && std::exchange(keeping_, false)) send_(kAllRanks, Release{});
}

void CaseRun::OnCrash(int rank, RankState& state, const Crashed& crashed) {
  if (crashed.signal == 0) return;
  stacks_wanted_ = true;
  if (crashed.signal == SIGSEGV) HintAtNullWork(rank);
  if (crashed.fatal) state.crashed = lost_ = true;
  if (crashed.to_sanitizer) sanitizer_reporting_ = true;
}

// Under backend=auto each machine of a cluster counts its own GPUs.
void CaseRun::OnPlatform(const Platform& platform) {
  if (recorder_.record().platform.value_or(platform) == platform || std::exchange(lost_, true))
    return;
  recorder_.Note(kAllRanks,
                 SetupFailed{"only some of the machines have enough GPUs, so the ranks chose "
                             "different backends. Give --ranktest_backend=gloo or nccl."});
}

void CaseRun::OnFaultDue(int rank, std::uint64_t index) {
  if (IsLethal(spec().faults.at(index))) {
    due_.try_emplace(rank, DueFault{index, std::nullopt});
  } else {
    recorder_.Note(rank, FaultFired{index, false});
  }
}

// A rank that dies takes with it what it has sent and its peers have not yet read. So that they see
// the fault at its own call and not at the one before, it waits for them to come as far.
void CaseRun::FireDueFaults(Clock::time_point now) {
  if (due_.empty()) return;
  bool peers_wait = true;
  for (int rank = 0; rank < spec().world_size; ++rank)
    peers_wait = peers_wait && (due_.contains(rank) || calls_.WaitsForOthers(rank));
  for (auto due = due_.begin(); due != due_.end();) {
    const int rank = due->first;
    const auto latest = due->second.latest.value_or(now + Stretched(kFaultPatience));
    due->second.latest = latest;
    if (!peers_wait && now < latest) {
      wake_time_ = std::min(wake_time_, latest);
      ++due;
      continue;
    }
    recorder_.Note(rank, FaultFired{due->second.index, true});
    due = due_.erase(due);
    RankState& state = ranks_.at(static_cast<std::size_t>(rank));
    if (!state.over()) ++over_;
    state.excused = true;
    send_(rank, Proceed{kFaultMayFire});
    Answer(calls_.Excuse(rank));
    for (Finding& finding : values_.Excuse(rank)) recorder_.Note(kAllRanks, std::move(finding));
  }
}

void CaseRun::HintAtNullWork(int rank) {
  const Call* const call = calls_.LastCall(rank);
  if (call == nullptr || RulesFor(spec()) != Rules::kNccl || spec().nccl_rules != RulesMode::kError)
    return;
  if (call->async && (call->batch == 0 || !IsPointToPoint(call->kind))) return;
  recorder_.record().death_hints[rank] = "Its last call, " + std::string(CallName(call->kind)) +
                                         ", returned a null Work, as NCCL does " +
                                         (call->async ? "within a batch." : "for asyncOp = false.");
}

void CaseRun::Advance(Clock::time_point now) {
  now_ = now;
  const auto any_rank = [this](auto holds) { return std::ranges::any_of(ranks_, holds); };
  if (stage_ == Stage::kRunning) Run(now);
  if (stage_ == Stage::kReleased) {
    const bool halted = stacks_wanted_ &&
                        !any_rank([](const RankState& r) { return !r.crashed && !r.exited; }) &&
                        any_rank([](const RankState& r) { return !r.exited; });
    if (halted) {
      StopRanks(now);
    } else if (now >= deadline_) {
      recorder_.Note(kAllRanks, DeadlinePassed{});
      stacks_wanted_ = true;
      WindDown(now);
    }
  }
  if (stage_ == Stage::kTakingStacks && (now >= wake_time_ || !any_rank([](const RankState& r) {
                                           return r.asked && !r.suspended;
                                         }))) {
    StopRanks(now);
  }
  if (stage_ == Stage::kStopping && now >= wake_time_) {
    Abandon("the ranks were still there " + FormatDuration(kHostPatience) +
            " after they were killed.");
  }
}

void CaseRun::Run(Clock::time_point now) {
  wake_time_ = deadline_;
  FireDueFaults(now);
  if (over_ == ranks_.size() && std::ranges::none_of(ranks_, &RankState::crashed)) {
    Diagnose();
    if (!HoldForDebugger(spec().debug == DebugMode::kFailure && IsFailure(recorder_.record())) ||
        spec().debug != DebugMode::kFailure)
      ReleaseRanks();
    return;
  }
  lost_ =
      lost_ || (left_before_test_ && joining_ > 0) || (!spec().check && PeersWaitForFailedRank());
  // The test may yet abort the call that dooms it.
  const bool lost = lost_ || (spec().check && calls_.Doomed());
  if (now >= deadline_ && !lost && !sanitizer_reporting_) {
    recorder_.Note(kAllRanks, DeadlinePassed{});
    timed_out_ = stacks_wanted_ = true;
  }
  if (debug_.patient()) {
    grace_end_ = deadline_;
  } else if (lost) {
    grace_end_ = std::min(grace_end_, now + Stretched(kFailureGrace));
  } else if (sanitizer_reporting_) {
    grace_end_ = std::min(grace_end_, now + Stretched(kSanitizerGrace));
  } else {
    // If all ranks have come to skip, they have their whole time again.
    const bool partial_skip = skipped_ && !std::ranges::all_of(ranks_, [](const RankState& r) {
                                return r.failed || r.excused;
                              });
    grace_end_ = partial_skip ? std::min(grace_end_, now + Stretched(kSkipGrace)) : deadline_;
  }
  const bool at_end = diagnosed_ || now >= grace_end_ || AtRest();
  if (at_end) Diagnose();
  if (HoldForDebugger(at_end)) return;
  wake_time_ = std::min(wake_time_, grace_end_);
  if (at_end) WindDown(now);
}

bool CaseRun::AtRest() const {
  return over_ == ranks_.size() ||
         (spec().check ? calls_.AtRest()
                       : debug_.patient() && lost_ && calls_.AllFinishedOrStuck());
}

void CaseRun::ReleaseRanks() {
  keeping_ = std::ranges::all_of(ranks_, &RankState::reusable) && recorder_.AllIsWell();
  recorder_.Note(kAllRanks, Released{});
  for (int rank = 0; const RankState& state : ranks_) {
    if (state.excused) send_(rank, Stop{});
    ++rank;
  }
  send_(kAllRanks, keeping_ ? Command(Keep{}) : Command(Release{}));
  stage_ = Stage::kReleased;
}

// Whether the ranks are to stay as they are.
bool CaseRun::HoldForDebugger(bool failed) {
  if (auto news = debug_.Advance(failed, recorder_.record())) debug_news_ = std::move(news);
  return debug_.holds();
}

void CaseRun::OnDebuggerGone() {
  debug_.OnDebuggerGone();
  send_(kAllRanks, Proceed{kDebuggerIsGone});
}

// Without the checks there is no proof that they wait in vain, but the case has failed anyway.
bool CaseRun::PeersWaitForFailedRank() const {
  return calls_.AllFinishedOrStuck() &&
         std::ranges::any_of(ranks_, [](const RankState& r) { return r.finished && r.failed; });
}

std::chrono::milliseconds CaseRun::Stretched(std::chrono::milliseconds wait) const {
  return Scale(wait, std::max(1.0, spec().timeout_scale));
}

void CaseRun::Diagnose() {
  if (std::exchange(diagnosed_, true)) return;
  if (auto finding = spec().check ? calls_.Diagnose() : std::nullopt)
    recorder_.Note(kAllRanks, std::move(*finding));
  for (Finding& finding : calls_.PortabilityFindings()) {
    if (spec().nccl_rules == RulesMode::kWarn) {
      recorder_.record().warnings.push_back(std::move(finding));
    } else {
      recorder_.Note(kAllRanks, std::move(finding));
    }
  }
  if (!std::ranges::all_of(ranks_, [](const RankState& r) { return r.finished || r.excused; }))
    return;
  for (Finding& finding : values_.Unreached()) recorder_.Note(kAllRanks, std::move(finding));
}

void CaseRun::WindDown(Clock::time_point now) {
  stacks_wanted_ =
      stacks_wanted_ || recorder_.record().platform.value_or(Platform()).device == DeviceKind::kGpu;
  const bool exiting = std::exchange(stage_, Stage::kTakingStacks) == Stage::kReleased;
  wake_time_ = now + kStacksPatience;
  for (int rank = 0; RankState& state : ranks_) {
    const bool listens = state.phase != Phase::kStarting && state.phase != Phase::kIdle;
    state.asked =
        stacks_wanted_ && (exiting ? !state.exited && !state.crashed : listens && !state.over());
    if (state.asked) send_(rank, TakeStacks{});
    ++rank;
  }
}

void CaseRun::StopRanks(Clock::time_point now) {
  if (timed_out_ && spec().check) recorder_.record().last_calls = calls_.Table(awaited_);
  diagnosed_ = true;
  keeping_ = false;
  send_(kAllRanks, Stop{});
  stage_ = Stage::kStopping;
  wake_time_ = now + kHostPatience;
}

void CaseRun::Interrupt(int signal, Clock::time_point now) {
  recorder_.Note(kAllRanks, Interrupted{signal});
  if (stage_ < Stage::kStopping) StopRanks(now);
}

void CaseRun::Abandon(const std::string& reason) {
  recorder_.Note(kAllRanks, SetupFailed{reason});
  stage_ = Stage::kDone;
}

void CaseRun::LoseMachine(int rank, const std::string& reason) {
  recorder_.Note(rank, SetupFailed{reason, true});
  send_(kAllRanks, Stop{});
  stage_ = Stage::kDone;
}

CaseRecord CaseRun::Close() && { return std::move(recorder_).Close(); }

}  // namespace ranktest::internal
