#include "harness/runner/launch/relay.h"

#include <algorithm>
#include <csignal>
#include <deque>
#include <utility>

#include <boost/asio/io_context.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/signal_set.hpp>

#include "harness/runner/protocol/codec.h"
#include "harness/support/os/process.h"
#include "harness/support/os/signals.h"

namespace ranktest::internal {
namespace {

namespace asio = boost::asio;
using boost::system::error_code;
using Stream = asio::posix::stream_descriptor;

constexpr std::size_t kChunk = std::size_t{64} << 10;

class Relay {
 public:
  Relay(const Descriptor& supervisor, FrameReader& commands, std::vector<RankProcess> ranks)
      : supervisor_(io_, supervisor.get()), commands_(commands) {
    for (RankProcess& process : ranks) {
      pids_.insert(process.pid);
      ranks_.push_back({process.rank,
                        process.pid,
                        Stream(io_, process.channel.Release()),
                        Stream(io_, process.output.Release()),
                        {}});
    }
  }
  Relay(const Relay&) = delete;
  Relay& operator=(const Relay&) = delete;
  ~Relay() { supervisor_.release(); }

  bool Run(std::vector<RankProcess>& kept) {
    const SavedSignalAction saved_term(SIGTERM);
    const SavedSignalAction saved_int(SIGINT);
    const SavedSignalAction saved_hup(SIGHUP);
    asio::signal_set signals(io_, SIGCHLD, SIGTERM, SIGINT);
    signals.add(SIGHUP);
    WatchSignals(signals);
    Watch(supervisor_, [this](std::string_view bytes) { OnCommands(bytes); });
    for (Rank& rank : ranks_) {
      Watch(rank.channel, [this, &rank](std::string_view bytes) { OnEvents(rank, bytes); });
      Watch(rank.output, [this, &rank](std::string_view bytes) { OnOutput(rank, bytes); });
    }
    // One that was kept, or forked ahead, may have died meanwhile.
    ReapChildren();
    OnCommands({});
    {
      const SignalsUnblocked unblocked;
      while (!abandoned_ && !AllAreKept() &&
             std::ranges::any_of(ranks_, [](const Rank& r) { return r.pid != 0; })) {
        io_.run_one();
        io_.poll();
        Flush();
      }
    }
    const bool keep = !abandoned_ && AllAreKept();
    keep ? KillStrays(pids_) : KillDescendants();
    for (Rank& rank : ranks_) {
      if (!keep) break;
      Drain(rank.output, [&](std::string_view bytes) { OnOutput(rank, bytes); });
      kept.push_back({rank.number, rank.pid, Descriptor(rank.channel.release()),
                      Descriptor(rank.output.release())});
    }
    Flush();
    return !abandoned_;
  }

 private:
  struct Rank {
    int number;
    pid_t pid;  // 0 once it has been reaped.
    Stream channel;
    Stream output;
    FrameReader events;
    bool killed = false;
    bool reset = false;
    bool stopped = false;
    bool suspended_by_us = false;
  };

  bool AllAreKept() const {
    return std::ranges::all_of(ranks_,
                               [](const Rank& r) { return r.pid != 0 && r.reset && !r.killed; });
  }

  // Reading happens here and not in Asio, so that no bytes lie in a handler's queue while a rank
  // that has exited is drained.
  template <typename Consume>
  void Watch(Stream& stream, Consume consume) {
    stream.async_wait(Stream::wait_read, [this, &stream, consume](const error_code& cancelled) {
      if (cancelled || !stream.is_open()) return;
      if (!stream.non_blocking()) stream.non_blocking(true);
      error_code error;
      const std::size_t size = stream.read_some(asio::buffer(buffer_), error);
      if (error && error != asio::error::would_block) {
        if (&stream == &supervisor_) Abandon();
        return;
      }
      if (size > 0) consume(std::string_view(buffer_.data(), size));
      if (outbox_.size() >= kChunk) Flush();
      if (stream.is_open()) Watch(stream, consume);
    });
  }

  // Only what is there now: a child of the rank may go on writing.
  template <typename Consume>
  void Drain(Stream& stream, Consume consume) {
    if (!stream.is_open()) return;
    for (std::size_t left = BytesWaiting(stream.native_handle()); left > 0 && stream.is_open();) {
      const std::string_view bytes =
          ReadSome(stream.native_handle(), std::span(buffer_).first(std::min(left, kChunk)));
      if (bytes.empty()) break;
      left -= bytes.size();
      consume(bytes);
    }
  }

