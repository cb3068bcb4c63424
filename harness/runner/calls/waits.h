// What a rank's threads are waiting for, and whether any of them can still run.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <vector>

#include "harness/runner/protocol/event.h"
#include "harness/runner/protocol/uplink.h"
#include "harness/support/stacks/threads.h"

namespace ranktest::internal {

// Any thread may use it.
class Waits {
 public:
  Waits(Uplink& uplink, std::chrono::steady_clock::time_point deadline)
      : uplink_(uplink), deadline_(deadline) {}

  // The test has done something, so it is not stuck.
  void NoteActivity();
  // The test has read this key of the store or, with null, has changed the store.
  void NoteStoreUse(const std::string* read);
  // Between these, completing the call could wake a thread or run a callback.
  void Begin(std::uint64_t call);
  void End(std::uint64_t call);
  // Between these, a queued call runs on an emulated GPU, whether or not a thread waits for it.
  void BeginRunning(std::uint64_t call, bool times_out);
  void EndRunning(std::uint64_t call);
  // The calling thread waits for that GPU for as long as the result lives.
  std::shared_ptr<void> OnGpu(GpuWait wait);
  // Between these, the calling thread blocks for a call.
  void BeginBlocking();
  void EndBlocking();

  // While one exists, the thread that made it waits for the store.
  class OnStore {
   public:
    // With `endless`, no timeout will end it before the case's deadline.
    OnStore(Waits& waits, KeyWait key, bool endless);
    OnStore(const OnStore&) = delete;
    OnStore& operator=(const OnStore&) = delete;
    ~OnStore();

    // `find_missing` asks the store, and returns a key that is not there. False if it has none.
    bool IsMissing(const std::function<std::optional<std::string>()>& find_missing);

   private:
    friend Waits;
    Waits& waits_;
    KeyWait key_;
    bool endless_;
    std::optional<std::uint64_t> last_look_;  // The request after which it began.
  };

  // `device` has one thread that polls the network for recorded backends. That wakes no other
  // thread unless a recorded call completes, so it does not keep the rank from being stuck.
  void ExemptPollingThread(const void* device);
  // For a library's thread that polls, and that makes no call and wakes no thread that would.
  void ExemptThread(int id);
  // ThreadSanitizer starts a thread of its own along with the program's first. Call this after.
  void ExemptSanitizerThread();
  // Bytes may be on their way to this rank although all is still, so it confirms no rest.
  void DistrustRest();

  // All but the stacks.
  StacksTaken Describe();
  struct Snapshot {
    std::uint64_t activity = 0;
    std::vector<std::uint64_t> awaited;
    std::set<int> threads;  // Those whose wait is known, and those that are not the program's.
    bool on_store = false;
    bool have_looked = true;  // At the store, since RequestLook().
  };
  Snapshot Now();
  void RequestLook();
  // Those that keep the rank from being stuck.
  std::set<int> BusyThreads();

  // The rest is for a thread that the test did not start.
  void LookAgain(std::uint64_t round);
  // Called at intervals. It also answers LookAgain().
  void ReportIfStuck();

 private:
  using Exempt = std::function<bool(const ThreadState&)>;

  // These need the mutex.
  void NoteActivityLocked();
  Exempt Exemptions() const;
  bool AllHaveLooked() const;
  std::vector<std::uint64_t> Awaited(bool with_running) const;

  Uplink& uplink_;
  const std::chrono::steady_clock::time_point deadline_;

  std::mutex mutex_;
  std::multiset<std::uint64_t> awaited_;
  std::map<std::uint64_t, bool> running_;   // With whether each times out.
  std::map<int, GpuWait> on_gpu_;           // By thread.
  std::map<int, const OnStore*> on_store_;  // By thread.
  std::multiset<int> blocking_threads_;
  std::set<int> foreign_threads_;
  std::set<const void*> polling_devices_;
  std::uint64_t requests_ = 0;  // For a fresh look at the store.
  std::optional<std::uint64_t> round_;
  std::uint64_t activity_ = 0;
  std::uint64_t activity_seen_ = 0;
  std::string last_key_;
  std::uint64_t reads_in_a_row_ = 0;  // Of that key, with no activity between or since.
  bool stuck_ = false;
  bool confirms_rest_ = true;
};

}  // namespace ranktest::internal
