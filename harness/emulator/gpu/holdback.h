// Makes the GPU slow for a thread that asks about work while other threads go on.
//
// What one thread has learnt counts for all, since their locks and flags cannot be seen. A watchdog
// would so hide every race. But a GPU may be slow, so its answer is held back: a thread that needs
// the answer then stands still, and one that runs into a race has provably not been told. An answer
// that is needed costs time, which is bounded for each line and for the case. Time in which the
// other threads wait for a core does not count, so that they get as far on a busy machine.
#pragma once

#include <chrono>
#include <map>
#include <mutex>
#include <span>
#include <vector>

#include "harness/emulator/gpu/clock.h"

namespace ranktest::internal::gpu {

// Thread-safe.
class Holdback {
 public:
  using Duration = std::chrono::steady_clock::duration;

  // What the calling thread would learn.
  struct Question {
    int site;
    Tick news;
    std::vector<int> launching_threads;
  };

  // Holds take no longer than this in all, however busy the machine is.
  void BeginCase(Duration by_the_clock);
  // The calling thread goes on with work for the GPU. Returns its id.
  int NoteLaunch();
  // Whether any answer may be held back from the calling thread.
  bool HasOtherThreads();

  // Whether the calling thread does nothing but wait or poll for an answer.
  void SetAsking(bool asking);
  // Ask again and again, until it says yes or the thread has its answer otherwise.
  bool MayTell(const Question& question);

 private:
  struct Hold {
    std::chrono::steady_clock::time_point since;
    Tick news;
    std::map<int, Duration> waits_for_cores{};  // Of the other threads, at the beginning.
  };

  int ThisThread() const;
  bool DoesAnotherGoOn(std::span<const int> others, std::span<const int> launching_threads);

  std::mutex mutex_;
  std::uint64_t generation_ = 0;
  Duration budget_{};
  Duration left_by_the_clock_{};
  std::map<int, Duration> spent_;  // By site.
  std::map<int, bool> threads_;  // Those that have launched, and whether each waits for an answer.
  std::map<std::pair<int, std::uint64_t>, Hold> holds_;  // By thread and stream.
};

}  // namespace ranktest::internal::gpu
