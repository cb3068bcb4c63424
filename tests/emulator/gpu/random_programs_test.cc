// Compares the machine with a model that keeps every command, byte and edge of a random program:
// which commands have run after each step, and which race.

#include <bitset>
#include <random>
#include <semaphore>

#include <gtest/gtest.h>

#include "tests/emulator/gpu/test_machine.h"
#include "tests/tools/rounds.h"

namespace ranktest::internal::gpu {
namespace {

constexpr std::size_t kSteps = 40;

class Model {
 public:
  using Commands = std::bitset<kSteps>;
  // The first is the default stream, and the next two are blocking.
  static constexpr std::size_t kStreams = 5;

  struct Entry {
    Command::Kind kind;
    std::bitset<64> bytes;
    bool write;
    Commands waits_for{};
    Commands told{};  // What the host knew at its launch, or for a host function at its end.
  };

  Commands Tail(std::size_t stream) {
    if (stream == 0) tails_[0] |= tails_[1] | tails_[2];
    if (stream == 1 || stream == 2) tails_[stream] |= tails_[0];
    return tails_.at(stream);
  }
  void Wait(std::size_t stream, Commands event) { tails_.at(stream) = Tail(stream) | event; }

  void Launch(std::size_t stream, Entry entry) {
    entry.waits_for = Tail(stream);
    entry.told = known;
    tails_.at(stream).set(entries.size());
    entries.push_back(entry);
  }

  bool HaveEnded(Commands commands) const { return (commands & ~ended).none(); }

  Commands WithAllBefore(Commands commands) const {
    for (Commands last; std::exchange(last, commands) != commands;) {
      for (std::size_t i = 0; i < entries.size(); ++i) {
        if (commands[i]) commands |= entries[i].waits_for | entries[i].told;
      }
    }
    return commands;
  }

  bool Race(std::size_t a, std::size_t b) const {
    return (entries[a].write || entries[b].write) && (entries[a].bytes & entries[b].bytes).any() &&
           !WithAllBefore(Commands().set(a))[b] && !WithAllBefore(Commands().set(b))[a];
  }

  std::vector<Entry> entries;
  Commands ended;
  Commands known;  // To the host.

 private:
  std::array<Commands, kStreams> tails_;
};

class RandomProgram {
 public:
  explicit RandomProgram(std::uint32_t seed)
      : dice_(seed), waits_in_ten_(3 + seed % 5), writes_one_in_(2 + seed % 7 * 4) {}

  // Returns whether it had a race.
  bool Run(std::span<Worker> threads) {
    for (std::size_t step = 0; step < kSteps; ++step) {
      Worker& thread = threads[Below(threads.size())];
      thread.Post([this] { TakeStep(); });
      thread.AwaitIdle(std::chrono::hours(1));
      Settle();
    }
    while (!held_.empty()) {
      Release();
      Settle();
    }
    for (const BadAccess& race : machine_.races())
      EXPECT_TRUE(model_.Race(static_cast<std::size_t>(race.earlier.site),
                              static_cast<std::size_t>(race.later.site)));
    bool has_race = false;
    for (std::size_t a = 0; a < commands_.size(); ++a) {
      for (std::size_t b = 0; b < a && !has_race; ++b) has_race = model_.Race(a, b);
    }
    EXPECT_EQ(!machine_.races().empty(), has_race);
    return has_race;
  }

 private:
  using Kind = Command::Kind;

  std::size_t Below(std::size_t bound) { return dice_() % bound; }

  void TakeStep() {
    if (Below(5) == 0 && !held_.empty()) return Release();
    if (Below(10) >= waits_in_ten_) return Launch();
    const std::size_t other = Below(Model::kStreams);
    events_.emplace_back(machine_.Record(streams_.at(other)), model_.Tail(other));
    // Mostly the one just recorded.
    const auto& [event, commands] = Below(4) == 0 ? events_[Below(events_.size())] : events_.back();
    const std::size_t waiter = Below(Model::kStreams + 2);
    if (waiter < Model::kStreams) {
      machine_.StreamWaits(streams_.at(waiter), event);
      model_.Wait(waiter, commands);
    } else if (!model_.HaveEnded(commands)) {
      EXPECT_FALSE(machine_.Query(event) || machine_.Query(event));
    } else {
      waiter == Model::kStreams ? machine_.HostWaits(event, "")
                                : static_cast<void>(machine_.Query(event) || machine_.Query(event));
      model_.known |= model_.WithAllBefore(commands);
    }
  }

