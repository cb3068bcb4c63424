// Compares the search for circles with a plain play-through of seeded random programs.

#include "harness/runner/check/call_order.h"

#include <algorithm>
#include <random>

#include <gtest/gtest.h>

#include "tests/tools/rounds.h"

namespace ranktest::internal {
namespace {

constexpr int kLanes = 3;
constexpr int kMatches = 5;
using LaneProgram = std::array<std::vector<std::vector<int>>, kLanes>;  // Steps of matches.

// Each match has a call in two lanes. A few of them change places, or share a step.
LaneProgram RandomLanes(std::mt19937& dice) {
  std::array<std::vector<int>, kLanes> calls;
  for (int match = 0; match < kMatches; ++match) {
    const auto first = dice() % kLanes;
    calls.at(first).push_back(match);
    calls.at((first + 1 + dice() % 2) % kLanes).push_back(match);
  }
  LaneProgram program;
  for (std::size_t lane = 0; lane < kLanes; ++lane) {
    if (dice() % 3 == 0) std::ranges::shuffle(calls.at(lane), dice);
    for (const int match : calls.at(lane)) {
      if (program.at(lane).empty() || dice() % 3 != 0) program.at(lane).emplace_back();
      program.at(lane).back().push_back(match);
    }
  }
  return program;
}

bool Hangs(LaneProgram program) {
  for (int round = 0; round < kMatches * kMatches; ++round) {
    const auto has_it = [&](const auto& steps) {
      return !steps.empty() && std::ranges::count(steps.front(), round % kMatches) > 0;
    };
    if (std::ranges::count_if(program, has_it) < 2) continue;
    for (auto& steps : program) {
      if (has_it(steps) && std::erase(steps.front(), round % kMatches) > 0 && steps.front().empty())
        steps.erase(steps.begin());
    }
  }
  return std::ranges::any_of(program, [](const auto& steps) { return !steps.empty(); });
}

TEST(CallOrderProperty, ItFindsACircleExactlyWhereThePlayHangs) {
  const int programs = Rounds(3000);
  int hanging = 0;
  for (int seed = 0; seed < programs; ++seed) {
    std::mt19937 dice(static_cast<std::uint32_t>(seed));
    const LaneProgram program = RandomLanes(dice);
    CallOrder order;
    for (int lane = 0; const auto& steps : program) {
      for (int step = 0; const std::vector<int>& matches : steps) {
        for (const int match : matches)
          order.Add({lane, 0}, {0, step}, {nullptr, match, 0, 0, 2}, {});
        ++step;
      }
      ++lane;
    }
    ASSERT_EQ(!order.Circle().empty(), Hangs(program)) << "seed " << seed;
    hanging += Hangs(program) ? 1 : 0;
  }
  EXPECT_GT(hanging, programs / 5);
  EXPECT_LT(hanging, programs * 4 / 5);
}

TEST(CallOrder, ACallWhosePartnerNeverCameIsNoCircle) {
  CallOrder order;
  order.Add({0, 0}, {0, 0}, {nullptr, 0, 0, 0, 2}, {});
  for (const int lane : {0, 1}) order.Add({lane, 0}, {0, 1}, {nullptr, 1, 0, 0, 2}, {});
  EXPECT_TRUE(order.Circle().empty());
}

}  // namespace
}  // namespace ranktest::internal
