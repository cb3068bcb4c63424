#include "harness/launch/keeper.h"

#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdlib>
#include <optional>
#include <utility>
#include <vector>

#include "harness/launch/relay.h"
#include "harness/launch/role.h"
#include "harness/os/process.h"
#include "harness/os/scratch_dir.h"
#include "harness/os/signals.h"
#include "harness/os/socket.h"
#include "harness/wire/codec.h"

namespace ranktest::internal {
namespace {

// Commands for a case that is already over are passed by.
std::optional<Assignment> NextAssignment(const Descriptor& supervisor, FrameReader& reader) {
  std::array<char, 16384> buffer{};
  while (const auto frame = reader.Await([&] { return ReadSome(supervisor.get(), buffer); })) {
    Command command = DecodeCommand(frame->payload);
    if (auto* assignment = std::get_if<Assignment>(&command)) return std::move(*assignment);
  }
  return std::nullopt;
}

void Tell(const Descriptor& channel, const auto& message) {
  std::string frame;
  AppendFrame(kAllRanks, message, frame);
  SendAll(channel.get(), frame);
}

// The keeper holds two descriptors per rank; a rank holds one per peer and group.
void ProvideDescriptors(int world_size) {
  const auto ranks = static_cast<std::uint64_t>(world_size);
  const std::uint64_t needed = 2 * ranks + 24;
  const std::uint64_t limit = RaiseDescriptorLimit(4 * ranks + 256);
  if (limit >= needed) return;
  throw std::runtime_error(
      "Too many open files: " + Count(ranks, "rank") + " need " + std::to_string(needed) +
      " descriptors in one process, and the limit is " + std::to_string(limit));
}

struct CaseEnd {
  Descriptor rank_channel;  // Set in a forked rank.
  bool abandoned = false;
};

CaseEnd KeepCase(const Descriptor& supervisor, FrameReader& commands, LaunchKind launch,
                 Assignment assignment) {
  ProvideDescriptors(assignment.spec.world_size);
  ScratchDir scratch;
  const Port master_port = ReservePort();
  assignment.master_port = master_port.number;
  assignment.shared_dir = scratch.path() / "shared";
  assignment.store_file = scratch.path() / "store";
  std::filesystem::create_directory(assignment.shared_dir);

  std::vector<RankProcess> ranks;
  try {
    for (assignment.rank = 0; assignment.rank < assignment.spec.world_size; ++assignment.rank) {
      Ends channel = MakeSocketPair();
      Ends output = MakePipe();
      const pid_t pid = launch == LaunchKind::kFork ? Fork()
                                                    : Spawn(Role::kRank, assignment.surroundings,
                                                            RankEnvironment(assignment),
                                                            channel.theirs, output.theirs.get());
      if (pid == 0) {
        scratch.Disown();
        RedirectStandardStreams(output.theirs);
        return {std::move(channel.theirs)};
      }
      channel.theirs = {};
      Tell(channel.ours, Command(assignment));
      ranks.push_back({pid, std::move(channel.ours), std::move(output.ours)});
    }
    return {{}, !RelayCase(supervisor, commands, std::move(ranks))};
  } catch (...) {
    KillDescendants();
    throw;
  }
}

}  // namespace

void RefuseCase(const Descriptor& supervisor, const std::string& reason) {
  Tell(supervisor, Event(SetupFailed{reason}));
  Tell(supervisor, Event(Cleared{}));
}

Descriptor RunKeeper(Descriptor supervisor, LaunchKind launch) {
  LeaveProcessGroup();
  AdoptOrphans();
  // The end of the stream would do, were it not that a plain test's child may hold it open.
  launch == LaunchKind::kFork ? SignalOnParentDeath(SIGTERM) : TerminateWithParent();
  UnblockAllSignals();
  FrameReader commands;
  while (auto assignment = NextAssignment(supervisor, commands)) {
    // While there is something to clean up, only the relay takes signals.
    const SignalsBlocked blocked;
    try {
      CaseEnd end = KeepCase(supervisor, commands, launch, std::move(*assignment));
      if (end.rank_channel) return std::move(end.rank_channel);
      if (end.abandoned) break;
      Tell(supervisor, Event(Cleared{}));
    } catch (const std::exception& error) {
      RefuseCase(supervisor, error.what());
    }
  }
  // Last, since it may take long. After forked keepers, the template does it.
  if (launch == LaunchKind::kSpawn) RemoveAbandonedScratchDirs();
  _exit(EXIT_SUCCESS);
}

}  // namespace ranktest::internal
