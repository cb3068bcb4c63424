// The GPUs that one rank sees. It knows nothing of libtorch, of CUDA's interface or of ranks.
//
//  1. A stream is a queue of commands. One that is ready runs at once, on the calling thread. Any
//     other waits in its queue, and later runs on a thread of the machine's.
//  2. The host blocks only in the functions that say so.
//  3. The GPU is as slow as it may be. Work is done early, but the host learns of that only by
//     asking, and then late: see holdback.h.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <map>
#include <mutex>
#include <optional>
#include <set>

#include "harness/emulator/gpu/holdback.h"
#include "harness/emulator/gpu/memory.h"
#include "harness/emulator/gpu/race_watch.h"
#include "harness/emulator/gpu/stream_table.h"
#include "harness/support/os/worker.h"

namespace ranktest::internal::gpu {

// How a command has failed, if the host had gone on by then.
struct LateError {
  // The first wait or query that covers the command throws it. Without one, queries say that the
  // command is still running until the program has heard of the failure in another way.
  std::exception_ptr thrown;
  std::shared_ptr<std::atomic<bool>> is_seen = std::make_shared<std::atomic<bool>>(false);
};

// Thread-safe. It outlasts a case, since a test may keep a tensor in a static object.
class Machine {
 public:
  struct Settings {
    std::uint64_t bytes_per_gpu = 0;  // 0 for no limit.
    // For how long answers may be held back, in all, by the clock.
    std::chrono::milliseconds holdback{};
    // For how long RunIfReady() waits for a stream on which nothing moves.
    std::chrono::milliseconds patience{};
    // Over how many harmless uses of closed pages the host may be stepped.
    int steps = 0;
  };

  Machine() = default;
  ~Machine();

  void BeginCase(const Settings& settings, std::shared_ptr<Observer> observer);
  // Races that have been reported will be again.
  void ForgetReports();
  // Whether every command has ended.
  bool IsIdle();

  // ---- Memory ----

  Memory& memory() { return memory_; }
  // A GPU's tensor has a `home`. Throws as Memory::Allocate() does.
  std::shared_ptr<Allocation> Allocate(const Allocation::Request& request, const Stream& home = {});
  void Free(const std::shared_ptr<Allocation>& allocation);
  void RecordStream(Allocation& allocation, const Stream& stream);
  // cudaMemcpy() may return before its bytes are on the GPU. But a library that moves the GPU's
  // memory over a network has the driver wait for them: CU_POINTER_ATTRIBUTE_SYNC_MEMOPS.
  void NoteUpload(Allocation& allocation, const Stream& stream);
  void FollowUpload(const Allocation& allocation, const Stream& stream);
  // False if that was so already.
  bool SetPeerAccess(int gpu, int peer, bool enabled);
  bool HasPeerAccess(int gpu, int peer);

  // False if the host is free to use the bytes so. It is safe in a signal handler.
  bool MayBeBusy(const void* pointer, std::size_t bytes, bool write) {
    return races_.guards().MayConflict(AddressOf(pointer), bytes, write);
  }
  // The host uses pinned or managed memory. `op` must outlast the rank. Returns whether that is a
  // race, after which the whole allocation is within reach.
  bool HostUses(const Operand& operand, std::string_view op, int site);
  // As in HostGuards.
  std::optional<Poll> NotePoll(std::uintptr_t address, const void* instruction, int site);
  void ReportSingleReads();
  // False if none is left, and from then on only whole pages are closed. It takes no lock.
  bool TakeStep();
  bool can_step() const { return can_step_; }

  // ---- Streams ----

  Stream CreateStream(StreamInfo info);
  void DestroyStream(const Stream& stream);
  void DestroyStreamsOf(int gpu);
  void NameStream(const Stream& stream, std::string name);
  std::string NameOf(const Stream& stream);
  Stream PoolStream(int gpu, bool high_priority);
  // As StreamTable::Find().
  Stream FindStream(StreamHandle handle, int gpu);

  Event Record(const Stream& stream);
  // After all streams of the GPU, or with no GPU, after all.
  Event RecordAll(std::optional<int> gpu);
  void StreamWaits(const Stream& stream, const Event& event);
  void AllStreamsWait(int gpu, const Event& event);

  // ---- Commands ----

