#include "harness/supervisor/scheduler.h"

#include <fcntl.h>

#include <atomic>
#include <deque>
#include <list>
#include <mutex>
#include <optional>
#include <utility>

#include "harness/base/limits.h"
#include "harness/config/platform.h"
#include "harness/os/machine.h"
#include "harness/supervisor/host_pool.h"
#include "harness/supervisor/loop_thread.h"
#include "harness/supervisor/running_case.h"

namespace ranktest::internal {

namespace {

using Clock = CaseRun::Clock;

// Sets of ranks that may stay idle under `reuse`, beyond one for each case that runs.
constexpr std::size_t kSpareSets = 4;

bool RunsAlone(const CaseSpec& spec) { return spec.exclusive || MayUseGpus(spec); }

}  // namespace

class Scheduler::Loop {
 public:
  Loop(Launcher& launcher, const Settings& settings, StoreServer store_server)
      : launcher_(launcher), settings_(settings), store_server_(std::move(store_server)) {}

  ~Loop() {  // NOLINT(bugprone-exception-escape): nothing could be done about it.
    if (thread_.awake()) thread_.Rest();
    for (const Lane& lane : lanes_) {
      if (lane.host.link) lane.host.link->Close();
    }
  }

 private:
  friend Scheduler;

  struct Lane {
    Job job;
    std::promise<CaseRecord> result;
    bool dismissal = false;
    RankHost host;
    std::shared_ptr<RunningCase> running;
    std::shared_ptr<void> store;
    Port master_port;
  };

  // A dismissal is no case: cutting it short would fail the cases that its ranks have passed.
  enum class Lanes : std::uint8_t { kCases, kAll };

  void Post(std::function<void()> work) {
    if (!thread_.awake()) thread_.Wake();
    boost::asio::post(thread_.io(), std::move(work));
  }

  // Waits for ranks that are being dismissed, whose deadline would otherwise pass unattended.
  void Rest() {
    if (!thread_.awake()) return;
    if (settings_.reuse) {
      std::promise<void> drained;
      Post([&] {
        drained_ = &drained;
        StartJobs();
      });
      drained.get_future().wait();
    }
    thread_.Rest();
  }

  // The ranks are in process groups of their own, which Ctrl-Z does not reach.
  void SuspendOnceRanksKnow(Clock::time_point latest) {
    if (Clock::now() < latest &&
        !std::ranges::all_of(lanes_, [](const Lane& lane) { return lane.running->HasSentAll(); })) {
      boost::asio::post(thread_.io(), [this, latest] { SuspendOnceRanksKnow(latest); });
      return;
    }
    SuspendThisProcess();
    for (const Lane& lane : lanes_) lane.running->Suspend(false);
  }

  void OnSignal(int signal) {
    if (signal == SIGTSTP) {
      for (const Lane& lane : lanes_) lane.running->Suspend(true);
      SuspendOnceRanksKnow(Clock::now() + std::chrono::seconds(1));
      return;
    }
    if (signal == SIGINT && debugger_present_) return;
    interruption_ = signal;
    Stop(signal, Lanes::kAll);
  }

  void Stop(int signal, Lanes which) {
    for (Lane& waiting : std::exchange(queue_, {})) Refuse(waiting, "the run was interrupted.");
    ForEach(which, [&](CaseRun& run) { run.Interrupt(signal, clock_.Now()); });
  }

  void ForEach(Lanes which, const std::function<void(CaseRun&)>& act) {
    for (auto lane = lanes_.begin(); lane != lanes_.end();) {
      const bool chosen = which == Lanes::kAll || !lane->dismissal;
      // The lane may be gone after this.
      const std::shared_ptr<RunningCase> running = (lane++)->running;
      if (!chosen) continue;
      act(running->run());
      running->Advance();
    }
  }

  static void Refuse(Lane& lane, const std::string& reason) {
    CaseRun run(lane.job.spec, Clock::now(), {});
    run.Abandon(reason);
    lane.result.set_value(std::move(run).Close());
  }

  bool HasRoomFor(const CaseSpec& spec) const {
    int cases = 0;
    int ranks = spec.world_size;
    for (const Lane& lane : lanes_) {
      if (RunsAlone(spec) || RunsAlone(lane.job.spec)) return false;
      if (lane.dismissal) continue;
      ++cases;
      ranks += lane.job.spec.world_size;
    }
    return cases == 0 || (settings_.jobs == 0 ? ranks <= cores_ : cases < settings_.jobs);
  }

