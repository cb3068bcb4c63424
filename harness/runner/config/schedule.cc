#include "harness/runner/config/schedule.h"

#include <array>
#include <random>

#include "harness/runner/config/settings.h"
#include "harness/runner/config/value_parsing.h"
#include "harness/support/base/limits.h"
#include "harness/support/base/text.h"

namespace ranktest::internal {
namespace {

constexpr auto kKindNames =
    std::to_array<std::string_view>({"", "ahead", "behind", "random", "paused"});

std::string StartOfToken(const Schedule& schedule) {
  return "v" + std::to_string(schedule.version) + "-" +
         std::string(kKindNames.at(static_cast<std::size_t>(schedule.kind)));
}

// The standard fixes seed_seq's results.
std::uint64_t Draw(std::uint64_t seed, std::uint64_t thread, std::uint64_t period) {
  std::seed_seq mixer{seed, seed >> 32, thread, period};
  std::array<std::uint32_t, 1> dice{};
  mixer.generate(dice.begin(), dice.end());
  return dice[0];
}

}  // namespace

Schedule NthSchedule(int n, int world_size, std::uint64_t seed, int file_points) {
  const auto index = static_cast<std::uint64_t>(n);
  if (const int later = n - 2 * world_size;
      later >= 0 && later % 2 == 0 && later / 2 + 1 < file_points)
    return {Schedule::Kind::kPaused, static_cast<std::uint64_t>(later / 2 + 1)};
  if (n >= 2 * world_size) return {Schedule::Kind::kRandom, seed * kMaxSchedules + index};
  return {n % 2 == 0 ? Schedule::Kind::kAhead : Schedule::Kind::kBehind, index / 2};
}

std::uint64_t Priority(const Schedule& schedule, int rank, int thread, std::uint64_t nth) {
  constexpr std::uint64_t kPerRank = std::uint64_t{1} << 20;
  constexpr std::uint64_t kMiddle = std::uint64_t{1} << 40;
  const auto r = static_cast<std::uint64_t>(rank);
  const auto t = static_cast<std::uint64_t>(thread) % kPerRank;
  // The rank that is singled out takes its threads in the other order than the rest do.
  if (schedule.kind == Schedule::Kind::kAhead)
    return r == schedule.number ? 2 * kMiddle - t : kMiddle - r * kPerRank + t;
  if (schedule.kind == Schedule::Kind::kBehind)
    return r == schedule.number ? 1 + t : kMiddle + r * kPerRank - t;
  if (schedule.kind == Schedule::Kind::kPaused) return kMiddle - r * kPerRank - t;
  // A thread keeps its priority for some turns, since most races need one to get well ahead.
  constexpr std::array<std::uint64_t, 4> kTurns{1, 2, 5, 16};
  const std::uint64_t who = r * kPerRank + t;
  const std::uint64_t turns = kTurns.at(schedule.number % kTurns.size());
  return 1 + Draw(schedule.number, who, 1 + (nth + Draw(schedule.number, who, 0)) / turns);
}

std::string TokenOf(const Schedule& schedule) {
  return StartOfToken(schedule) + std::to_string(schedule.number);
}

Schedule ParseSchedule(std::string_view token) {
  const std::string word = Lower(token);
  if (word.empty()) return {};
  using enum Schedule::Kind;
  for (Schedule schedule : {Schedule{kAhead, 0, 1},
                            {kBehind, 0, 1},
                            {kRandom, 0, 1},
                            {kAhead},
                            {kBehind},
                            {kRandom},
                            {kPaused}}) {
    const std::string start = StartOfToken(schedule);
    if (!word.starts_with(start) || word.size() == start.size() ||
        word.find_first_not_of("0123456789", start.size()) != std::string::npos)
      continue;
    schedule.number = ParseWhole(word.substr(start.size()), 0, UINT64_MAX);
    return schedule;
  }
  throw UsageError(
      "It takes a token from a rerun line, such as v2-ahead0, v2-behind1 or v2-random7.");
}

}  // namespace ranktest::internal