  // If the command runs at once, what it throws is thrown here. Like a GPU's, a queue that is full
  // makes the host wait.
  Event Enqueue(const Stream& stream, Command command);
  // For work that is dearer if it has to be queued. False, with nothing done, unless the stream
  // becomes ready soon.
  bool RunIfReady(const Stream& stream, Command command);
  // For a kernel that runs, before it writes to memory that the host may use.
  void Touch(const Event& kernel, const Operands& operands);
  // For a launch that polls these bytes. If that orders it after more than before, `before_news` is
  // called first.
  void Acquire(const Event& launch, const Operand& flags, const std::function<void()>& before_news);
  // For a launch that waits at this line until memory changes. Without `has_changed`, it only
  // pauses. That is called with the machine's lock, on any thread.
  void AwaitChange(const Event& launch, std::string_view line,
                   const std::function<bool()>& has_changed);
  // For a race within a launch.
  void ReportOnce(const BadAccess& race);
  // The host may have written to memory.
  void LookAtWaitingLaunches();
  // These are for a call that has begun. `after` is what its end has turned out to follow.
  Clock ClockOf(const Event& call);
  void JoinClocks(Clock& clock, const Clock& other);
  void Finish(const Event& call, const Clock& after = {}, std::optional<LateError> error = {});

  // ---- The host waits ----

  // Until the event has come to pass, and then the host knows so. `op` is the program's call.
  void HostWaits(const Event& event, std::string_view op);
  void Synchronize(const Stream& stream, std::string_view op) { HostWaits(Record(stream), op); }
  // If it says yes, the host has as good as waited. Each line is first told no.
  bool Query(const Event& event);

  struct Limits {
    std::optional<std::chrono::milliseconds> timeout{};
    bool may_give_way = false;  // It returns at GiveWay() too.
  };
  // The host learns nothing from it. False if the event has not come to pass.
  bool AwaitEnd(const Event& event, std::string_view op, const Limits& limits);
  void GiveWay();
  // The same for all work of the GPU, so that `name` can be loaded. That must outlast the rank.
  void AwaitLoading(int gpu, std::string_view name, std::string_view op);
  // For the emulation alone, since the host may not know.
  bool HasEnded(const Event& event);
  // The same, or it is a launch that has said what it uses.
  bool HasBegun(const Event& event);
  // The host has seen a flag of a launch that goes on. False if the event is no such launch.
  bool LearnFromLaunch(const Event& event);

 private:
  using Lock = std::unique_lock<std::mutex>;

  // The rest need the lock, but for Run() and RunLate().
  Event Add(const Stream& stream, const Event& tail, Command command);
  // Returns what the loading waits for.
  Event BeginLoading(int gpu, std::string_view name);
  void Judge(Node& node);
  Event TakeReady();
  // Unlocks, and then runs the command that has just been added if that is ready.
  void Start(Lock& lock);
  void PostHostFunction(const Event& node);
  void Run(const Event& node);
  void RunLate(const Event& node);

  void LetHostFunctionsEnd(Lock& lock, const Command& command);
  void WakeLaunches();
  void Need(const Event& event);
  void Block(Lock& lock, const Event& needed, std::string_view op, const Limits& limits,
             const std::function<bool()>& is_over);
  bool MayTell(Lock& lock, const Clock& clock, int site, const Node* host_function = nullptr);
  void Hold(Lock& lock, const std::function<bool()>& may_go_on);
  // All that the clock knows, but for the host function itself.
  void Learn(const Clock& clock, const Node* host_function = nullptr);
  // Unlocks. Returns false if a failed call is to look as if it still ran.
  bool Tell(Lock& lock, const Event& event, bool is_news);

  Memory memory_;
  Holdback holdback_;
  std::atomic<bool> can_step_{false};
  std::atomic<int> steps_left_{0};
  std::atomic<bool> may_have_single_reads_{false};
  std::mutex mutex_;
  std::condition_variable changed_;
  Settings settings_;
  std::shared_ptr<Observer> observer_ = std::make_shared<Observer>();
  RaceWatch races_{observer_};
  Scheduler scheduler_{[this](Node& node) { Judge(node); }};
  StreamTable streams_{scheduler_};
  std::set<std::pair<int, int>> peers_;

  Epoch epoch_ = 0;
  std::uint64_t launched_ = 0;
  std::uint64_t ended_ = 0;
  std::optional<std::uint64_t> ended_at_last_refusal_;  // Of RunIfReady().
  std::uint64_t ways_given_ = 0;
  std::set<int> refused_sites_;                  // Whose last query was told no.
  std::map<std::uint64_t, int> host_functions_;  // The sites of those that have not ended.
  struct WaitingLaunch {
    int site;
    std::string_view line;
    const std::function<bool()>* has_changed;  // Null while it runs or only pauses.
    bool has_parked = false;
  };
  std::map<std::uint64_t, WaitingLaunch>
      waiting_launches_;  // Those that have waited, and not ended.
  std::vector<std::pair<Event, std::string_view>> loadings_;  // What each waits for, and its name.
  std::uint64_t slow_host_function_ = 0;
  std::size_t needed_host_functions_ = 0;
  std::vector<std::pair<Tick, LateError>> errors_;

  Worker worker_;
  std::map<int, Worker> host_function_workers_;  // By GPU.
};

}  // namespace ranktest::internal::gpu
