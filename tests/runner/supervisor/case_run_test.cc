// Drives the state machine of a case with scripted ranks, in seeded orders, on a made-up clock.

#include "harness/runner/supervisor/case_run.h"

#include <malloc.h>

#include <csignal>
#include <deque>
#include <random>

#include <gmock/gmock.h>

#include "harness/runner/verdict/verdict.h"
#include "tests/tools/rounds.h"

namespace ranktest::internal {
namespace {

using namespace std::chrono_literals;

// What a rank does once all have joined.
enum class Script : std::uint8_t {
  kPasses,
  kFails,
  kFailsFatally,
  kSkips,
  kCrashes,
  kExits,
  kHangs,
  kIsSuspended,
  kHangsAtExit,
  kCrashesAtExit,
  kCount
};

CaseSpec SpecOf(std::size_t ranks, bool reuse) {
  CaseSpec spec;
  spec.world_size = static_cast<int>(ranks);
  spec.timeout = 60s;
  spec.reuse = reuse;
  return spec;
}

// Plays the ranks and their parent, and checks each command as it comes.
class ScriptedCase {
 public:
  ScriptedCase(const std::vector<Script>& scripts, bool reuse, std::uint32_t seed)
      : spec_(SpecOf(scripts.size(), reuse)), dice_(seed) {
    for (const Script script : scripts) ranks_.push_back({script, {PhaseEntered{Phase::kJoining}}});
  }

  // The run is interrupted before step `interruption`, if it takes so long.
  Verdict Play(int interruption = -1) {
    for (int step = 0; !run_.done(); ++step) {
      if (step == 1000) throw std::logic_error("the case does not end");
      if (step == interruption) run_.Interrupt(SIGINT, now_);
      interrupted_ = interrupted_ || step == interruption;
      if (!Deliver()) now_ = run_.wake_time();
      // Events come in batches.
      while (dice_() % 3 == 0 && !run_.done() && Deliver()) {
      }
      run_.Advance(now_);
      EXPECT_TRUE(run_.done() || run_.wake_time() > now_) << "the scheduler would spin";
    }
    parent_ = run_.parent();
    return Judge(spec_, std::move(run_).Close().history);
  }

  bool interrupted() const { return interrupted_; }
  ParentState parent() const { return parent_; }
  CaseRun::Clock::duration elapsed() const { return now_.time_since_epoch(); }

 private:
  struct Rank {
    Script script;
    std::deque<Event> unsent;
    bool joined = false;
    bool over = false;
    bool doomed = false;  // Its Exited is on its way.
    bool cleared = false;
  };

  bool Deliver() {
    std::vector<std::size_t> ready;
    for (std::size_t i = 0; i < ranks_.size(); ++i) {
      if (!ranks_[i].unsent.empty()) ready.push_back(i);
    }
    if (ready.empty()) {
      if (!std::ranges::all_of(ranks_, &Rank::cleared)) return false;
      run_.OnEvent(kAllRanks, Cleared{});
      return true;
    }
    const std::size_t index = ready[dice_() % ready.size()];
    Rank& rank = ranks_[index];
    const Event event = rank.unsent.front();
    rank.unsent.pop_front();
    const bool exited = std::holds_alternative<Exited>(event);
    rank.joined = true;
    rank.over = rank.over || exited || std::holds_alternative<Finished>(event);
    rank.cleared = exited || std::holds_alternative<WasReset>(event);
    run_.OnEvent(static_cast<int>(index), event);
    return true;
  }

  void Receive(int target, const Command& command) {
    EXPECT_FALSE(stopped_) << "a command after Stop";
    stopped_ = std::holds_alternative<Stop>(command);
    if (std::holds_alternative<Proceed>(command)) {
      EXPECT_TRUE(std::ranges::all_of(ranks_, &Rank::joined));
      EXPECT_FALSE(std::exchange(started_, true));
    } else if (std::holds_alternative<Release>(command) || std::holds_alternative<Keep>(command)) {
      EXPECT_TRUE(std::ranges::all_of(ranks_, &Rank::over)) << "it would break a peer's connection";
    }
    for (int index = 0; Rank& rank : ranks_) {
      if ((target == index++ || target == kAllRanks) && !rank.doomed) Obey(rank, command);
    }
  }

