#include "harness/runner/cluster/join.h"

#include <algorithm>
#include <array>
#include <iostream>
#include <list>
#include <optional>
#include <system_error>
#include <thread>

#include "harness/runner/protocol/codec.h"
#include "harness/runner/protocol/send_message.h"
#include "harness/support/base/limits.h"
#include "harness/support/base/text.h"
#include "harness/support/os/descriptor.h"
#include "harness/support/os/machine.h"
#include "harness/support/os/network.h"
#include "harness/support/os/socket.h"

namespace ranktest::internal {

namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr auto kQuietWait = 2s;
constexpr auto kReminderInterval = 30s;
// How long slot 0 stays to tell latecomers why the job was refused.
constexpr auto kLinger = 5s;
constexpr std::uint32_t kMaxCredentialBytes = 4096;
constexpr std::uint32_t kMaxMemberBytes = 64 << 20;
constexpr std::size_t kMaxStrangers = 128;

void Say(const SlotInfo& own, const std::string& text) {
  std::cerr << "ranktest: " + NameSlot(own) + ": " + text + "\n";
}

// Waiting is usual on one machine. So a reminder has the hint only if the launcher says that there
// are several, and the last word has it unless the launcher says that there is one.
enum class Occasion : std::uint8_t { kReminder, kGivingUp };

std::string LoopbackHint(const SlotIdentity& slot, const std::string& address, Occasion occasion) {
  const bool several_machines =
      slot.local_size == 0 ? occasion == Occasion::kGivingUp : slot.local_size < slot.size;
  if (!IsLoopback(address) || !several_machines) return "";
  return " MASTER_ADDR=" + slot.address +
         " is a loopback address here, which serves only slots on this machine. For "
         "several machines, give an address of slot 0's that all of them can reach.";
}

void Introduce(const Descriptor& channel, const Settings& settings, const SlotInfo& own) {
  FailAfterSilence(channel.get(), kSlotSilence);
  SendMessage(channel, Greeting(Credentials{settings.slot.job, settings.cluster_token}));
  SendMessage(channel, Greeting(own));
}

// Nothing if the stream ends, is silent for too long, or is not ranktest's.
std::optional<Greeting> AwaitGreeting(SlotZeroLink& link, std::chrono::milliseconds patience) try {
  std::array<char, 4096> buffer{};
  const int fd = link.channel.get();
  const auto frame = link.commands.Await(
      [&] { return WaitReadable(fd, patience) ? ReadSome(fd, buffer) : std::string_view(); });
  if (!frame) return std::nullopt;
  return DecodeGreeting(frame->payload);
} catch (const WireError&) {
  return std::nullopt;
}

// Whoever has the port may be another slot 0 of this job, which then shows both.
[[noreturn]] void ExplainTakenPort(const Settings& settings, const SlotInfo& own,
                                   const std::string& address, const std::string& error) {
  SlotZeroLink link{Connect(address, settings.slot.port, kLinger), {}};
  Introduce(link.channel, settings, own);
  const auto answer = AwaitGreeting(link, kLinger);
  const auto* farewell = answer ? std::get_if<Farewell>(&*answer) : nullptr;
  throw UsageError((farewell != nullptr ? farewell->reason + "\n" : "") + error +
                   ". Another port can be set with --ranktest_cluster_port.");
}

// On Kubernetes a pod's name resolves only some time after the pod has started.
std::vector<std::string> AwaitOwnName(const Settings& settings, const SlotInfo& own) {
  const auto start = Clock::now();
  for (auto reminder = start + kQuietWait;; std::this_thread::sleep_for(100ms)) {
    try {
      return Resolve(settings.slot.address);
    } catch (const std::runtime_error& error) {
      if (Clock::now() >= start + settings.cluster_timeout) throw;
      if (Clock::now() < reminder) continue;
      reminder = Clock::now() + kReminderInterval;
      Say(own, "waiting for MASTER_ADDR: " + std::string(error.what()) + ".");
    }
  }
}

Port OpenPort(const Settings& settings, const SlotInfo& own) try {
  std::string problem;
  for (const std::string& address : AwaitOwnName(settings, own)) {
    try {
      return Listen(address, settings.slot.port);
    } catch (const std::system_error& error) {
      if (error.code() == std::errc::address_in_use)
        ExplainTakenPort(settings, own, address, error.what());
      problem = error.what();
    }
  }
  throw std::runtime_error(problem);
} catch (const UsageError&) {
  throw;
} catch (const std::runtime_error& error) {
  throw UsageError(NameSlot(own) + " " + error.what() + ". MASTER_ADDR, which is " +
                   settings.slot.address + ", must name the machine of slot 0.");
}

class Gathering {
 public:
  Gathering(const Settings& settings, const SlotInfo& own)
      : settings_(settings),
        own_(own),
        port_(OpenPort(settings, own)),
        deadline_(Clock::now() + settings.cluster_timeout) {}

