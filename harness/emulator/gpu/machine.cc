// The machine's memory, streams and commands. host_waits.cc has what the host learns.

#include "harness/emulator/gpu/machine.h"

#include <algorithm>
#include <array>
#include <utility>

#include "harness/support/stacks/threads.h"

namespace ranktest::internal::gpu {

using CommandKind = Command::Kind;

namespace {

void RequireNoCapture(const Stream& stream) {
  if (stream->is_captured)
    throw std::logic_error(
        "The stream is being captured, and work of libtorch's in a graph is not emulated.");
}

}  // namespace

Machine::~Machine() {
  constexpr std::chrono::hours kPatience{1};
  worker_.AwaitIdle(kPatience);
  for (auto& [gpu, worker] : host_function_workers_) worker.AwaitIdle(kPatience);
  worker_.AwaitIdle(kPatience);
}

void Machine::BeginCase(const Settings& settings, std::shared_ptr<Observer> observer) {
  memory_.BeginCase(settings.bytes_per_gpu);
  holdback_.BeginCase(settings.holdback);
  const std::scoped_lock lock(mutex_);
  observer_ = std::make_shared<Observer>();
  if (const Event all = streams_.TailOfAll(std::nullopt, epoch_); all && all->has_ended)
    Learn(all->clock);
  settings_ = settings;
  observer_ = std::move(observer);
  races_.ForgetReports();
  races_.guards().CloseSharedPages(settings.steps > 0);
  steps_left_ = settings.steps;
  can_step_ = settings.steps > 0;
  streams_.BeginCase();
  peers_.clear();
  refused_sites_.clear();
  errors_.clear();
}

void Machine::ForgetReports() {
  const std::scoped_lock lock(mutex_);
  races_.ForgetReports();
}

bool Machine::IsIdle() {
  const std::scoped_lock lock(mutex_);
  return ended_ == launched_;
}

std::shared_ptr<Allocation> Machine::Allocate(const Allocation::Request& request,
                                              const Stream& home) {
  std::shared_ptr<Allocation> allocation = memory_.Allocate(request);
  if (request.kind != Allocation::Kind::kTensor) return allocation;
  const std::scoped_lock lock(mutex_);
  if (home) allocation->home = home->timeline;
  races_.OnAllocated(allocation, home ? streams_.Tail(home, epoch_) : nullptr);
  return allocation;
}

void Machine::Free(const std::shared_ptr<Allocation>& allocation) {
  const std::scoped_lock lock(mutex_);
  std::vector<Event> awaited;
  for (const Stream& stream : std::exchange(allocation->recorded, {}))
    awaited.push_back(streams_.Tail(stream, epoch_));
  races_.OnFreed(*allocation, awaited);
  memory_.Free(allocation);
}

void Machine::RecordStream(Allocation& allocation, const Stream& stream) {
  const std::scoped_lock lock(mutex_);
  // Recording its own stream does nothing.
  if (allocation.kind == Allocation::Kind::kTensor && stream->timeline != allocation.home &&
      !allocation.is_freed && std::ranges::count(allocation.recorded, stream) == 0)
    allocation.recorded.push_back(stream);
}

void Machine::NoteUpload(Allocation& allocation, const Stream& stream) {
  const std::scoped_lock lock(mutex_);
  allocation.last_upload = streams_.Tail(stream, epoch_);
}

void Machine::FollowUpload(const Allocation& allocation, const Stream& stream) {
  Lock lock(mutex_);
  const Event upload = allocation.last_upload;
  if (IsKnownToHost(upload)) return;
  lock.unlock();
  StreamWaits(stream, upload);
}

bool Machine::SetPeerAccess(int gpu, int peer, bool enabled) {
  const std::scoped_lock lock(mutex_);
  return enabled ? peers_.emplace(gpu, peer).second : peers_.erase({gpu, peer}) > 0;
}

bool Machine::HasPeerAccess(int gpu, int peer) {
  const std::scoped_lock lock(mutex_);
  return gpu == peer || peers_.contains({gpu, peer});
}

bool Machine::HostUses(const Operand& operand, std::string_view op, int site) {
  const std::scoped_lock lock(mutex_);
  return races_.JudgeHost({{}, op, site, UINT64_MAX, observer_->Failures(), CurrentThreadId()},
                          operand);
}

std::optional<Poll> Machine::NotePoll(std::uintptr_t address, const void* instruction, int site) {
  const std::scoped_lock lock(mutex_);
  may_have_single_reads_ = true;
  return races_.guards().NotePoll(
      {{{}, kThroughPointer, site, launched_, observer_->Failures(), CurrentThreadId()},
       {ByteRegion::Between(address, address + 1), false}},
      instruction);
}

void Machine::ReportSingleReads() {
  if (!may_have_single_reads_) return;
  // It may be this very thread that holds it.
  if (const Lock lock(mutex_, std::try_to_lock); lock) races_.guards().ReportSingleReads();
}

bool Machine::TakeStep() {
  if (steps_left_ > 0 && steps_left_.fetch_sub(1) > 0) return true;
  races_.guards().CloseSharedPages(false);
  return false;
}

Stream Machine::CreateStream(StreamInfo info) {
  const std::scoped_lock lock(mutex_);
  return streams_.Create(std::move(info));
}

void Machine::DestroyStream(const Stream& stream) {
  const std::scoped_lock lock(mutex_);
  streams_.Destroy(stream);
}

void Machine::NameStream(const Stream& stream, std::string name) {
  const std::scoped_lock lock(mutex_);
  stream->timeline->name = std::move(name);
}

std::string Machine::NameOf(const Stream& stream) {
  const std::scoped_lock lock(mutex_);
  return stream->timeline->name;
}

Stream Machine::PoolStream(int gpu, bool high_priority) {
  const std::scoped_lock lock(mutex_);
  return streams_.FromPool(gpu, high_priority);
}

Stream Machine::FindStream(StreamHandle handle, int gpu) {
  const std::scoped_lock lock(mutex_);
  return streams_.Find(handle, gpu);
}

void Machine::DestroyStreamsOf(int gpu) {
  const std::scoped_lock lock(mutex_);
  streams_.DestroyAll(gpu);
}

Event Machine::Record(const Stream& stream) {
  RequireNoCapture(stream);
  ++stream->marks;
  const std::scoped_lock lock(mutex_);
  return streams_.Tail(stream, epoch_);
}

Event Machine::RecordAll(std::optional<int> gpu) {
  const std::scoped_lock lock(mutex_);
  return streams_.TailOfAll(gpu, epoch_);
}

void Machine::StreamWaits(const Stream& stream, const Event& event) {
  const std::scoped_lock lock(mutex_);
  streams_.Extend(stream,
                  scheduler_.Join(std::array{streams_.Tail(stream, epoch_), event}, epoch_));
}

void Machine::AllStreamsWait(int gpu, const Event& event) {
  const std::scoped_lock lock(mutex_);
  streams_.AllWait(gpu, event, epoch_);
}

Event Machine::Add(const Stream& stream, const Event& tail, Command command) {
  Timeline& timeline = *stream->timeline;
  timeline.launching_thread = holdback_.NoteLaunch();
  ++stream->marks;
  ++timeline.queued;
  timeline.launched += command.kind == CommandKind::kLaunch ? 2 : 1;
  Launch launch{{stream->timeline, timeline.launched},
                command.op,
                command.site,
                ++launched_,
                observer_->Failures(),
                timeline.launching_thread,
                command.advice};
  launch.range = CurrentRange();
  RaceWatch::NoteUses(launch, command.operands);
  if (command.kind == CommandKind::kHostFunction) host_functions_[launched_] = command.site;
  const Event holder = command.loads ? BeginLoading(stream->info().gpu, command.op) : nullptr;
  Event node = scheduler_.Add(std::move(command), std::move(launch), epoch_, {&tail, 1}, holder);
  streams_.Extend(stream, node);
  // Behind a host function or a launch that waits, the host may still use the bytes before it lets
  // that go on.
  if (host_functions_.empty() && waiting_launches_.empty() &&
      !std::exchange(node->is_guarded, true))
    races_.Guard(*node, node->command.operands);
  return node;
}

Event Machine::BeginLoading(int gpu, std::string_view name) {
  std::erase_if(loadings_, [](const auto& loading) { return gpu::HasEnded(loading.first); });
  return loadings_.emplace_back(streams_.TailOfAll(gpu, epoch_), name).first;
}

void Machine::Judge(Node& node) {
  races_.Judge(node, node.command.operands, scheduler_.OldestEpoch(epoch_));
  if (!std::exchange(node.is_guarded, true)) races_.Guard(node, node.command.operands);
}

// One that ends while the host stands still has not waited for anything that the host does later.
// So the host's uses of the command's memory can be judged from its launch on.
void Machine::LetHostFunctionsEnd(Lock& lock, const Command& command) {
  constexpr std::chrono::milliseconds kPatience{100};
  if (host_functions_.empty() || slow_host_function_ == host_functions_.begin()->first ||
      std::ranges::none_of(command.operands, [](const Operand& operand) {
        return operand.allocation->host_may_use();
      }))
    return;
  // It would tell the host that what came before it has ended, and so hide the races with that.
  if (!races_.guards().empty()) return;
  ++needed_host_functions_;
  changed_.notify_all();
  if (!changed_.wait_for(lock, kPatience, [this] { return host_functions_.empty(); }))
    slow_host_function_ = host_functions_.begin()->first;
  --needed_host_functions_;
}

Event Machine::Enqueue(const Stream& stream, Command command) {
  // CUDA does not say how long its queues are. Reports put it at about a thousand.
  constexpr std::uint64_t kLongestQueue = 4096;
  // A GPU would use such memory again in stream order, and here each tensor has its own.
  constexpr std::uint64_t kMostFreedButHeld = std::uint64_t{1} << 30;
  RequireNoCapture(stream);
  Lock lock(mutex_);
  LetHostFunctionsEnd(lock, command);
  const Timeline& timeline = *stream->timeline;
  if (const Event tail = streams_.Tail(stream, epoch_); !gpu::HasEnded(tail)) {
    Block(lock, tail, command.op, {}, [&] {
      return tail->has_ended ||
             (timeline.queued < kLongestQueue && memory_.freed_but_held() < kMostFreedButHeld);
    });
  }
  Event node = Add(stream, streams_.Tail(stream, epoch_), std::move(command));
  Start(lock);
  return node;
}

bool Machine::RunIfReady(const Stream& stream, Command command) {
  RequireNoCapture(stream);
  Lock lock(mutex_);
  Event tail = streams_.Tail(stream, epoch_);
  for (; !gpu::HasEnded(tail); tail = streams_.Tail(stream, epoch_)) {
    const std::uint64_t ended = ended_;
    if (ended_at_last_refusal_ == ended || !host_functions_.empty()) return false;
    if (!changed_.wait_for(lock, settings_.patience, [&] { return ended_ != ended; }))
      ended_at_last_refusal_ = ended;
  }
  Add(stream, tail, std::move(command));
  Start(lock);
  return true;
}

void Machine::Start(Lock& lock) {
  const Event node = TakeReady();
  const bool is_host_function = node && node->command.kind == CommandKind::kHostFunction;
  if (is_host_function) PostHostFunction(node);
  lock.unlock();
  if (!node || is_host_function) return;
  try {
    Run(node);
  } catch (...) {
    Finish(node);
    throw;
  }
}

void Machine::Run(const Event& node) {
  const bool ends_itself =
      node->command.kind == CommandKind::kCall || node->command.kind == CommandKind::kLaunch;
  std::exchange(node->command.run, {})(node);
  if (!ends_itself) Finish(node);
}

void Machine::RunLate(const Event& node) try { Run(node); } catch (...) {
  Finish(node, {}, LateError{std::current_exception()});
}

void Machine::Touch(const Event& kernel, const Operands& operands) {
  const std::scoped_lock lock(mutex_);
  RaceWatch::NoteUses(kernel->launch, operands);
  races_.Judge(*kernel, operands, scheduler_.OldestEpoch(epoch_));
  races_.Guard(*kernel, operands);
  WakeLaunches();
}

void Machine::ReportOnce(const BadAccess& race) {
  const std::scoped_lock lock(mutex_);
  races_.ReportOnce(race);
}

Clock Machine::ClockOf(const Event& call) {
  const std::scoped_lock lock(mutex_);
  return call->clock;
}

void Machine::JoinClocks(Clock& clock, const Clock& other) {
  const std::scoped_lock lock(mutex_);
  clock.Join(other);
}

void Machine::Finish(const Event& call, const Clock& after, std::optional<LateError> error) {
  // What it holds goes after the lock, since that may run any code.
  Command spent;
  std::vector<Event> calls;
  {
    const std::scoped_lock lock(mutex_);
    const bool is_host_function = call->command.kind == CommandKind::kHostFunction;
    if (is_host_function) {
      host_functions_.erase(call->launch.number);
      needed_host_functions_ -= call->is_needed ? 1 : 0;
    }
    if (error) errors_.emplace_back(call->launch.tick, std::move(*error));
    if (call->begin_us != 0) observer_->OnTraced(call->launch, call->begin_us);
    // A host function may have waited for any thread, and so for all that the host knows.
    scheduler_.End(call, is_host_function ? Clock(epoch_) : after);
    call->loans.clear();
    spent = std::exchange(call->command, {});
    --call->launch.tick.stream->queued;
    waiting_launches_.erase(call->launch.number);
    ++ended_;
    while (const Event next = TakeReady()) {
      if (next->command.kind == CommandKind::kHostFunction) {
        PostHostFunction(next);
      } else if (next->command.kind == CommandKind::kCall) {
        calls.push_back(next);
      } else {
        worker_.Post([this, next] { RunLate(next); });
      }
    }
    changed_.notify_all();
  }
  for (const Event& next : calls) RunLate(next);
}

Event Machine::TakeReady() {
  Event node = scheduler_.TakeReady();
  if (!node) return node;
  node->begin_us = observer_->Now();
  node->loans = Borrow(node->command.operands);
  return node;
}

}  // namespace ranktest::internal::gpu
