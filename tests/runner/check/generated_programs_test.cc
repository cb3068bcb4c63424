// Plays generated programs against the checker, in random orders of events.

#include <algorithm>
#include <deque>
#include <map>

#include <gmock/gmock.h>

#include "harness/runner/check/call_checker.h"
#include "tests/tools/program_generator.h"
#include "tests/tools/rounds.h"

namespace ranktest::internal {
namespace {

using generated::Program;
using generated::Step;

// Runs the ranks in a random order, and notes what each would tell the supervisor. It decides for
// itself which calls complete, and may do so late, so ranks are often stuck on calls that are fine.
class Simulation {
 public:
  Simulation(const Program& program, std::uint32_t seed)
      : program_(program), dice_(seed), ranks_(program.steps.size()) {
    for (int rank = 0; rank < program.world_size; ++rank) {
      State(rank).threads.resize(program.steps[0].size());
      for (int group = 0; const auto& members : program.groups) {
        ++group;
        if (std::ranges::count(members, rank) != 0)
          Queue(rank,
                GroupJoined{group, std::to_string(group), members,
                            static_cast<int>(std::ranges::find(members, rank) - members.begin())});
      }
    }
  }

  std::vector<std::deque<Event>> Run() {
    for (int idle = 0; idle < 50 * program_.world_size;) {
      const auto rank = static_cast<int>(dice_() % ranks_.size());
      idle = Move(rank, dice_() % State(rank).threads.size()) ? 0 : idle + 1;
      if (dice_() % 3 == 0) Observe(rank);
      // Before calling it the end, try every thread.
      for (int other = 0; idle == 50 * program_.world_size && other < program_.world_size;
           ++other) {
        if (Move(other, 0) || Move(other, 1)) idle = 0;
      }
    }
    std::vector<std::deque<Event>> events;
    for (int rank = 0; rank < program_.world_size; ++rank) {
      Observe(rank);
      events.push_back(State(rank).events);
    }
    return events;
  }

 private:
  using Channel = std::tuple<int, int, int>;  // Group; for a transfer, also source and destination.
  struct Pending {
    std::size_t due;
    std::uint64_t number;
    Channel channel;
    int turn;
    std::size_t parties;
  };
  struct Thread {
    std::size_t next = 0;
    std::vector<Pending> pending;
  };
  struct RankState {
    std::vector<Thread> threads;
    std::map<Channel, int> turns;
    std::uint64_t calls = 0;
    std::deque<Event> events;
    bool stuck = false;
    bool finished = false;
  };

  RankState& State(int rank) { return ranks_[static_cast<std::size_t>(rank)]; }
  const std::vector<Step>& Steps(int rank, std::size_t thread) {
    return program_.steps[static_cast<std::size_t>(rank)][thread];
  }
  void Queue(int rank, Event event) { State(rank).events.push_back(std::move(event)); }

  std::vector<Pending>::iterator Due(int rank, std::size_t index) {
    Thread& thread = State(rank).threads[index];
    const bool at_end = thread.next == Steps(rank, index).size();
    return std::ranges::find_if(thread.pending,
                                [&](const Pending& p) { return at_end || p.due <= thread.next; });
  }

  bool Move(int rank, std::size_t index) {
    Thread& thread = State(rank).threads[index];
    const auto due = Due(rank, index);
    const bool waits = due != thread.pending.end();
    if (waits ? arrivals_[{due->channel, due->turn}] < due->parties
              : thread.next == Steps(rank, index).size())
      return false;
    if (std::exchange(State(rank).stuck, false)) Queue(rank, Resumed{});
    if (waits) {
      thread.pending.erase(due);
      return true;
    }
    const Step& step = Steps(rank, index)[thread.next++];
    Call call = step.call;
    call.number = ++State(rank).calls;
    call.group = step.group + 1;
    call.thread = static_cast<int>(index);
    const std::vector<int>& members = program_.groups[static_cast<std::size_t>(step.group)];
    const auto me = static_cast<int>(std::ranges::find(members, rank) - members.begin());
    Channel channel{step.group, -1, -1};
    if (call.kind == CallKind::kSend) channel = {step.group, me, call.peer};
    if (call.kind == CallKind::kRecv) channel = {step.group, call.peer, me};
    const int turn = State(rank).turns[channel]++;
    ++arrivals_[{channel, turn}];
    thread.pending.push_back({thread.next + step.wait_after, call.number, channel, turn,
                              IsPointToPoint(call.kind) ? 2 : members.size()});
    Queue(rank, CallMade{call});
    Queue(rank, CallSettled{call.number, false});
    return true;
  }