  void WatchSignals(asio::signal_set& signals) {
    signals.async_wait([this, &signals](const error_code& cancelled, int signal) {
      if (cancelled) return;
      signal == SIGCHLD ? ReapChildren() : Abandon();
      WatchSignals(signals);
    });
  }

  void OnCommands(std::string_view bytes) {
    commands_.Feed(bytes);
    while (const auto frame = commands_.Next()) {
      const Command command = DecodeCommand(frame->payload);
      std::string relayed;
      AppendFrame(frame->rank, command, relayed);
      const auto obey = [&](Rank& rank) {
        if (rank.pid == 0) return;
        if (std::holds_alternative<Stop>(command)) {
          rank.killed = true;
          kill(rank.pid, SIGKILL);
        } else if (const auto* suspension = std::get_if<SuspendRanks>(&command)) {
          Suspend(rank, suspension->suspend);
        } else if (rank.channel.is_open()) {
          SendAll(rank.channel.native_handle(), relayed);
        }
      };
      for (Rank& rank : ranks_) {
        if (frame->rank == kAllRanks || frame->rank == rank.number) obey(rank);
      }
    }
  }

  // One that was stopped before, as by FreezeRank, stays so.
  static void Suspend(Rank& rank, bool suspend) {
    if (suspend ? rank.stopped : !rank.suspended_by_us) return;
    rank.suspended_by_us = suspend;
    const int signal = suspend ? SIGSTOP : SIGCONT;
    // It may not have its own process group yet.
    kill(rank.pid, signal);
    kill(-rank.pid, signal);
  }

  void OnEvents(Rank& rank, std::string_view bytes) {
    try {
      rank.events.Feed(bytes);
      while (const auto frame = rank.events.Next()) {
        const std::size_t start = BeginFrame(outbox_);
        outbox_ += frame->payload;
        rank.reset = rank.reset || IsWasReset(frame->payload);
        EndFrame(start, rank.number, outbox_);
      }
    } catch (const WireError&) {
      Post(rank, SetupFailed{"something in the rank wrote to ranktest's own descriptor."});
      rank.channel.close();
    }
  }

  void OnOutput(const Rank& rank, std::string_view bytes) {
    Post(rank, Printed{std::string(bytes)});
  }

  void ReapChildren() {
    using Kind = ChildChange::Kind;
    while (const auto change = PollChildren()) {
      const auto rank = std::ranges::find(ranks_, change->pid, &Rank::pid);
      if (rank == ranks_.end()) continue;
      if (change->kind == Kind::kSuspended || change->kind == Kind::kContinued) {
        rank->stopped = change->kind == Kind::kSuspended;
        Post(*rank, Suspended{rank->stopped});
        continue;
      }
      rank->pid = 0;

      Drain(rank->channel, [&](std::string_view bytes) { OnEvents(*rank, bytes); });
      Drain(rank->output, [&](std::string_view bytes) { OnOutput(*rank, bytes); });
      rank->channel.close();
      rank->output.close();
      const int signal = change->kind == Kind::kKilled ? change->number : 0;
      Post(*rank,
           Exited{signal == 0 ? change->number : 0, signal, rank->killed && signal == SIGKILL});
    }
  }

  void Post(const Rank& rank, const Event& event) { AppendFrame(rank.number, event, outbox_); }

  // Waiting here is what holds back a rank that prints faster than the supervisor reads.
  void Flush() {
    if (!SendAll(supervisor_.native_handle(), outbox_)) Abandon();
    outbox_.clear();
  }

  void Abandon() {
    abandoned_ = true;
    io_.stop();
  }

  asio::io_context io_{1};
  Stream supervisor_;
  FrameReader& commands_;
  std::deque<Rank> ranks_;
  std::set<pid_t> pids_;
  std::vector<char> buffer_ = std::vector<char>(kChunk);
  std::string outbox_;
  bool abandoned_ = false;
};

}  // namespace

bool RelayCase(const Descriptor& supervisor, FrameReader& commands,
               std::vector<RankProcess>& ranks) {
  return Relay(supervisor, commands, std::exchange(ranks, {})).Run(ranks);
}

}  // namespace ranktest::internal