  void StartJobs() {
    while (!queue_.empty() && HasRoomFor(queue_.front().job.spec)) {
      lanes_.splice(lanes_.end(), queue_, queue_.begin());
      Start(std::prev(lanes_.end()));
    }
    if (lanes_.empty() && drained_ != nullptr) std::exchange(drained_, nullptr)->set_value();
  }

  void DismissBeyond(std::size_t sets) {
    while (std::optional<RankHost> host = pool_.TakeSurplus(sets)) {
      Lane& lane = lanes_.emplace_back();
      lane.dismissal = true;
      lane.job = {host->last, "kept-ranks-" + std::to_string(++dismissed_)};
      lane.host = std::move(*host);
      Start(std::prev(lanes_.end()));
    }
  }

  void Start(std::list<Lane>::iterator lane) {
    lane->running = std::make_shared<RunningCase>(thread_.io(), clock_, lane->job.spec,
                                                  [this, lane] { OnChange(lane); });
    try {
      RankOutput output(settings_, lane->job.spec, lane->job.file_stem);
      if (lane->dismissal) {
        lane->running->Start({lane->host.link}, {}, std::move(output));
        lane->running->run().ReleaseKeptRanks();
      } else {
        Assign(*lane, std::move(output));
      }
    } catch (const std::exception& error) {
      lane->running->run().Abandon(error.what());
    }
    Publish();
    lane->running->Advance();
  }

  void Assign(Lane& lane, RankOutput output) {
    if (interruption_ != 0) throw std::runtime_error("the run was interrupted.");
    const CaseSpec& spec = lane.job.spec;
    const std::string address = slot_ != nullptr ? slot_->cluster().address : kLoopback;
    Assignment common;
    common.spec = spec;
    common.surroundings = launcher_.surroundings();
    if (spec.store == StoreKind::kTcp && store_server_) {
      RaiseDescriptorLimit(DescriptorsFor(spec.world_size) * (lanes_.size() + 1));
      Port port = Listen(address);
      common.store_port = port.number;
      lane.store = store_server_(std::move(port), kBackendTimeout);
    }
    lane.host = pool_.Take(spec);
    if (slot_ != nullptr) {
      lane.master_port = ReservePort(address);
      common.master_port = lane.master_port.number;
      AssignOnCluster(lane, common, std::move(output));
      return;
    }
    lane.host.link->Send(kAllRanks, common);
    lane.running->Start({lane.host.link}, {}, std::move(output));
    if (!lane.host.cases.empty()) lane.running->run().UseKeptRanks();
    try {
      if (lane.job.next_ranks > 0) pool_.ForkAhead(lane.job.next_ranks);
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the next case will meet it.
    }
  }

  void AssignOnCluster(Lane& lane, const Assignment& common, RankOutput output) {
    const Cluster& cluster = slot_->cluster();
    remote_.resize(cluster.members.size());
    std::vector<std::shared_ptr<HostLink>> links{lane.host.link};
    std::vector<std::string> hosts{cluster.members.front().host};
    for (std::size_t slot = 1; std::cmp_less(slot, common.spec.world_size); ++slot) {
      if (!remote_[slot]) {
        remote_[slot] = std::make_shared<HostLink>(
            thread_.io(),
            Own(fcntl(cluster.channels[slot].get(), F_DUPFD_CLOEXEC, 0), "copy a descriptor"));
      }
      links.push_back(remote_[slot]);
      hosts.push_back(cluster.members[slot].host);
    }
    for (const Assignment& assignment : slot_->Assign(common))
      links[static_cast<std::size_t>(assignment.rank)]->Send(kAllRanks, assignment);
    lane.running->Start(std::move(links), std::move(hosts), std::move(output));
  }

  void OnChange(std::list<Lane>::iterator lane) {
    CaseRun& run = lane->running->run();
    if (std::optional<DebugNews> news = run.TakeDebugNews()) {
      debugger_present_ = settings_.debug != DebugMode::kWait;
      const std::scoped_lock lock(mutex_);
      debug_news_.push_back(std::move(*news));
    }
    if (!run.done()) return;
    const std::vector<std::string> cases = lane->host.cases;
    ReturnHost(*lane, run);
    CaseRecord record = lane->running->Close();
    std::promise<CaseRecord> result = std::move(lane->result);
    const bool runs_again = !lane->dismissal && run.failed_while_idle() && interruption_ == 0;
    if (lane->dismissal || runs_again) dismissals_.push_back({cases, std::exchange(record, {})});
    if (runs_again) {
      Lane& again = queue_.emplace_front();
      again.job = lane->job;
      std::swap(again.result, result);
    }
    lanes_.erase(lane);
    Publish();
    boost::asio::post(thread_.io(), [this] {
      StartJobs();
      DismissBeyond(kSpareSets + lanes_.size());
    });
    result.set_value(std::move(record));
  }

