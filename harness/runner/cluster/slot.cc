#include "harness/runner/cluster/slot.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <iostream>
#include <sstream>

#include "harness/runner/protocol/codec.h"
#include "harness/runner/protocol/send_message.h"
#include "harness/support/os/environment.h"
#include "harness/support/os/machine.h"
#include "harness/support/os/network.h"
#include "harness/support/os/socket.h"

namespace ranktest::internal {

namespace {

std::string DigestOfProgram() {
  const std::string bytes = ReadFile("/proc/self/exe").value_or("");
  std::ostringstream digest;
  digest << bytes.size() << " bytes, hash " << std::hex << std::hash<std::string>()(bytes);
  return digest.str();
}

ScratchDir MakeFolder(const Settings& settings) try {
  return ScratchDir(settings.slot.rank == 0 ? settings.shared_dir : "");
} catch (const std::system_error& error) {
  throw UsageError(std::string(error.what()) + ".");
}

}  // namespace

Slot::Slot(const Settings& settings, const Surroundings& surroundings,
           std::vector<std::string> tests)
    : settings_(settings),
      surroundings_(surroundings),
      folder_(MakeFolder(settings)),
      own_{settings.slot.rank, settings.slot.size, getpid(),          HostName(),      MachineId(),
           folder_.path(),     OwnProgram(),       DigestOfProgram(), std::move(tests)} {}

void Slot::Localise(Assignment& assignment, const std::string& master_address,
                    const std::string& own_address) {
  // Nothing that a peer sends decides what is run here.
  assignment.surroundings = surroundings_;
  assignment.placement.master_address = master_address;
  assignment.placement.own_address = own_address;
  assignment.placement.interface = InterfaceWith(own_address);
  const std::filesystem::path last = std::exchange(last_case_folder_, assignment.folder);
  std::error_code ignored;
  if (last.parent_path() == folder_.path() && last.filename().string().starts_with("case"))
    std::filesystem::remove_all(last, ignored);
}

std::vector<Assignment> Slot::Assign(const Assignment& common) {
  const auto members =
      std::span(cluster_.members).first(static_cast<std::size_t>(common.spec.world_size));
  const std::vector<Placement> placements = PlaceOnCluster(members);
  const std::string name = "/case" + std::to_string(++cases_);
  std::vector<Assignment> assignments(members.size(), common);
  for (std::size_t rank = 0; rank < members.size(); ++rank) {
    const SlotInfo& owner =
        settings_.shared_dir.empty()
            ? *std::ranges::find(members, members[rank].machine, &SlotInfo::machine)
            : own_;
    Assignment& assignment = assignments[rank];
    assignment.surroundings = {};
    assignment.on_cluster = true;
    assignment.rank = static_cast<int>(rank);
    assignment.placement = placements[rank];
    assignment.folder = owner.folder + name;
  }
  Localise(assignments.front(), cluster_.address, cluster_.address);
  return assignments;
}

void Slot::Dismiss(const Farewell& farewell) const {
  for (const Descriptor& channel : cluster_.channels) {
    if (channel) SendMessage(channel, Command(farewell));
  }
}

int Slot::Serve(Launcher& launcher) {
  SlotZeroLink link = JoinSlotZero(settings_, own_);
  Farewell farewell{EXIT_FAILURE, "slot 0 was lost."};
  try {
    Bridge(link, launcher, farewell);
  } catch (const std::exception& error) {
    farewell.reason = error.what();
  }
  if (!farewell.reason.empty())
    std::cerr << "ranktest: " + NameSlot(own_) + ": " + farewell.reason + "\n";
  return farewell.status;
}

void Slot::Bridge(SlotZeroLink& link, Launcher& launcher, Farewell& farewell) {
  const Descriptor parent = launcher.NewRankParent();
  const int upstream = link.channel.get();
  std::vector<char> buffer(std::size_t{64} << 10);
  while (true) {
    while (const auto frame = link.commands.Next()) {
      Command command = DecodeCommand(frame->payload);
      if (const auto* last = std::get_if<Farewell>(&command)) {
        farewell = *last;
        return;
      }
      if (auto* assignment = std::get_if<Assignment>(&command)) {
        Localise(*assignment, PeerAddress(upstream), OwnAddress(upstream));
        assignment->placement.clock_offset_us = link.clock_offset_us;
      }
      SendMessage(parent, command);
    }
    const std::set<int> ready = WaitForAny({upstream, parent.get()}, std::chrono::hours(1));
    if (ready.contains(upstream)) {
      const std::string_view bytes = ReadSome(upstream, buffer);
      if (bytes.empty()) return;
      link.commands.Feed(bytes);
    } else if (ready.contains(parent.get())) {
      const std::string_view bytes = ReadSome(parent.get(), buffer);
      if (bytes.empty()) throw std::runtime_error("the process that starts the ranks has died.");
      SendAll(upstream, bytes);
    }
  }
}

}  // namespace ranktest::internal