  void Obey(Rank& rank, const Command& command) const {
    if (std::holds_alternative<Proceed>(command)) {
      RunTest(rank);
    } else if (std::holds_alternative<Stop>(command)) {
      Exit(rank, {0, SIGKILL, true});
    } else if (std::holds_alternative<TakeStacks>(command)) {
      if (rank.script != Script::kIsSuspended) rank.unsent.emplace_back(StacksTaken{});
    } else if (rank.script == Script::kCrashesAtExit) {
      rank.unsent.emplace_back(Crashed{SIGABRT, true, "", ""});
    } else if (rank.script != Script::kHangsAtExit) {
      if (std::holds_alternative<Keep>(command)) rank.unsent.emplace_back(WasReset{});
      if (std::holds_alternative<Release>(command)) Exit(rank, {});
    }
  }

  void RunTest(Rank& rank) const {
    using enum Script;
    const Script script = rank.script;
    rank.unsent.emplace_back(PhaseEntered{Phase::kBody});
    if (script == kFails || script == kFailsFatally)
      rank.unsent.emplace_back(Failed{"test.cc", 1, "wrong", script == kFailsFatally});
    if (script == kSkips) rank.unsent.emplace_back(Skipped{});
    if (script == kCrashes) rank.unsent.emplace_back(Crashed{SIGABRT, true, "", ""});
    if (script == kIsSuspended) rank.unsent.emplace_back(Suspended{});
    if (script == kExits) Exit(rank, {});
    if (script < kCrashes || script > kIsSuspended)
      rank.unsent.emplace_back(Finished{true, spec_.reuse});
  }

  static void Exit(Rank& rank, Exited exited) {
    rank.unsent.emplace_back(exited);
    rank.doomed = true;
  }

