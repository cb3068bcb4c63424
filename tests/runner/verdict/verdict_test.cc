#include "harness/runner/verdict/verdict.h"

#include <algorithm>
#include <deque>
#include <numeric>
#include <random>

#include <gmock/gmock.h>

#include "tests/tools/rounds.h"

namespace ranktest::internal {
namespace {

Verdict JudgeRanks(int world_size, const History& history) {
  CaseSpec spec;
  spec.world_size = world_size;
  return Judge(spec, history);
}

Failed FailedWith(std::string message, bool fatal = false, std::uint64_t before = 0) {
  return {"test.cc", 1, std::move(message), fatal, before};
}

TEST(Verdict, ACrashThatHangsInAnotherHandlerComesBeforeTheTimeout) {
  const Verdict verdict = JudgeRanks(2, {{1, Crashed{11, false, "", ""}},
                                         {kAllRanks, DeadlinePassed{}},
                                         {0, Exited{0, 9, true}},
                                         {1, Exited{0, 9, true}}});
  EXPECT_EQ(verdict.failures.front().cause, Cause::kCrash);
  EXPECT_EQ(verdict.culprits, RankSet{1});
}

Fact RandomMishap(std::mt19937& dice) {
  const std::vector<Fact> mishaps{FailedWith("one"),
                                  FailedWith("other", true),
                                  FailedWith("gloo: Connection closed by peer", true),
                                  Skipped{},
                                  SetupFailed{"no room"},
                                  Crashed{11, true, "", ""},
                                  Exited{0, 0, false},
                                  Exited{1, 0, false},
                                  Exited{0, 9, true},
                                  Finished{false},
                                  DeadlinePassed{},
                                  Misused{}};
  return mishaps[dice() % mishaps.size()];
}

// A passing history with `mishaps` put in at random.
History RandomHistory(std::mt19937& dice, int world_size, int mishaps) {
  std::vector<int> ranks(static_cast<std::size_t>(world_size));
  std::iota(ranks.begin(), ranks.end(), 0);
  History history;
  for (const Fact& fact :
       {Fact(PhaseEntered{Phase::kBody}), Fact(Finished{true}), Fact(Exited{})}) {
    if (std::holds_alternative<Exited>(fact)) history.push_back({kAllRanks, Released{}});
    std::ranges::shuffle(ranks, dice);
    for (const int rank : ranks) history.push_back({rank, fact});
  }
  for (; mishaps > 0; --mishaps) {
    const auto place = history.begin() + static_cast<std::ptrdiff_t>(dice() % history.size());
    history.insert(place, {ranks[dice() % ranks.size()], RandomMishap(dice)});
  }
  return history;
}

// The promise, written down apart from the code that keeps it.
bool DeservesToPass(const History& history, int world_size) {
  bool released = false;
  RankSet ran;
  RankSet clean;
  for (const auto& [rank, fact] : history) {
    if (std::holds_alternative<Released>(fact)) released = true;
    if (const auto* finished = std::get_if<Finished>(&fact);
        finished != nullptr && finished->ran_test)
      ran.insert(rank);
    if (const auto* exited = std::get_if<Exited>(&fact)) {
      if (released && ran.contains(rank) && exited->status == 0 && exited->signal == 0)
        clean.insert(rank);
    }
    if (std::holds_alternative<Failed>(fact) || std::holds_alternative<Crashed>(fact) ||
        std::holds_alternative<Skipped>(fact) || std::holds_alternative<SetupFailed>(fact) ||
        std::holds_alternative<Misused>(fact) || std::holds_alternative<DeadlinePassed>(fact)) {
      return false;
    }
  }
  return std::cmp_equal(clean.size(), world_size);
}

TEST(VerdictProperty, NoOrderOrTruncationPassesUnlessEveryRankFinishedAndWasReleased) {
  int passes = 0;
  for (int seed = 0; seed < Rounds(20000); ++seed) {
    std::mt19937 dice(static_cast<std::uint32_t>(seed));
    const int size = 1 + static_cast<int>(dice() % 4);
    History history = RandomHistory(dice, size, static_cast<int>(dice() % 3));
    if (dice() % 3 == 0) std::ranges::shuffle(history, dice);
    if (dice() % 3 == 0) history.resize(dice() % history.size());
    if (dice() % 3 == 0 && !history.empty())
      history.erase(history.begin() + static_cast<std::ptrdiff_t>(dice() % history.size()));
    const Verdict verdict = JudgeRanks(size, history);
    if (verdict.outcome == Outcome::kPassed) {
      ASSERT_TRUE(DeservesToPass(history, size)) << "seed " << seed;
      ++passes;
    }
    ASSERT_EQ(verdict.outcome == Outcome::kFailed,
              !verdict.failures.empty() && !verdict.culprits.empty())
        << "seed " << seed;
  }
  EXPECT_GT(passes, Rounds(1000));
}

TEST(VerdictProperty, RenamingRanksOnlyRenamesThem) {
  for (int seed = 0; seed < Rounds(5000); ++seed) {
    std::mt19937 dice(static_cast<std::uint32_t>(seed));
    std::vector<int> names{0, 1, 2, 3};
    std::ranges::shuffle(names, dice);
    const auto rename = [&](const RankSet& ranks) {
      RankSet renamed;
      for (const int rank : ranks) renamed.insert(names[static_cast<std::size_t>(rank)]);
      return renamed;
    };
    History history = RandomHistory(dice, 4, 4);
    const Verdict before = JudgeRanks(4, history);
    for (Entry& entry : history)
      entry.rank = entry.rank < 0 ? entry.rank : *rename({entry.rank}).begin();
    const Verdict after = JudgeRanks(4, history);

    SCOPED_TRACE(seed);
    ASSERT_EQ(after.culprits, rename(before.culprits));
    ASSERT_EQ(after.lost_connection, rename(before.lost_connection));
    ASSERT_TRUE(std::ranges::equal(before.failures, after.failures,
                                   [&](const Failure& a, const Failure& b) {
                                     return a.cause == b.cause && rename(a.ranks) == b.ranks;
                                   }));
  }
}

TEST(Verdict, AConnectionErrorThatArrivesFirstStillFollowsTheDeath) {
  const Verdict verdict = JudgeRanks(3, {{0, FailedWith("gloo: Connection closed by peer", true)},
                                         {2, CallFailed{1, "gloo: Connection reset by peer"}},
                                         {2, Exited{1, 0, false}},
                                         {1, Exited{0, 9, false}}});
  ASSERT_EQ(verdict.failures.size(), 1);
  EXPECT_EQ(verdict.failures[0].cause, Cause::kCrash);
  EXPECT_EQ(verdict.culprits, RankSet{1});
  EXPECT_EQ(verdict.lost_connection, (RankSet{0, 2}));
}

TEST(Verdict, ConnectionErrorsThatNothingExplainsAreTheCause) {
  const Fact error = FailedWith("gloo: Connection closed by peer", true);
  EXPECT_EQ(JudgeRanks(2, {{0, error}, {1, error}}).culprits, (RankSet{0, 1}));
}

Finding MismatchAfter(std::uint64_t failures_of_rank_0) {
  Finding finding;
  finding.ranks = {0, 1};
  finding.failures_before = {{0, failures_of_rank_0}, {1, 0}};
  return finding;
}

TEST(Verdict, AMismatchExplainsTheFailuresAfterItThoughTheyArriveFirst) {
  const Verdict verdict = JudgeRanks(
      2,
      {{0, FailedWith("wrong sum")}, {1, Crashed{6, true, "", ""}}, {kAllRanks, MismatchAfter(0)}});
  ASSERT_EQ(verdict.failures.size(), 1);
  EXPECT_EQ(verdict.failures[0].cause, Cause::kMismatch);
  EXPECT_EQ(verdict.after_mismatch.size(), 2);
}

TEST(Verdict, AFailureBeforeAMismatchComesFirstAndAFatalOneExplainsIt) {
  for (const bool fatal : {false, true}) {
    const Verdict verdict =
        JudgeRanks(2, {{0, FailedWith("early", fatal)}, {kAllRanks, MismatchAfter(1)}});
    EXPECT_EQ(verdict.failures.size(), fatal ? 1 : 2);
    EXPECT_EQ(verdict.failures[0].cause, Cause::kAssertion);
    EXPECT_EQ(verdict.culprits, RankSet{0});
  }
}

}  // namespace
}  // namespace ranktest::internal