  void ReturnHost(Lane& lane, const CaseRun& run) {
    if (!lane.host.link) return;
    if (run.host() == HostState::kUnusable) {
      lane.host.link->Close();
      if (slot_ != nullptr) cluster_broken_ = true;
      return;
    }
    lane.host.cases.push_back(lane.job.spec.name);
    lane.host.last = lane.job.spec;
    if (run.host() == HostState::kEmpty) lane.host.cases.clear();
    pool_.PutBack(std::move(lane.host));
  }

  void Publish() {
    const std::scoped_lock lock(mutex_);
    names_.clear();
    for (const Lane& lane : lanes_) {
      if (!lane.dismissal) names_.push_back(lane.job.spec.name);
    }
  }

  Launcher& launcher_;
  const Settings& settings_;
  StoreServer store_server_;
  Slot* slot_ = nullptr;
  const int cores_ = settings_.jobs == 0 ? UsableCores() : 0;
  LoopThread thread_{[this](int signal) { OnSignal(signal); }, settings_.debug == DebugMode::kOff};
  std::atomic<int> interruption_{0};
  std::atomic<bool> cluster_broken_{false};
  std::size_t uncollected_ = 0;  // The caller's.

  // Under the mutex.
  std::mutex mutex_;
  std::vector<std::string> names_;
  std::vector<DebugNews> debug_news_;

  // The loop's.
  RunClock clock_;
  std::list<Lane> queue_;
  std::list<Lane> lanes_;
  HostPool pool_{
      [this] { return std::make_shared<HostLink>(thread_.io(), launcher_.NewRankHost()); }};
  std::vector<std::shared_ptr<HostLink>> remote_;
  std::vector<Dismissal> dismissals_;
  std::promise<void>* drained_ = nullptr;
  int dismissed_ = 0;
  bool debugger_present_ = false;
};

Scheduler::Scheduler(Launcher& launcher, const Settings& settings, StoreServer store_server)
    : loop_(std::make_unique<Loop>(launcher, settings, std::move(store_server))) {}

Scheduler::~Scheduler() = default;

void Scheduler::UseCluster(Slot& slot_zero) { loop_->slot_ = &slot_zero; }

std::future<CaseRecord> Scheduler::Submit(Job job) {
  const auto one = std::make_shared<std::list<Loop::Lane>>(1);
  one->front().job = std::move(job);
  std::future<CaseRecord> ticket = one->front().result.get_future();
  try {
    loop_->Post([&loop = *loop_, one] {
      loop.queue_.splice(one->front().job.urgent ? loop.queue_.begin() : loop.queue_.end(), *one);
      loop.StartJobs();
    });
  } catch (const std::exception& error) {
    Loop::Refuse(one->front(), std::string("cannot start the event loop: ") + error.what());
  }
  ++loop_->uncollected_;
  return ticket;
}

CaseRecord Scheduler::Collect(std::future<CaseRecord> ticket,
                              const std::function<void()>& meanwhile) {
  while (ticket.wait_for(std::chrono::milliseconds(100)) != std::future_status::ready) meanwhile();
  if (--loop_->uncollected_ == 0) loop_->Rest();
  return ticket.get();
}

void Scheduler::Cancel() {
  if (loop_->thread_.awake()) loop_->Post([this] { loop_->Stop(SIGTERM, Loop::Lanes::kCases); });
}

std::vector<std::string> Scheduler::RunningCases() {
  const std::scoped_lock lock(loop_->mutex_);
  return loop_->names_;
}

std::vector<DebugNews> Scheduler::TakeDebugNews() {
  const std::scoped_lock lock(loop_->mutex_);
  return std::exchange(loop_->debug_news_, {});
}

void Scheduler::OnDebuggerGone() {
  boost::asio::post(loop_->thread_.io(), [this] {
    loop_->debugger_present_ = false;
    loop_->ForEach(Loop::Lanes::kCases, &CaseRun::OnDebuggerGone);
  });
}

std::vector<Dismissal> Scheduler::DismissKeptRanks() {
  if (!loop_->settings_.reuse) return {};
  loop_->Post([this] { loop_->DismissBeyond(0); });
  loop_->Rest();
  return std::exchange(loop_->dismissals_, {});
}

int Scheduler::interruption() const { return loop_->interruption_; }

void Scheduler::ForgetInterruption() { loop_->interruption_ = 0; }

bool Scheduler::cluster_broken() const { return loop_->cluster_broken_; }

}  // namespace ranktest::internal
