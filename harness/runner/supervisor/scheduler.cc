#include "harness/runner/supervisor/scheduler.h"

#include <atomic>
#include <map>
#include <mutex>
#include <optional>
#include <utility>

#include "harness/runner/supervisor/case_starter.h"
#include "harness/runner/supervisor/job_queue.h"
#include "harness/support/os/machine.h"

namespace ranktest::internal {

class Scheduler::Loop {
 public:
  Loop(Launcher& launcher, const Settings& settings, StoreServer store_server)
      : settings_(settings), starter_(launcher, thread_, std::move(store_server)) {}

  ~Loop() {  // NOLINT(bugprone-exception-escape): nothing could be done about it.
    if (thread_.awake()) thread_.Rest();
    for (const auto& [id, task] : tasks_) {
      if (task.resources.parent.link) task.resources.parent.link->Close();
    }
  }

 private:
  friend Scheduler;
  using Id = JobQueue::Id;

  // Sets of ranks that may stay idle under `reuse`, beyond one for each case that runs.
  static constexpr std::size_t kSpareSets = 4;

  // A job from its submission to its result, or else the end of kept ranks.
  struct Task {
    Job job;
    std::optional<std::promise<CaseRecord>> result;  // Only a job has one.
    CaseResources resources;
    std::shared_ptr<RunningCase> running;
  };

  // Cutting the end of kept ranks short would fail the cases that they have passed.
  enum class Which : std::uint8_t { kJobs, kAll };

  void Post(std::function<void()> work) {
    if (!thread_.awake()) thread_.Wake();
    boost::asio::post(thread_.io(), std::move(work));
  }

  // Waits for kept ranks that are ending, whose deadline would otherwise pass unattended.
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

  void OnSignal(int signal) {
    if (signal == SIGTSTP) {
      for (const Id id : queue_.Running()) tasks_.at(id).running->Suspend(true);
      SuspendOnceRanksKnow(CaseRun::Clock::now() + std::chrono::seconds(1));
    } else if (signal != SIGINT || !debugger_present_) {
      interruption_ = signal;
      Stop(signal, Which::kAll);
    }
  }

  // The ranks are in process groups of their own, which Ctrl-Z does not reach.
  void SuspendOnceRanksKnow(CaseRun::Clock::time_point latest) {
    const auto knows = [this](Id id) { return tasks_.at(id).running->HasSentAll(); };
    if (CaseRun::Clock::now() < latest && !std::ranges::all_of(queue_.Running(), knows)) {
      boost::asio::post(thread_.io(), [this, latest] { SuspendOnceRanksKnow(latest); });
      return;
    }
    SuspendThisProcess();
    for (const Id id : queue_.Running()) tasks_.at(id).running->Suspend(false);
  }

  void Stop(int signal, Which which) {
    for (const Id id : queue_.DropWaiting())
      Refuse(tasks_.extract(id).mapped(), "the run was interrupted.");
    ForEach(which, [&](CaseRun& run) { run.Interrupt(signal, clock_.Now()); });
  }

  void ForEach(Which which, const std::function<void(CaseRun&)>& act) {
    for (const Id id : queue_.Running()) {
      if (which == Which::kJobs && !tasks_.at(id).result) continue;
      // The task may be gone after this.
      const std::shared_ptr<RunningCase> running = tasks_.at(id).running;
      act(running->run());
      running->Advance();
    }
  }

  static void Refuse(Task& task, const std::string& reason) {
    CaseRun run(task.job.spec, CaseRun::Clock::now(), {});
    run.Abandon(reason);
    if (task.result) task.result->set_value(std::move(run).Close());
  }

  void Enqueue(Task task, bool urgent) {
    queue_.Add(++last_id_, task.job.spec, urgent);
    tasks_.emplace(last_id_, std::move(task));
  }

  void StartJobs() {
    while (const std::optional<Id> id = queue_.StartNext()) Start(*id);
    if (tasks_.empty() && drained_ != nullptr) std::exchange(drained_, nullptr)->set_value();
  }

  void EndKeptRanksBeyond(std::size_t sets) {
    while (std::optional<RankParent> parent = starter_.pool().TakeSurplus(sets)) {
      Task& task = tasks_[++last_id_];
      task.job = {parent->last, "kept-ranks-" + std::to_string(++kept_sets_ended_)};
      task.resources.parent = std::move(*parent);
      queue_.AddRunningCleanUp(last_id_);
      Start(last_id_);
    }
  }

  void Start(Id id) {
    Task& task = tasks_.at(id);
    task.running = std::make_shared<RunningCase>(thread_.io(), clock_, task.job.spec,
                                                 [this, id] { OnChange(id); });
    try {
      RankOutput output(settings_, task.job.spec, task.job.file_stem);
      if (task.result) {
        if (interruption_ != 0) throw std::runtime_error("the run was interrupted.");
        starter_.Start(task.job, queue_.Running().size(), std::move(output), task.resources,
                       *task.running);
      } else {
        task.running->Start({task.resources.parent.link}, {}, std::move(output));
        task.running->run().ReleaseKeptRanks();
      }
    } catch (const std::exception& error) {
      task.running->run().Abandon(error.what());
    }
    Publish();
    task.running->Advance();
  }

  void OnChange(Id id) {
    CaseRun& run = tasks_.at(id).running->run();
    if (std::optional<DebugNews> news = run.TakeDebugNews()) {
      debugger_present_ = settings_.debug != DebugMode::kWait;
      const std::scoped_lock lock(mutex_);
      debug_news_.push_back(std::move(*news));
    }
    if (std::optional<CaseRecord> suspicion = run.TakeSuspicion()) {
      const std::scoped_lock lock(mutex_);
      suspicions_.push_back(std::move(*suspicion));
    }
    if (std::optional<PartNews> news = run.TakePartNews()) {
      const std::scoped_lock lock(mutex_);
      part_news_ = std::move(news);
    }
    if (run.done()) End(id, run);
  }