  void Observe(int rank) {
    RankState& state = State(rank);
    if (state.finished || state.stuck) return;
    Stuck stuck;
    for (std::size_t index = 0; index < state.threads.size(); ++index) {
      if (const auto due = Due(rank, index); due != state.threads[index].pending.end()) {
        stuck.awaited.push_back(due->number);
      } else if (state.threads[index].next < Steps(rank, index).size()) {
        return;
      }
    }
    (stuck.awaited.empty() ? state.finished : state.stuck) = true;
    Queue(rank, stuck.awaited.empty() ? Event(Finished{true}) : Event(stuck));
  }

  const Program& program_;
  std::mt19937 dice_;
  std::vector<RankState> ranks_;
  std::map<std::pair<Channel, int>, std::size_t> arrivals_;
};

// Some ranks' events come much later than others'. Stops where the supervisor would.
// Returns whether the checker ever called for that before all ranks had finished.
bool Deliver(std::vector<std::deque<Event>> events, CallChecker& checker, std::uint32_t seed) {
  std::mt19937 dice(seed);
  bool alarm = false;
  std::size_t finished = 0;
  while (std::ranges::any_of(events, [](const auto& queue) { return !queue.empty(); })) {
    const std::size_t rank = dice() % events.size();
    for (std::size_t burst = 1 + dice() % (rank == 0 ? 40 : 4); burst > 0 && !events[rank].empty();
         --burst) {
      if (std::holds_alternative<Finished>(events[rank].front())) ++finished;
      checker.Apply(static_cast<int>(rank), events[rank].front());
      events[rank].pop_front();
      if (finished < events.size() && checker.AtRest()) return true;
      alarm = alarm || checker.Doomed();
    }
  }
  return alarm;
}

constexpr std::uint32_t kPrograms = std::min(500, Rounds(1500));

Program ProgramFor(std::uint32_t seed) {
  return generated::Generate(seed, 2 + static_cast<int>(seed % 7), 25);
}

TEST(GeneratedPrograms, NoCorrectOneIsAccusedInAnyOrderOfEvents) {
  for (std::uint32_t seed = 0; seed < kPrograms; ++seed) {
    const Program program = ProgramFor(seed);
    CallChecker checker(program.world_size, Rules::kNccl);
    ASSERT_FALSE(Deliver(Simulation(program, seed).Run(), checker, seed)) << "seed " << seed;
    ASSERT_TRUE(checker.AtRest()) << "seed " << seed;
    ASSERT_FALSE(checker.Diagnose()) << "seed " << seed;
    ASSERT_TRUE(checker.PortabilityFindings().empty()) << "seed " << seed;
  }
}

TEST(GeneratedPrograms, EveryMutationIsFoundAndItsRankNamed) {
  std::uint32_t mutants = 0;
  for (std::uint32_t seed = 0; seed < kPrograms; ++seed) {
    Program program = ProgramFor(seed);
    const auto mutation = generated::Mutate(program, seed);
    if (!mutation) continue;
    ++mutants;
    CallChecker checker(program.world_size, Rules::kGloo);
    Deliver(Simulation(program, seed).Run(), checker, seed);
    const Finding finding = checker.Diagnose().value_or(Finding{});
    SCOPED_TRACE("seed " + std::to_string(seed) + ": " + finding.text);
    ASSERT_THAT(finding.ranks, testing::Contains(mutation->rank));
    if (mutation->dropped) continue;
    ASSERT_EQ(finding.cause, Cause::kMismatch);
    if (mutation->has_majority) {
      ASSERT_EQ(finding.ranks, RankSet{mutation->rank});
    }
  }
  EXPECT_GT(mutants, kPrograms / 2);
}

}  // namespace
}  // namespace ranktest::internal
