#include "harness/supervisor/scheduler.h"

#include <array>
#include <atomic>
#include <csignal>
#include <deque>
#include <list>
#include <optional>
#include <thread>
#include <utility>

#include <boost/asio/io_context.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/signal_set.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/write.hpp>

#include "harness/model/limits.h"
#include "harness/os/process.h"
#include "harness/os/signals.h"
#include "harness/supervisor/case_run.h"
#include "harness/supervisor/rank_output.h"
#include "harness/wire/codec.h"

namespace ranktest::internal {
namespace {

namespace asio = boost::asio;
using boost::system::error_code;
using Clock = CaseRun::Clock;

struct Job {
  CaseSpec spec;
  std::string file_stem;
  std::promise<CaseRecord> result;
};

// The channel to one keeper. Handlers hold it, so that it outlives them.
class KeeperLink : public std::enable_shared_from_this<KeeperLink> {
 public:
  KeeperLink(asio::io_context& io, Descriptor channel) : stream_(io, channel.Release()) {}

  // Never waits: the keeper may itself be waiting for us to read.
  void Send(int rank, const Command& command) {
    const bool idle = outbox_.empty() && writing_.empty();
    AppendFrame(rank, command, outbox_);
    if (idle) asio::post(stream_.get_executor(), [self = shared_from_this()] { self->Write(); });
  }

  // Calls `done(frames)` when more bytes have come, with null at the end of the stream.
  template <typename Done>
  void Read(const Done& done) {
    stream_.async_read_some(asio::buffer(buffer_), [self = shared_from_this(), done](
                                                       const error_code& error, std::size_t size) {
      self->frames_.Feed({self->buffer_.data(), size});
      done(error ? nullptr : &self->frames_);
    });
  }

  // The keeper ends its ranks and itself when it sees this.
  void Close() {
    const Descriptor channel(stream_.release());
    ShutDown(channel.get());
  }

 private:
  void Write() {
    writing_ = std::exchange(outbox_, {});
    if (writing_.empty()) return;
    asio::async_write(
        stream_, asio::buffer(writing_),
        [self = shared_from_this()](const error_code&, std::size_t) { self->Write(); });
  }

  asio::posix::stream_descriptor stream_;
  std::array<char, std::size_t{64} << 10> buffer_{};
  FrameReader frames_;
  std::string outbox_;
  std::string writing_;
};

struct RunningCase {
  RunningCase(asio::io_context& io, Job submitted)
      : job(std::move(submitted)),
        run(job.spec, Clock::now(),
            [this](int rank, const Command& command) { keeper->Send(rank, command); }),
        timer(io) {}

  Job job;
  std::shared_ptr<KeeperLink> keeper;
  CaseRun run;
  asio::steady_timer timer;
  std::optional<RankOutput> output;
  std::shared_ptr<void> store;
  bool closed = false;
};
using CasePointer = std::shared_ptr<RunningCase>;

}  // namespace

class Scheduler::Loop {
 public:
  Loop(Launcher& launcher, const Settings& settings, StoreServer store_server, std::size_t lanes)
      : launcher_(launcher),
        settings_(settings),
        store_server_(std::move(store_server)),
        lanes_(lanes) {}

  ~Loop() {  // NOLINT(bugprone-exception-escape): nothing could be done about it.
    if (thread_.joinable()) Rest();
    for (const auto& keeper : idle_keepers_) keeper->Close();
    for (const CasePointer& running : running_) running->keeper->Close();
  }

  std::future<CaseRecord> Submit(Job job) {
    std::future<CaseRecord> ticket = job.result.get_future();
    try {
      if (!thread_.joinable()) Wake();
      asio::post(*io_, [this, job = std::move(job)]() mutable {
        queue_.push_back(std::move(job));
        StartJobs();
      });
    } catch (const std::exception& error) {
      signals_.reset();
      saved_actions_.clear();
      CaseRun run(job.spec, Clock::now(), {});  // NOLINT(bugprone-use-after-move): it threw first.
      run.Abandon(std::string("cannot start the event loop: ") + error.what());
      job.result.set_value(std::move(run).Close());
    }
    ++uncollected_;
    return ticket;
  }

  CaseRecord Collect(std::future<CaseRecord> ticket) {
    CaseRecord record = ticket.get();
    if (--uncollected_ == 0 && thread_.joinable()) Rest();
    return record;
  }

  int TakeInterruption() { return interruption_.exchange(0); }

 private:
  void Wake() {
    const SignalsBlocked blocked;
    if (!io_) io_ = std::make_unique<asio::io_context>();
    signals_.emplace(*io_);
    for (const int signal : {SIGINT, SIGTERM, SIGHUP}) {
      if (!saved_actions_.emplace_back(signal).ignored()) signals_->add(signal);
    }
    signals_->async_wait([this](const error_code& cancelled, int signal) {
      if (!cancelled) Interrupt(signal);
    });
    io_->restart();
    thread_ = std::thread([this] {
      const auto busy = asio::make_work_guard(*io_);
      io_->run();
    });
  }