  void End(Id id, const CaseRun& run) {
    Task task = std::move(tasks_.extract(id).mapped());
    queue_.End(id);
    Publish();
    const std::vector<std::string> cases = task.resources.parent.cases;
    starter_.Return(std::exchange(task.resources, {}), task.job.spec, run.parent());
    boost::asio::post(thread_.io(), [this] {
      StartJobs();
      EndKeptRanksBeyond(kSpareSets + queue_.Running().size());
    });
    if (task.result && (!run.failed_while_idle() || interruption_ != 0)) {
      task.result->set_value(task.running->Close());
      return;
    }
    kept_ranks_ends_.push_back({cases, task.running->Close()});
    if (task.result) Enqueue({task.job, std::move(task.result), {}, {}}, true);
  }

  void Publish() {
    const std::scoped_lock lock(mutex_);
    names_.clear();
    for (const Id id : queue_.Running()) {
      if (tasks_.at(id).result) names_.push_back(tasks_.at(id).job.spec.name);
    }
  }

  const Settings& settings_;
  LoopThread thread_{[this](int signal) { OnSignal(signal); }, settings_.debug == DebugMode::kOff};
  std::atomic<int> interruption_{0};
  std::size_t uncollected_ = 0;  // The caller's.

  // Under the mutex.
  std::mutex mutex_;
  std::vector<std::string> names_;
  std::vector<DebugNews> debug_news_;
  std::vector<CaseRecord> suspicions_;
  std::optional<PartNews> part_news_;

  // The loop's.
  RunClock clock_;
  CaseStarter starter_;
  JobQueue queue_{settings_.jobs, settings_.jobs == 0 ? UsableCores() : 0};
  std::map<Id, Task> tasks_;
  Id last_id_ = 0;
  std::vector<KeptRanksEnd> kept_ranks_ends_;
  std::promise<void>* drained_ = nullptr;
  int kept_sets_ended_ = 0;
  bool debugger_present_ = false;
};

Scheduler::Scheduler(Launcher& launcher, const Settings& settings, StoreServer store_server)
    : loop_(std::make_unique<Loop>(launcher, settings, std::move(store_server))) {}

Scheduler::~Scheduler() = default;

void Scheduler::UseCluster(Slot& slot_zero) { loop_->starter_.UseCluster(slot_zero); }

void Scheduler::UseRankServers(std::vector<int> servers) {
  loop_->starter_.rank_servers().Use(std::move(servers));
}

std::future<CaseRecord> Scheduler::Submit(Job job) {
  const auto task = std::make_shared<Loop::Task>();
  task->job = std::move(job);
  std::future<CaseRecord> ticket = task->result.emplace().get_future();
  try {
    loop_->Post([&loop = *loop_, task, urgent = task->job.urgent] {
      loop.Enqueue(std::move(*task), urgent);
      loop.StartJobs();
    });
  } catch (const std::exception& error) {
    Loop::Refuse(*task, std::string("cannot start the event loop: ") + error.what());
  }
  ++loop_->uncollected_;
  return ticket;
}

CaseRecord Scheduler::Collect(std::future<CaseRecord> ticket,
                              const std::function<void()>& meanwhile,
                              std::chrono::milliseconds interval) {
  while (ticket.wait_for(interval) != std::future_status::ready) meanwhile();
  if (--loop_->uncollected_ == 0) loop_->Rest();
  return ticket.get();
}

void Scheduler::Cancel() {
  if (loop_->thread_.awake()) loop_->Post([this] { loop_->Stop(SIGTERM, Loop::Which::kJobs); });
}

std::vector<std::string> Scheduler::RunningCases() {
  const std::scoped_lock lock(loop_->mutex_);
  return loop_->names_;
}

std::vector<DebugNews> Scheduler::TakeDebugNews() {
  const std::scoped_lock lock(loop_->mutex_);
  return std::exchange(loop_->debug_news_, {});
}

void Scheduler::BeginPart(PartBegun part, RankSet ranks) {
  loop_->Post([this, part = std::move(part), ranks = std::move(ranks)] {
    loop_->ForEach(Loop::Which::kJobs, [&](CaseRun& run) { run.BeginPart(part, ranks); });
  });
}

std::optional<PartNews> Scheduler::TakePartNews() {
  const std::scoped_lock lock(loop_->mutex_);
  return std::exchange(loop_->part_news_, std::nullopt);
}

std::vector<CaseRecord> Scheduler::TakeSuspicions() {
  const std::scoped_lock lock(loop_->mutex_);
  return std::exchange(loop_->suspicions_, {});
}

void Scheduler::OnDebuggerGone() {
  boost::asio::post(loop_->thread_.io(), [this] {
    loop_->debugger_present_ = false;
    loop_->ForEach(Loop::Which::kJobs, &CaseRun::OnDebuggerGone);
  });
}

std::vector<KeptRanksEnd> Scheduler::EndKeptRanks() {
  if (!loop_->settings_.reuse) return {};
  loop_->Post([this] { loop_->EndKeptRanksBeyond(0); });
  loop_->Rest();
  return std::exchange(loop_->kept_ranks_ends_, {});
}

int Scheduler::interruption() const { return loop_->interruption_; }

void Scheduler::ForgetInterruption() { loop_->interruption_ = 0; }

bool Scheduler::cluster_broken() const { return loop_->starter_.cluster_broken(); }

}  // namespace ranktest::internal
