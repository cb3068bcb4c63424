// Looks at the threads of this process from within, with no ptrace.
#pragma once

#include <chrono>
#include <functional>
#include <optional>
#include <set>
#include <string>
#include <vector>

namespace ranktest::internal {

std::vector<int> ThreadIds();
int CurrentThreadId();

inline constexpr const char* kControlThreadName = "ranktest";
void NameCurrentThread(const char* name);

// False for a thread that has ended.
bool BlocksSignal(int id, int signal);

// Whether this process has started a thread, even one that has ended. True where libc does not
// tell.
bool HasEverHadThreads();

struct ThreadSample {
  int id = 0;
  std::string stack;     // As PortableStack() writes it.
  std::string obstacle;  // Why there is no stack.
};

// The stack of every other thread. It sends each a signal, which may cut a sleep short, so it is
// only for a case that is about to be stopped.
std::vector<ThreadSample> SampleThreads(std::chrono::milliseconds patience);

enum class Motion : std::uint8_t {
  kParked,    // On a lock or condition of this process, with no timeout within days.
  kSleeping,  // In any other system call.
  kRunning,
};
struct ThreadState {
  int id;
  std::string name;
  bool in_epoll;
  Motion motion = Motion::kRunning;
};
// Nothing for one that has ended.
std::optional<ThreadState> LookAtThread(int id);
// One after the other, so not as they were at one moment.
std::vector<ThreadState> LookAtOtherThreads(const std::set<int>& except = {});

struct ThreadTimes {
  // These two count the timer's ticks that have found it running, which may be far from all its
  // time.
  std::chrono::nanoseconds user{};
  std::chrono::nanoseconds system{};
  std::int64_t page_faults = 0;
};
ThreadTimes TimesOf(int id);
// For how long it has been ready to run, and not run. 0 where the kernel does not tell.
std::chrono::nanoseconds WaitForACoreOf(int id);

// Whether there was a moment in which every other thread, but those that `exempt` picks,
// slept on a lock or condition that only a thread of this process can signal, with no
// timeout before `horizon`. Such threads cannot wake each other, and an exempt thread's next
// turn of its epoll loop has not woken them. If so, how long it is until the
// first timeout. It sends no signal, and says no where the kernel does not tell.
std::optional<std::chrono::milliseconds> AllThreadsParked(
    std::chrono::steady_clock::time_point horizon,
    const std::function<bool(const ThreadState&)>& exempt);

}  // namespace ranktest::internal
