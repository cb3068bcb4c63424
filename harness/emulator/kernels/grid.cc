#include "harness/emulator/kernels/grid.h"

#include <algorithm>
#include <cstring>

namespace ranktest::internal::ptx {

bool Grid::RunRound() {
  const Launch& launch = state_.launch;
  const U64 before = state_.polls;
  bool has_changed = false;
  for (auto next = resident_.begin(); next != resident_.end();) {
    const auto block = next++;
    // Its own earlier uses could not be told from those of other blocks.
    state_.global_races.Forget();
    state_.global_races.StartBlock();
    if (!block->Run()) continue;
    spare_.splice(spare_.begin(), resident_, block);
    has_changed = true;
  }
  // As many again may come to wait, so that a grid's barrier takes few rounds.
  const std::size_t most =
      std::min<std::size_t>(launch.most_resident_blocks, 2 * resident_.size() + 1);
  while (started_ < U64{launch.grid[0]} * launch.grid[1] * launch.grid[2] &&
         resident_.size() < most) {
    if (spare_.empty()) spare_.emplace_back(state_);
    spare_.front().Start(started_++);
    has_changed = true;
    if (spare_.front().Run()) {
      if (resident_.empty()) continue;
      break;
    }
    resident_.splice(resident_.end(), spare_, spare_.begin());
  }
  return std::exchange(last_polls_, state_.polls - before) != state_.polls - before || has_changed;
}

U64 Grid::Fingerprint() const {
  U64 print = 0;
  for (const Block& block : resident_) print = 31 * print + block.Fingerprint();
  return print;
}

Grid::State Grid::Run() {
  constexpr int kMostPatience = 1024;
  // Threads that count while they wait are never still, and the host must get its turn too.
  constexpr int kMostRoundsWithSameBlocks = 64;
  const U64 blocks = U64{state_.launch.grid[0]} * state_.launch.grid[1] * state_.launch.grid[2];
  for (int still = 0, rounds = 0; still < patience_; ++rounds) {
    const U64 ended = started_ - resident_.size();
    const U64 started = started_;
    still = RunRound() ? 0 : still + 1;
    if (resident_.empty() && started_ == blocks) return State::kEnded;
    if (started != started_ || ended != started_ - resident_.size()) rounds = 0;
    if (rounds > kMostRoundsWithSameBlocks + patience_) return State::kPolling;
  }
  const U64 before = Fingerprint();
  state_.polled.clear();
  state_.lists_polls = true;
  const bool has_changed = RunRound();
  state_.lists_polls = false;
  if (resident_.empty() && started_ == blocks) return State::kEnded;
  const bool waits = !has_changed && Fingerprint() == before;
  patience_ = waits || has_changed ? 2 : std::min(2 * patience_, kMostPatience);
  return waits ? State::kWaiting : State::kPolling;
}

bool Grid::HasPolledWordChanged() const {
  return std::ranges::any_of(state_.polled, [](const PolledWord& word) {
    return std::memcmp(word.data, &word.value, word.bytes) != 0;
  });
}

std::string_view Grid::LineOfPoll() const {
  return state_.kernel.lines[state_.last_poll == nullptr ? 0 : state_.last_poll->line];
}

}  // namespace ranktest::internal::ptx