  Cluster Run() {
    auto reminder = Clock::now() + kQuietWait;
    while (std::cmp_less(Present().size() + refused_, own_.size) && Clock::now() < deadline_) {
      Attend();
      if (Clock::now() < reminder || !conflict_.empty() || Missing().empty()) continue;
      reminder = Clock::now() + kReminderInterval;
      const std::string text =
          "waiting for " + Missing() + " of " + std::to_string(own_.size) + ".";
      Say(own_, text + LoopbackHint(settings_.slot, port_.address, Occasion::kReminder));
      SendToMembers(Notice{text});
    }
    if (conflict_.empty() && !Missing().empty()) {
      conflict_ = Missing() + " did not come within " + FormatDuration(settings_.cluster_timeout) +
                  ", which --ranktest_cluster_timeout sets." +
                  LoopbackHint(settings_.slot, port_.address, Occasion::kGivingUp);
    }
    if (!conflict_.empty()) {
      SendToMembers(Farewell{2, conflict_});
      throw UsageError(conflict_);
    }
    SendToMembers(Welcome{MonotonicMicroseconds()});
    Cluster cluster{port_.address, Present(), {}};
    std::ranges::sort(cluster.members, {}, &SlotInfo::rank);
    cluster.channels.resize(cluster.members.size());
    for (Guest& guest : guests_) {
      if (guest.member)
        cluster.channels.at(static_cast<std::size_t>(guest.member->rank)) =
            std::move(guest.channel);
    }
    return cluster;
  }

 private:
  struct Guest {
    Descriptor channel;
    FrameReader frames;
    bool trusted = false;
    std::optional<SlotInfo> member;
  };

  std::vector<SlotInfo> Present() const {
    std::vector<SlotInfo> present{own_};
    for (const Guest& guest : guests_) {
      if (guest.member) present.push_back(*guest.member);
    }
    return present;
  }

  // "slots 2-3", or nothing.
  std::string Missing() const {
    RankSet missing;
    for (int rank = 0; rank < own_.size; ++rank) missing.insert(rank);
    for (const SlotInfo& member : Present()) missing.erase(member.rank);
    if (missing.empty()) return "";
    return (missing.size() == 1 ? "slot " : "slots ") + RankRanges(missing);
  }

  void SendToMembers(const Greeting& greeting) const {
    for (const Guest& guest : guests_) {
      if (guest.member) SendMessage(guest.channel, greeting);
    }
  }

  void Attend() {
    std::vector<int> watched{port_.socket.get()};
    for (const Guest& guest : guests_) watched.push_back(guest.channel.get());
    const std::set<int> ready = WaitForAny(watched, 100ms);
    for (auto guest = guests_.begin(); guest != guests_.end();) {
      guest = !ready.contains(guest->channel.get()) || Read(*guest) ? std::next(guest)
                                                                    : guests_.erase(guest);
    }
    if (!ready.contains(port_.socket.get())) return;
    if (guests_.size() > kMaxStrangers + static_cast<std::size_t>(own_.size)) {
      guests_.erase(std::ranges::find_if(guests_, [](const Guest& g) { return !g.member; }));
    }
    if (Descriptor channel = Accept(port_.socket.get())) {
      FailAfterSilence(channel.get(), kSlotSilence);
      guests_.push_back({std::move(channel), {}, false, {}});
      guests_.back().frames.Limit(kMaxCredentialBytes);
    }
  }