  CaseSpec spec_;
  std::mt19937 dice_;
  std::vector<Rank> ranks_;
  CaseRun::Clock::time_point now_;
  CaseRun run_{spec_, now_, [this](int rank, const Command& command) { Receive(rank, command); }};
  ParentState parent_ = ParentState::kUnusable;
  bool started_ = false;
  bool stopped_ = false;
  bool interrupted_ = false;
};

std::vector<Script> SomeScripts(std::mt19937& dice) {
  std::vector<Script> scripts(1 + dice() % 5);
  for (Script& script : scripts) {
    if (dice() % 3 == 0) script = static_cast<Script>(dice() % static_cast<int>(Script::kCount));
  }
  return scripts;
}

TEST(CaseRunProperty, ItEndsInTimeAndPassesOnlyIfAllRanksDo) {
  for (int seed = 0; seed < Rounds(5000); ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 dice(static_cast<std::uint32_t>(seed));
    const std::vector<Script> scripts = SomeScripts(dice);
    const bool reuse = dice() % 2 == 0;
    ScriptedCase scripted(scripts, reuse, static_cast<std::uint32_t>(dice()));
    const Verdict verdict = scripted.Play(static_cast<int>(dice() % 100));

    const bool all_pass = std::ranges::count(scripts, Script::kPasses) == std::ssize(scripts);
    if (!scripted.interrupted() || !all_pass) {
      ASSERT_EQ(verdict.outcome == Outcome::kPassed, all_pass);
    }
    ASSERT_LE(scripted.elapsed(), 60s) << "it waited for a rank that cannot answer";
    ASSERT_EQ(scripted.parent(), all_pass && reuse && !scripted.interrupted()
                                     ? ParentState::kKeepsRanks
                                     : ParentState::kEmpty);
    ASSERT_FALSE(HasFailure());
  }
}

TEST(CaseRunProperty, AFailureEndsTheCaseEarlyAndIsItsCause) {
  for (int seed = 0; seed < Rounds(500); ++seed) {
    for (const auto& [script, cause] : {std::pair(Script::kFailsFatally, Cause::kAssertion),
                                        {Script::kCrashes, Cause::kCrash},
                                        {Script::kExits, Cause::kExit},
                                        {Script::kSkips, Cause::kSkip}}) {
      ScriptedCase scripted({Script::kHangs, script, Script::kPasses}, false,
                            static_cast<std::uint32_t>(seed));
      const Verdict verdict = scripted.Play();
      ASSERT_EQ(verdict.failures.at(0).cause, cause) << seed;
      ASSERT_EQ(verdict.culprits, RankSet{1}) << seed;
      ASSERT_EQ(scripted.elapsed(), script == Script::kSkips ? 60s : 500ms)
          << seed << ": the rank that hangs might have come to skip too";
    }
  }
}

// Rank 0 has had the event and has finished. Returns when rank 1 is given up, which says `of_peer`.
CaseRun::Clock::duration PatienceAfter(const Event& event, const std::string& expected_failure,
                                       const std::vector<Event>& of_peer = {}) {
  CaseSpec spec = SpecOf(2, false);
  spec.expected_failure = expected_failure;
  bool given_up = false;
  CaseRun run(spec, {}, [&](int, const Command& command) {
    given_up = given_up || !std::holds_alternative<Proceed>(command);
  });
  for (const int rank : {0, 1}) run.OnEvent(rank, PhaseEntered{Phase::kJoining});
  run.OnEvent(0, event);
  run.OnEvent(0, Finished{true});
  for (const Event& own : of_peer) run.OnEvent(1, own);
  CaseRun::Clock::time_point now;
  run.Advance(now);
  while (!given_up) run.Advance(now = run.wake_time());
  return now.time_since_epoch();
}

TEST(CaseRun, ASlowRankHasItsWholeTimeWhileItCanChangeTheVerdict) {
  const Failed fatal{"test.cc", 1, "wrong", true};
  EXPECT_EQ(PatienceAfter(Skipped{}, ""), 60s);
  EXPECT_EQ(PatienceAfter(fatal, "wanted"), 60s);
  EXPECT_EQ(PatienceAfter(fatal, ""), 500ms);

  Call barrier;
  barrier.kind = CallKind::kHarnessBarrier;
  barrier.number = 1;
  EXPECT_EQ(PatienceAfter(Skipped{}, "", {CallMade{barrier}}), 500ms);
  EXPECT_EQ(PatienceAfter(fatal, "wanted", {CallMade{barrier}}), 500ms);
}

TEST(CaseRun, AHostThatNeverAnswersIsGivenUp) {
  CaseRun run(SpecOf(2, false), {}, [](int, const Command&) {});
  for (int step = 0; step < 3 && !run.done(); ++step) run.Advance(run.wake_time());
  ASSERT_TRUE(run.done());
  EXPECT_EQ(run.parent(), ParentState::kUnusable);
}

TEST(CaseRun, ItsMemoryDoesNotGrowWithTheCalls) {
  if (UNDER_SANITIZER) GTEST_SKIP() << "a sanitizer has a heap of its own";
  CaseRun run(SpecOf(2, false), {}, [](int /*rank*/, const Command& /*command*/) {});
  for (const int rank : {0, 1}) {
    run.OnEvent(rank, PhaseEntered{Phase::kJoining});
    run.OnEvent(rank, GroupJoined{1, std::string(kWorldKey), {0, 1}, rank});
  }
  Call call;
  call.kind = CallKind::kAllreduce;
  call.group = 1;
  call.inputs = {{"float32", {4}, ""}};
  const auto heap_after = [&](std::uint64_t last) {
    while (call.number < last) {
      ++call.number;
      for (const int rank : {0, 1}) {
        run.OnEvent(rank, CallMade{call});
        run.OnEvent(rank, CallSettled{call.number, false});
        run.OnEvent(rank, CallCompleted{call.number});
      }
      run.Advance({});
    }
    return mallinfo2().uordblks + mallinfo2().hblkhd;
  };
  const std::size_t before = heap_after(20'000);
  EXPECT_LT(heap_after(120'000), before + 100'000);
  EXPECT_FALSE(run.done());
}

}  // namespace
}  // namespace ranktest::internal
