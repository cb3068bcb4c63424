#include "harness/runner/supervisor/turn_giver.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "harness/support/base/limits.h"

namespace ranktest::internal {

void TurnGiver::OnEvent(int rank, const Event& event) {
  RankState& state = State(rank);
  if (const auto* point = std::get_if<AtPoint>(&event)) {
    if (lets_go_ || state.stage == Stage::kRetired) {
      send_(rank, Turn{point->ticket});
      return;
    }
    held_.push_back({rank, *point});
    // An answer that is still to come will take this into account.
    if (state.stage != Stage::kAsked) state.stage = Stage::kStirred;
  } else if (const auto* quiet = std::get_if<Quiet>(&event);
             quiet != nullptr && state.stage == Stage::kAsked) {
    state.stage = Stage::kQuiet;
    state.quiet = *quiet;
    for (Point& held : held_) {
      if (held.thread() != last_) held.sleep += quiet->slept;
    }
  }
  // A queued call may end with no thread coming to a point. An answer that names it is out of date.
  if (const auto* completed = std::get_if<CallCompleted>(&event))
    state.ended.insert(completed->number);
  if (state.stage == Stage::kQuiet) {
    const auto has_ended = [&](std::uint64_t call) { return state.ended.contains(call); };
    if (std::ranges::any_of(state.quiet.awaited, has_ended)) state.stage = Stage::kStirred;
    state.ended.clear();
  }
  has_failed_ = has_failed_ || std::holds_alternative<Failed>(event) ||
                std::holds_alternative<Crashed>(event);
}

void TurnGiver::Retire(int rank) {
  State(rank).stage = Stage::kRetired;
  std::erase_if(held_, [&](const Point& point) {
    if (point.rank == rank) send_(rank, Turn{point.at.ticket});
    return point.rank == rank;
  });
}

void TurnGiver::LetGo() {
  lets_go_ = true;
  patience_ends_.reset();
  for (const Point& point : std::exchange(held_, {})) send_(point.rank, Turn{point.at.ticket});
}

bool TurnGiver::holds_work() const {
  return std::ranges::any_of(held_, [](const Point& p) { return p.at.kind != PointKind::kPoll; });
}

void TurnGiver::Advance(const CallChecker& calls, Clock::time_point now) {
  if (held_.empty()) patience_ends_.reset();
  if (held_.empty() || !AreAllQuiet(calls, now)) return;
  NumberThreads();
  const auto chosen = Choose(calls);
  const Point point = std::move(*chosen);
  held_.erase(chosen);
  NoteOvertaking(point);
  send_(point.rank, Turn{point.at.ticket, ChooseSource(point, calls)});
  ++turns_;
  Thread& thread = threads_.at(point.thread());
  ++thread.turns;
  if (point.at.kind != PointKind::kPoll)
    thread.file_points = IsAtFile(point.at.kind) ? thread.file_points + 1 : 0;
  most_file_points_ = std::max(most_file_points_, thread.file_points);
  last_ = point.thread();
  for (Point& held : held_) ++held.turns;
  for (RankState& state : ranks_) state.has_seen_store = false;
  Ask(point.rank);
}

void TurnGiver::Ask(int rank) {
  State(rank).stage = Stage::kAsked;
  send_(rank, TellWhenQuiet{});
}

std::vector<std::uint64_t> TurnGiver::Completing(int rank, const CallChecker& calls) {
  std::vector<std::uint64_t> completing = State(rank).quiet.awaited;
  std::erase_if(completing, [&](std::uint64_t call) {
    const auto has_come = [&](const Point& point) {
      return point.rank == rank && point.at.kind == PointKind::kAfterWait && point.at.call == call;
    };
    return State(rank).overdue.contains(call) || calls.LacksPartner(rank, call) ||
           std::ranges::any_of(held_, has_come);
  });
  return completing;
}

bool TurnGiver::AreAllQuiet(const CallChecker& calls, Clock::time_point now) {
  const auto all = [this](const auto& holds) {
    bool result = true;
    for (int rank = 0; std::cmp_less(rank, ranks_.size()); ++rank)
      result = (State(rank).stage == Stage::kRetired || holds(rank, State(rank))) && result;
    return result;
  };
  const auto has_answered = [this](int rank, const RankState& state) {
    if (state.stage == Stage::kStirred) Ask(rank);
    return state.stage == Stage::kQuiet;
  };
  // A call that has its partners may still depend on a thread that is held.
  const bool is_overdue = patience_ends_ && now >= *patience_ends_;
  const auto expects_nothing = [&](int rank, RankState& state) {
    const std::vector<std::uint64_t> completing = Completing(rank, calls);
    if (is_overdue && !completing.empty()) {
      state.overdue.insert(completing.begin(), completing.end());
      Ask(rank);
    }
    return completing.empty();
  };
  // Last, when nobody is writing to the store any more.
  const auto misses_its_key = [this](int rank, RankState& state) {
    if (!state.quiet.waits_on_store || std::exchange(state.has_seen_store, true)) return true;
    Ask(rank);
    return false;
  };
  const auto patience = std::exchange(patience_ends_, std::nullopt);
  if (!all(has_answered)) return false;
  if (all(expects_nothing)) return all(misses_its_key);
  if (!is_overdue) patience_ends_ = patience.value_or(now + kTurnPatience);
  return false;
}

// By their ids, which rise as they are started, since they may have come in any order.
void TurnGiver::NumberThreads() {
  std::set<ThreadKey> keys;
  for (const Point& point : held_) keys.insert(point.thread());
  for (const ThreadKey& key : keys) {
    const auto [entry, is_new] = threads_.try_emplace(key);
    if (is_new && key.second != 0) entry->second.number = ++State(key.first).threads;
  }
}

const TurnGiver::Point* TurnGiver::Paused() const {
  const auto first = std::ranges::find_if(held_, [this](const Point& point) {
    return IsAtFile(point.at.kind) &&
           std::cmp_equal(threads_.at(point.thread()).file_points, schedule_.number);
  });
  return schedule_.kind == Schedule::Kind::kPaused && first != held_.end() ? &*first : nullptr;
}

std::vector<TurnGiver::Point>::iterator TurnGiver::Choose(const CallChecker& calls) {
  constexpr int kMostPassedOver = 1000;
  const auto starved = std::ranges::find_if(held_, [](const Point& point) {
    return point.sleep >= kTurnPatience || point.turns >= kMostPassedOver;
  });
  // Such as a heartbeat, which would never leave the others a turn.
  if (starved != held_.end() && last_) {
    threads_.at(*last_).demoted = turns_;
    for (Point& point : held_) point = {point.rank, point.at};
  }
  const Point* const paused = Paused();
  const auto rank_of = [&](const Point& point) {
    const Thread& thread = threads_.at(point.thread());
    // Polls take turns, and are of no use before something else has happened.
    if (point.at.kind == PointKind::kPoll) return std::tuple(0, ~thread.turns, std::uint64_t{0});
    if (thread.demoted != 0) return std::tuple(1, ~thread.demoted, std::uint64_t{0});
    if (paused != nullptr && (&point == paused || point.at.kind == PointKind::kFileChanged))
      return std::tuple(2, std::uint64_t{&point == paused ? 1U : 0U}, std::uint64_t{0});
    // Whether Gloo ends a call before all its members have come is a matter of timing.
    const bool is_early =
        point.at.kind == PointKind::kAfterWait && calls.LacksPartner(point.rank, point.at.call);
    return std::tuple(is_early ? 2 : 3,
                      Priority(schedule_, point.rank, thread.number, thread.turns), ~point.at.call);
  };
  if (starved != held_.end() && starved->at.kind == PointKind::kPoll) return starved;
  return std::ranges::max_element(held_, {}, rank_of);
}

int TurnGiver::ChooseSource(const Point& point, const CallChecker& calls) const {
  if (point.at.wildcard_group == kNoGroup) return -1;
  const std::map<int, int> senders =
      calls.WaitingSenders(point.rank, point.at.wildcard_group, point.at.tag);
  if (senders.size() < 2) return -1;
  const std::uint64_t nth = threads_.at(point.thread()).turns;
  return std::ranges::max_element(
             senders, {},
             [&](const auto& sender) { return Priority(schedule_, sender.second, 0, nth); })
      ->first;
}

void TurnGiver::NoteOvertaking(const Point& chosen) {
  constexpr std::size_t kMostKept = 4;
  Overtaking overtaking{chosen.rank, chosen.at.thread != 0, chosen.at.kind, chosen.at.call,
                        {},          chosen.at.file};
  for (const Point& point : held_) {
    if (point.at.kind != PointKind::kPoll) overtaking.passed.insert(point.rank);
    if (IsAtFile(point.at.kind) && overtaking.waiting_at_file.empty()) {
      overtaking.waiting_rank = point.rank;
      overtaking.waiting_at_file = point.at.file;
    }
  }
  if (has_failed_ || overtaking.passed.empty() || chosen.at.kind == PointKind::kPoll) return;
  // It has been ahead of these since its last turn.
  if (last_ == chosen.thread() && !overtakings_.empty() &&
      overtakings_.back().rank == chosen.rank && overtakings_.back().passed == overtaking.passed &&
      std::ranges::all_of(held_, [](const Point& point) { return point.turns > 0; }))
    return;
  overtakings_.push_back(std::move(overtaking));
  if (overtakings_.size() > kMostKept) overtakings_.erase(overtakings_.begin());
}

}  // namespace ranktest::internal
