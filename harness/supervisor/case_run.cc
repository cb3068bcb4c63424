#include "harness/supervisor/case_run.h"

#include <algorithm>
#include <csignal>
#include <utility>

#include "harness/model/limits.h"

namespace ranktest::internal {
namespace {

// Reached only if something is badly wrong: ranks that cannot answer are known and not waited for.
constexpr std::chrono::seconds kStacksPatience{2};
constexpr std::chrono::seconds kKeeperPatience{20};

}  // namespace

CaseRun::CaseRun(const CaseSpec& spec, Clock::time_point now, Send send)
    : send_(std::move(send)),
      chronicle_(spec),
      calls_(spec.world_size, spec.check && spec.allows_nccl && spec.nccl_rules != RulesMode::kOff),
      values_(spec.world_size),
      ranks_(static_cast<std::size_t>(spec.world_size)),
      deadline_(now + spec.timeout),
      wake_time_(deadline_) {}

void CaseRun::OnEvent(int rank, Event event) {
  if (rank == kAllRanks) {
    if (auto* failed = std::get_if<SetupFailed>(&event)) chronicle_.Note(rank, std::move(*failed));
    if (std::holds_alternative<Cleared>(event)) {
      // One that could not even start the ranks may be no keeper at all.
      cleared_ = over_ > 0;
      stage_ = Stage::kDone;
    }
    return;
  }
  RankState& state = ranks_.at(static_cast<std::size_t>(rank));
  chronicle_.Add(rank, event);
  Track(rank, state, event);
  if (diagnosed_) return;
  if (auto* shared = std::get_if<ValueShared>(&event)) {
    if (auto finding = values_.Add(rank, std::move(*shared)))
      chronicle_.Note(kAllRanks, std::move(*finding));
    return;
  }
  for (const Recorded& completed : calls_.Apply(rank, event)) {
    if (IsServedBySupervisor(completed.call->kind))
      send_(completed.rank, Proceed{completed.call->number});
  }
}

void CaseRun::Track(int rank, RankState& state, const Event& event) {
  const auto is_over = [&] { return state.finished || state.crashed || state.exited; };
  const bool was_over = is_over();
  std::visit(Overloaded{[&](const PhaseEntered& entered) {
                          state.phase = entered.phase;
                          if (entered.phase == Phase::kJoining && ++joining_ == ranks_.size())
                            send_(kAllRanks, Proceed{0});
                        },
                        [&](const Failed& failed) {
                          state.failed = true;
                          lost_ = lost_ || failed.fatal;
                        },
                        [&](const Skipped&) { state.failed = skipped_ = true; },
                        [&](const SetupFailed&) { lost_ = true; },
                        [&](const Finished& finished) {
                          state.finished = true;
                          // Ranks that have come as far as the test would wait for this one for
                          // ever.
                          if (!finished.ran_test) left_before_test_ = true;
                        },
                        [&](const Crashed& crashed) {
                          stacks_wanted_ = true;
                          if (crashed.signal == SIGSEGV) HintAtNullWork(rank);
                          if (crashed.fatal) state.crashed = lost_ = true;
                        },
                        [&](const Exited&) {
                          stacks_wanted_ = stacks_wanted_ || !state.finished;
                          state.exited = lost_ = true;
                          state.asked = false;
                        },
                        [&](const Suspended& change) { state.suspended = change.suspended; },
                        [&](const StacksTaken& stacks) {
                          state.asked = false;
                          awaited_[rank] = stacks.awaited;
                        },
                        [](const auto&) {}},
             event);
  if (!was_over && is_over()) ++over_;
}

void CaseRun::HintAtNullWork(int rank) {
  const Call* const call = calls_.LastCall(rank);
  if (call == nullptr || !spec().allows_nccl || spec().nccl_rules != RulesMode::kError) return;
  if (call->async && (call->batch == 0 || !IsPointToPoint(call->kind))) return;
  chronicle_.record().death_hints[rank] =
      "Its last call, " + std::string(CallName(call->kind)) +
      ", returned a null Work, as NCCL does " +
      (call->async ? "within a batch." : "for asyncOp = false.");
}

void CaseRun::Advance(Clock::time_point now) {
  const auto any_rank = [this](auto holds) { return std::ranges::any_of(ranks_, holds); };
  if (stage_ == Stage::kRunning) Run(now);
  if (stage_ == Stage::kReleased) {
    const bool halted = stacks_wanted_ &&
                        !any_rank([](const RankState& r) { return !r.crashed && !r.exited; }) &&
                        any_rank([](const RankState& r) { return !r.exited; });
    if (!halted && now >= deadline_) chronicle_.Note(kAllRanks, DeadlinePassed{});
    if (halted || now >= deadline_) StopRanks(now);
  }
  if (stage_ == Stage::kTakingStacks && (now >= wake_time_ || !any_rank([](const RankState& r) {
                                           return r.asked && !r.suspended;
                                         }))) {
    StopRanks(now);
  }
  if (stage_ == Stage::kStopping && now >= wake_time_) {
    Abandon("the ranks were still there " + FormatDuration(kKeeperPatience) +
            " after they were killed.");
  }
}

void CaseRun::Run(Clock::time_point now) {
  if (over_ == ranks_.size() && std::ranges::none_of(ranks_, &RankState::crashed)) {
    Diagnose();
    chronicle_.Note(kAllRanks, Released{});
    send_(kAllRanks, Release{});
    stage_ = Stage::kReleased;
    wake_time_ = deadline_;
    return;
  }
  lost_ = lost_ || (left_before_test_ && joining_ > 0) ||
          (spec().check ? calls_.Doomed() : PeersWaitForFailedRank());
  if (now >= deadline_ && !lost_) {
    chronicle_.Note(kAllRanks, DeadlinePassed{});
    timed_out_ = stacks_wanted_ = true;
  }
  if (lost_) {
    StartGrace(now, kFailureGrace);
  } else if (skipped_ && !std::ranges::all_of(ranks_, &RankState::failed)) {
    StartGrace(now, kSkipGrace);
  } else {
    // If all ranks have come to skip, they have their whole time again.
    wake_time_ = deadline_;
  }
  if (now >= wake_time_ || over_ == ranks_.size() || (spec().check && calls_.AtRest()))
    WindDown(now);
}

// Without the checks there is no proof that they wait in vain, but the case has failed anyway.
bool CaseRun::PeersWaitForFailedRank() const {
  return calls_.AllFinishedOrStuck() &&
         std::ranges::any_of(ranks_, [](const RankState& r) { return r.finished && r.failed; });
}

void CaseRun::StartGrace(Clock::time_point now, std::chrono::milliseconds grace) {
  wake_time_ = std::min(wake_time_, now + Scale(grace, std::max(1.0, spec().timeout_scale)));
}

void CaseRun::Diagnose() {
  diagnosed_ = true;
  if (auto finding = spec().check ? calls_.Diagnose() : std::nullopt)
    chronicle_.Note(kAllRanks, std::move(*finding));
  for (Finding& finding : calls_.PortabilityFindings()) {
    if (spec().nccl_rules == RulesMode::kWarn) {
      chronicle_.record().warnings.push_back(std::move(finding));
    } else {
      chronicle_.Note(kAllRanks, std::move(finding));
    }
  }
  if (!std::ranges::all_of(ranks_, &RankState::finished)) return;
  for (Finding& finding : values_.Unreached()) chronicle_.Note(kAllRanks, std::move(finding));
}

void CaseRun::WindDown(Clock::time_point now) {
  Diagnose();
  stacks_wanted_ = stacks_wanted_ || chronicle_.record().backend == BackendKind::kNccl;
  stage_ = Stage::kTakingStacks;
  wake_time_ = now + kStacksPatience;
  for (int rank = 0; RankState& state : ranks_) {
    state.asked = stacks_wanted_ && state.phase != Phase::kStarting && !state.finished &&
                  !state.crashed && !state.exited;
    if (state.asked) send_(rank, TakeStacks{});
    ++rank;
  }
}

void CaseRun::StopRanks(Clock::time_point now) {
  if (timed_out_ && spec().check) chronicle_.record().last_calls = calls_.Table(awaited_);
  diagnosed_ = true;
  send_(kAllRanks, Stop{});
  stage_ = Stage::kStopping;
  wake_time_ = now + kKeeperPatience;
}

void CaseRun::Interrupt(int signal, Clock::time_point now) {
  chronicle_.Note(kAllRanks, Interrupted{signal});
  if (stage_ < Stage::kStopping) StopRanks(now);
}

void CaseRun::Abandon(const std::string& reason) {
  chronicle_.Note(kAllRanks, SetupFailed{reason});
  stage_ = Stage::kDone;
}

CaseRecord CaseRun::Close() && { return std::move(chronicle_).Close(); }

}  // namespace ranktest::internal