  void Rest() {
    const SignalsBlocked blocked;
    io_->stop();
    thread_.join();
    // A signal that came at the last moment must not be lost.
    io_->restart();
    io_->poll();
    signals_.reset();
    saved_actions_.clear();
  }

  void Interrupt(int signal) {
    interruption_ = signal;
    for (const CasePointer& running : std::list(running_)) {
      running->run.Interrupt(signal, Clock::now());
      Advance(running);
    }
  }

  void StartJobs() {
    while (!queue_.empty() && running_.size() < lanes_) {
      const auto running =
          running_.emplace_back(std::make_shared<RunningCase>(*io_, std::move(queue_.front())));
      queue_.pop_front();
      try {
        Start(running);
      } catch (const std::exception& error) {
        running->run.Abandon(error.what());
      }
      Advance(running);
    }
  }

  void Start(const CasePointer& running) {
    if (interruption_ != 0) throw std::runtime_error("the run was interrupted.");
    const CaseSpec& spec = running->job.spec;
    running->output.emplace(settings_, spec.world_size, running->job.file_stem);
    Assignment assignment;
    assignment.spec = spec;
    assignment.surroundings = launcher_.surroundings();
    if (spec.store == StoreKind::kTcp && store_server_) {
      RaiseDescriptorLimit(4 * static_cast<std::uint64_t>(spec.world_size) + 256);
      Port port = ListenOnLoopback();
      assignment.store_port = port.number;
      running->store = store_server_(std::move(port), spec.timeout + kBackendTimeoutMargin);
    }
    if (idle_keepers_.empty())
      idle_keepers_.push_back(std::make_shared<KeeperLink>(*io_, launcher_.NewKeeper()));
    running->keeper = std::move(idle_keepers_.back());
    idle_keepers_.pop_back();
    running->keeper->Send(kAllRanks, assignment);
    Listen(running);
  }

  void Listen(const CasePointer& running) {
    running->keeper->Read([this, running](FrameReader* frames) {
      if (running->closed) return;
      try {
        if (frames == nullptr)
          throw std::runtime_error("the process that starts the ranks has died.");
        while (const auto frame = frames->Next()) {
          Event event = DecodeEvent(frame->payload);
          running->output->Add(frame->rank, event);
          running->run.OnEvent(frame->rank, std::move(event));
        }
      } catch (const std::exception& error) {
        running->run.Abandon(error.what());
      }
      Advance(running);
      if (!running->closed) Listen(running);
    });
  }

  void Advance(const CasePointer& running) {
    running->run.Advance(Clock::now());
    if (running->run.done()) {
      Close(running);
    } else if (running->timer.expiry() != running->run.wake_time()) {
      running->timer.expires_at(running->run.wake_time());
      running->timer.async_wait([this, running](const error_code& cancelled) {
        if (!cancelled && !running->closed) Advance(running);
      });
    }
  }

  void Close(const CasePointer& running) {
    running->closed = true;
    running->timer.cancel();
    running->store.reset();
    if (running->run.cleared()) {
      idle_keepers_.push_back(running->keeper);
    } else if (running->keeper) {
      running->keeper->Close();
    }
    CaseRecord record = std::move(running->run).Close();
    record.timeline.end_us = MonotonicMicroseconds();
    if (running->output) running->output->Close(record);
    running_.remove(running);
    asio::post(*io_, [this] { StartJobs(); });
    running->job.result.set_value(std::move(record));
  }

  Launcher& launcher_;
  const Settings& settings_;
  StoreServer store_server_;
  std::size_t lanes_;
  std::unique_ptr<asio::io_context> io_;
  std::atomic<int> interruption_{0};

  // The caller's.
  std::size_t uncollected_ = 0;
  std::list<SavedSignalAction> saved_actions_;
  std::optional<asio::signal_set> signals_;
  std::thread thread_;

  // The loop's.
  std::deque<Job> queue_;
  std::list<CasePointer> running_;
  std::vector<std::shared_ptr<KeeperLink>> idle_keepers_;
};

Scheduler::Scheduler(Launcher& launcher, const Settings& settings, StoreServer store_server,
                     std::size_t lanes)
    : loop_(std::make_unique<Loop>(launcher, settings, std::move(store_server), lanes)) {}

Scheduler::~Scheduler() = default;

std::future<CaseRecord> Scheduler::Submit(const CaseSpec& spec, const std::string& file_stem) {
  return loop_->Submit({spec, file_stem, {}});
}

CaseRecord Scheduler::Collect(std::future<CaseRecord> ticket) {
  return loop_->Collect(std::move(ticket));
}

int Scheduler::TakeInterruption() { return loop_->TakeInterruption(); }

}  // namespace ranktest::internal
