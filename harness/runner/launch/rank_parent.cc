#include "harness/runner/launch/rank_parent.h"

#include <unistd.h>

#include <array>
#include <csignal>
#include <filesystem>
#include <optional>

#include "harness/runner/launch/program_link.h"
#include "harness/runner/launch/relay.h"
#include "harness/runner/launch/role.h"
#include "harness/runner/protocol/codec.h"
#include "harness/runner/protocol/send_message.h"
#include "harness/support/base/limits.h"
#include "harness/support/base/text.h"
#include "harness/support/os/descriptor.h"
#include "harness/support/os/machine.h"
#include "harness/support/os/network.h"
#include "harness/support/os/process.h"
#include "harness/support/os/scratch_dir.h"
#include "harness/support/os/signals.h"

namespace ranktest::internal {

namespace {

// The rank parent holds two descriptors per rank; a rank holds one per peer and group.
void ProvideDescriptors(int world_size) {
  const auto ranks = static_cast<std::uint64_t>(world_size);
  const std::uint64_t needed = 2 * ranks + 24;
  const std::uint64_t limit = RaiseDescriptorLimit(DescriptorsFor(world_size));
  if (limit >= needed) return;
  throw std::runtime_error(
      "Too many open files: " + Count(ranks, "rank") + " need " + std::to_string(needed) +
      " descriptors in one process, and the limit is " + std::to_string(limit));
}

class ParentLoop {
 public:
  ParentLoop(Descriptor supervisor, LaunchKind launch)
      : supervisor_(std::move(supervisor)), launch_(launch) {}

  // Returns in a forked rank with its channel, and in the rank parent with nothing.
  Descriptor Run() {
    std::array<char, 16384> buffer{};
    const Descriptor terminated = WatchSignal(SIGTERM);
    const auto read = [&] {
      std::set<int> ready;
      while (ready.empty())
        ready = WaitForAny({supervisor_.get(), terminated.get()}, std::chrono::hours(1));
      return ready.contains(terminated.get()) ? std::string_view()
                                              : ReadSome(supervisor_.get(), buffer);
    };
    while (!abandoned_ && !rank_channel_) {
      const auto frame = commands_.Await(read);
      if (!frame) break;
      Obey(DecodeCommand(frame->payload));
    }
    if (!rank_channel_) EndRanks();
    return std::move(rank_channel_);
  }

 private:
  // Other commands are for a case that is already over.
  void Obey(Command command) {
    if (auto* assignment = std::get_if<Assignment>(&command)) {
      Answer([&] { KeepCase(std::move(*assignment)); });
    } else if (const auto* prepare = std::get_if<Prepare>(&command)) {
      ForkAhead(prepare->ranks);
    } else if (std::holds_alternative<Stop>(command)) {
      EndRanks();
    } else if (std::holds_alternative<Release>(command) && !ranks_.empty()) {
      Answer([&] {
        for (const RankProcess& kept : ranks_) SendMessage(kept.channel, command);
        abandoned_ = !RelayCase(supervisor_, commands_, ranks_);
      });
    }
  }

  void Answer(const auto& work) {
    try {
      work();
      if (!rank_channel_ && !abandoned_) SendMessage(supervisor_, Event(Cleared{}));
    } catch (const std::exception& error) {
      EndRanks();
      RefuseCase(supervisor_, error.what());
    }
  }

  void ForkAhead(int count) {
    try {
      ProvideDescriptors(count);
      while (std::cmp_less(ranks_.size(), count) && !rank_channel_) StartRank(nullptr);
    } catch (const std::exception&) {
      // The case itself will meet the limit, and name it.
      EndRanks();
    }
  }

  void KeepCase(Assignment assignment) {
    ProvideDescriptors(assignment.spec.world_size);
    const bool is_of_one_rank = !assignment.folder.empty();
    const std::size_t count =
        is_of_one_rank ? 1 : static_cast<std::size_t>(assignment.spec.world_size);
    if (ranks_.size() > count) EndRanks();
    std::optional<ScratchDir> scratch;
    Port master_port;
    if (!is_of_one_rank) {
      assignment.folder = scratch.emplace().path();
      master_port = ReservePort(kLoopback);
      assignment.master_port = master_port.number;
    }
    std::filesystem::create_directories(SharedDirOf(assignment));
    assignment.outnumbers_cores = RanksOnMachine(assignment) > cores_;
    for (std::size_t index = 0; index < count; ++index) {
      if (!is_of_one_rank) {
        assignment.rank = static_cast<int>(index);
        assignment.placement = PlaceOnThisMachine(assignment.spec, assignment.rank);
      }
      if (index == ranks_.size()) StartRank(&assignment);
      if (rank_channel_) {
        if (scratch) scratch->Disown();
        return;
      }
      ranks_[index].rank = assignment.rank;
      SendMessage(ranks_[index].channel, Command(assignment));
    }
    abandoned_ = !RelayCase(supervisor_, commands_, ranks_);
  }

  // Without an assignment it can only be forked.
  void StartRank(const Assignment* assignment) {
    Ends channel = MakeSocketPair();
    Ends output = MakePipe();
    pid_t pid = 0;
    if (assignment != nullptr && IsStartedProgram(*assignment)) {
      pid = SpawnProgram(*assignment, channel.theirs, output.theirs.get());
    } else if (assignment != nullptr && (launch_ == LaunchKind::kSpawn ||
                                         IsWrapped(assignment->surroundings, assignment->rank))) {
      pid = SpawnRank(*assignment, channel.theirs, output.theirs.get());
    } else {
      pid = Fork();
    }
    if (pid == 0) {
      RedirectStandardStreams(output.theirs);
      rank_channel_ = std::move(channel.theirs);
    } else {
      ranks_.push_back({0, pid, std::move(channel.ours), std::move(output.ours)});
    }
  }

  void EndRanks() {
    // By their ids first, which spares KillDescendants() a search.
    for (const RankProcess& rank : ranks_) Reap(rank.pid, {});
    ranks_.clear();
    KillDescendants();
  }

  Descriptor supervisor_;
  LaunchKind launch_;
  int cores_ = UsableCores();
  FrameReader commands_;
  std::vector<RankProcess> ranks_;  // Between cases: those that were kept, or forked ahead.
  Descriptor rank_channel_;         // Set in a forked rank.
  bool abandoned_ = false;
};

}  // namespace

void RefuseCase(const Descriptor& supervisor, const std::string& reason) {
  SendMessage(supervisor, Event(SetupFailed{reason}));
  SendMessage(supervisor, Event(Cleared{}));
}

Descriptor RunRankParent(Descriptor supervisor, LaunchKind launch) {
  LeaveProcessGroup();
  AdoptOrphans();
  SignalOnParentDeath(SIGTERM);
  // Signals wait until it can act on them: it must not die while it has ranks or files.
  const SignalsBlocked blocked;
  if (Descriptor channel = ParentLoop(std::move(supervisor), launch).Run()) return channel;
  _exit(EXIT_SUCCESS);
}

}  // namespace ranktest::internal