  // False if the guest is to be dropped.
  bool Read(Guest& guest) try {
    std::array<char, 16384> buffer{};
    const std::string_view bytes = ReadSome(guest.channel.get(), buffer);
    guest.frames.Feed(bytes);
    while (const auto frame = guest.frames.Next()) {
      if (guest.member || !Admit(guest, DecodeGreeting(frame->payload))) return false;
    }
    return !bytes.empty();
  } catch (const std::exception&) {
    if (guest.trusted)
      Refuse(guest, "a slot on " + PeerAddress(guest.channel.get()) +
                        " has a binary with another ranktest.");
    return false;
  }

  bool Admit(Guest& guest, Greeting greeting) {
    if (!guest.trusted) {
      const auto& [job, token] = std::get<Credentials>(greeting);
      guest.trusted = job == settings_.slot.job && token == settings_.cluster_token;
      guest.frames.Limit(kMaxMemberBytes);
      if (!guest.trusted)
        SendMessage(guest.channel,
                    Greeting(Farewell{2,
                                      "the slot 0 at this address has another job id, or another "
                                      "--ranktest_cluster_token."}));
      return guest.trusted;
    }
    auto& member = std::get<SlotInfo>(greeting);
    if (const std::string conflict = Conflict(Present(), member); !conflict.empty()) {
      Refuse(guest, conflict);
      return false;
    }
    guest.member = std::move(member);
    return true;
  }

  void Refuse(const Guest& guest, const std::string& conflict) {
    if (conflict_.empty()) conflict_ = conflict;
    SendMessage(guest.channel, Greeting(Farewell{2, conflict_}));
    ++refused_;
    deadline_ = std::min(deadline_, Clock::now() + kLinger);
  }

  const Settings& settings_;
  const SlotInfo& own_;
  Port port_;
  Clock::time_point deadline_;
  std::list<Guest> guests_;
  std::string conflict_;
  std::size_t refused_ = 0;
};

// Nothing, with the `problem`, if slot 0 does not listen yet.
Descriptor Knock(const SlotIdentity& slot, Occasion occasion, std::string& problem) try {
  for (const std::string& address : Resolve(slot.address)) {
    try {
      return Connect(address, slot.port, kQuietWait);
    } catch (const std::system_error& error) {
      problem = error.what() + ("." + LoopbackHint(slot, address, occasion));
    }
  }
  return {};
} catch (const std::runtime_error& error) {
  problem = std::string(error.what()) + ".";
  return {};
}

Descriptor ReachSlotZero(const Settings& settings, const SlotInfo& own) {
  const auto start = Clock::now();
  auto reminder = start + kQuietWait;
  for (std::string problem;; std::this_thread::sleep_for(50ms)) {
    const Occasion occasion = Clock::now() >= start + settings.cluster_timeout
                                  ? Occasion::kGivingUp
                                  : Occasion::kReminder;
    if (Descriptor channel = Knock(settings.slot, occasion, problem)) return channel;
    if (occasion == Occasion::kGivingUp) {
      throw UsageError("slot 0 did not come within " + FormatDuration(settings.cluster_timeout) +
                       ", which --ranktest_cluster_timeout sets: " + NameSlot(own) + " " + problem);
    }
    if (Clock::now() < reminder) continue;
    reminder = Clock::now() + kReminderInterval;
    Say(own, "waiting for slot 0: " + problem);
  }
}

}  // namespace

Cluster GatherSlots(const Settings& settings, const SlotInfo& own) {
  RaiseDescriptorLimit(DescriptorsFor(own.size));
  return Gathering(settings, own).Run();
}

SlotZeroLink JoinSlotZero(const Settings& settings, const SlotInfo& own) {
  SlotZeroLink link{ReachSlotZero(settings, own), {}};
  Introduce(link.channel, settings, own);
  while (const auto greeting = AwaitGreeting(link, kReminderInterval + kSlotSilence)) {
    if (const auto* notice = std::get_if<Notice>(&*greeting)) Say(own, notice->text);
    if (const auto* farewell = std::get_if<Farewell>(&*greeting))
      throw UsageError(farewell->reason);
    if (const auto* welcome = std::get_if<Welcome>(&*greeting)) {
      link.clock_offset_us = welcome->now_us - MonotonicMicroseconds();
      return link;
    }
  }
  throw UsageError(
      NameSlot(own) + " has lost slot 0 before the first test, or what listens at port " +
      std::to_string(settings.slot.port) + " on " + settings.slot.address + " is not ranktest.");
}

}  // namespace ranktest::internal