  // On a block of an 8 by 8 matrix, with every row or every other.
  void Launch() {
    constexpr std::array kKinds{Kind::kWork, Kind::kWork, Kind::kKernel, Kind::kCall,
                                Kind::kHostFunction};
    Model::Entry entry{kKinds.at(Below(kKinds.size() - (has_host_function_ ? 1 : 0))),
                       {},
                       Below(writes_one_in_) == 0};
    const auto below = [this](std::size_t bound) {
      return static_cast<std::int64_t>(Below(bound));
    };
    const std::int64_t rows = 1 + below(3);
    const std::int64_t columns = 1 + below(4);
    const std::int64_t stride = 8 * (1 + below(2));
    const std::int64_t start = 8 * below(4) + below(4);
    const ByteRegion region(memory_->begin + static_cast<std::uintptr_t>(start), 1, {rows, columns},
                            {stride, 1});
    Operands operands;
    if (entry.kind == Kind::kHostFunction) {
      has_host_function_ = true;
    } else {
      operands.push_back({memory_, {region, entry.write}});
      for (std::int64_t i = 0; i < rows * columns; ++i)
        entry.bytes.set(static_cast<std::size_t>(start + i / columns * stride + i % columns));
    }

    const std::size_t index = commands_.size();
    Command command{entry.kind, "", static_cast<int>(index),
                    entry.kind == Kind::kKernel ? Operands() : operands};
    command.run = [this, index, operands, kind = entry.kind](const Event& own) {
      if (kind == Kind::kKernel) machine_.Touch(own, operands);
      ++runs_.at(index);
      runs_.at(index).notify_all();
      if (kind == Kind::kHostFunction) gate_.acquire();
    };
    const std::size_t stream = Below(Model::kStreams);
    model_.Launch(stream, entry);
    commands_.push_back(machine_.Enqueue(streams_.at(stream), std::move(command)));
  }

  // Lets a call or a host function end.
  void Release() {
    const std::size_t index =
        held_.extract(std::next(held_.begin(), static_cast<int>(Below(held_.size())))).value();
    if (model_.entries[index].kind == Kind::kCall) {
      machine_.Finish(commands_[index]);
    } else {
      model_.entries[index].told = model_.known;
      has_host_function_ = false;
      gate_.release();
      machine_.AwaitEnd(commands_[index], "", {});
    }
    model_.ended.set(index);
  }

  // All that may run must do so unasked, and nothing else.
  void Settle() {
    for (std::size_t i = 0; i < commands_.size(); ++i) {
      const Model::Entry& entry = model_.entries[i];
      if (model_.ended[i] || held_.contains(i) || !model_.HaveEnded(entry.waits_for)) continue;
      runs_.at(i).wait(0);
      if (entry.kind == Kind::kHostFunction) model_.known |= model_.WithAllBefore(entry.waits_for);
      if (entry.kind == Kind::kHostFunction || entry.kind == Kind::kCall) {
        held_.insert(i);
      } else {
        machine_.AwaitEnd(commands_[i], "", {});
        model_.ended.set(i);
      }
    }
    for (std::size_t i = 0; i < commands_.size(); ++i)
      EXPECT_EQ(runs_.at(i), model_.ended[i] || held_.contains(i) ? 1 : 0) << "command " << i;
  }

  std::mt19937 dice_;
  std::size_t waits_in_ten_;
  std::size_t writes_one_in_;
  Model model_;
  std::array<std::atomic<int>, kSteps> runs_{};
  std::binary_semaphore gate_{0};
  // A GPU runs one at a time, in an order that would be hard to model.
  bool has_host_function_ = false;
  std::set<std::size_t> held_;

  TestMachine machine_;
  std::shared_ptr<Allocation> memory_ = machine_.NewMemory(64);
  std::array<Stream, Model::kStreams> streams_{
      machine_.FindStream(0, 0), machine_.NewStream(StreamInfo::Kind::kBlocking),
      machine_.NewStream(StreamInfo::Kind::kBlocking), machine_.NewStream(), machine_.NewStream()};
  std::vector<Event> commands_;
  std::vector<std::pair<Event, Model::Commands>> events_;
};

TEST(MachineProperty, ItAgreesWithBruteForce) {
  std::array<Worker, 3> threads;
  int racy = 0;
  const int programs = std::max(30, Rounds(245));
  for (int seed = 0; seed < programs; ++seed) {
    racy += RandomProgram(static_cast<std::uint32_t>(seed)).Run(threads) ? 1 : 0;
    ASSERT_FALSE(HasFailure()) << "seed " << seed;
  }
  EXPECT_GT(racy, programs / 10);
  EXPECT_LT(racy, programs * 9 / 10);
}

}  // namespace
}  // namespace ranktest::internal::gpu
