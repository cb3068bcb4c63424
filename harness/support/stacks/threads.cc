#include "harness/support/stacks/threads.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <map>
#include <optional>
#include <sstream>
#include <thread>

#include "harness/support/base/text.h"
#include "harness/support/os/descriptor.h"
#include "harness/support/os/process.h"
#include "harness/support/stacks/script_frames.h"
#include "harness/support/stacks/unwind.h"

namespace ranktest::internal {
namespace {

using Clock = std::chrono::steady_clock;

std::string ThreadFile(int id, const std::string& name) {
  return ReadFile("/proc/self/task/" + std::to_string(id) + "/" + name).value_or("");
}

std::string StatusField(const std::string& status, const std::string& name) {
  const std::size_t found = ("\n" + status).find("\n" + name + ":\t");
  if (found == std::string::npos) return "";
  const std::size_t start = found + name.size() + 2;
  return status.substr(start, status.find('\n', start) - start);
}

std::vector<int> OtherThreads() {
  std::vector<int> ids = ThreadIds();
  std::erase(ids, CurrentThreadId());
  return ids;
}

struct Slot {
  int id = 0;
  Addresses stack;
  // A script's frames are written at once, since its code may be gone once the thread goes on.
  std::string script;
  std::atomic<bool> filled{false};
};
// Never freed: a thread may answer after we have given up on it.
std::atomic<std::vector<Slot>*> slots{nullptr};

void FillOwnSlot(int /*signal*/) {
  const int saved_errno = errno;
  for (Slot& slot : *slots.load()) {
    if (slot.id != CurrentThreadId() || slot.filled) continue;
    slot.stack = InterruptedStack();
    if (TheInterpreter().stack != nullptr)
      AppendPortableStack(TheInterpreter().stack().view(), slot.script.capacity(), slot.script);
    slot.filled = true;
  }
  errno = saved_errno;
}

bool InSharedMemory(std::uintptr_t address) {
  std::istringstream maps(ReadFile("/proc/self/maps").value_or(""));
  std::uintptr_t begin = 0;
  std::uintptr_t end = 0;
  char dash = 0;
  for (std::string rights, rest; maps >> std::hex >> begin >> dash >> end >> rights;) {
    if (begin <= address && address < end) return rights.ends_with('s');
    std::getline(maps, rest);
  }
  return true;
}

// Through the kernel, since the thread may wake and the memory go while we look.
std::optional<std::chrono::duration<double>> TimeAt(std::uintptr_t address) {
  const Descriptor memory(open("/proc/self/mem", O_RDONLY | O_CLOEXEC));
  timespec time{};
  if (pread(memory.get(), &time, sizeof time, static_cast<off_t>(address)) != sizeof time) {
    return std::nullopt;
  }
  return std::chrono::duration<double>(static_cast<double>(time.tv_sec));
}

// `call` is the thread's "syscall" file: the call's number and arguments, or "running".
bool IsInEpoll(const std::string& call) {
#ifdef SYS_epoll_wait
  if (call.starts_with(std::to_string(SYS_epoll_wait) + " ")) return true;
#endif
  return call.starts_with(std::to_string(SYS_epoll_pwait) + " ");
}

// Gloo's loop wakes threads that wait for its next turn, which comes every 10 ms.
bool PollsOften(const std::string& call) {
  constexpr int kOftenMs = 50;
  std::istringstream fields(call);
  std::uint64_t value = 0;
  // The call's number, then the fourth argument.
  fields >> value >> std::hex >> value >> value >> value >> value;
  return IsInEpoll(call) && static_cast<unsigned>(value) <= kOftenMs;
}

std::int64_t TimesSlept(int id) {
  const std::string count = StatusField(ThreadFile(id, "status"), "voluntary_ctxt_switches");
  return count.empty() ? -1 : std::stoll(count);
}

// Whether each thread has gone round its loop, since it had slept so many times.
bool AwaitTurns(const std::map<int, std::int64_t>& pollers) {
  const auto deadline = Clock::now() + std::chrono::milliseconds(100);
  const auto has_turned = [](const auto& poller) {
    return TimesSlept(poller.first) > poller.second + 1;
  };
  while (!std::ranges::all_of(pollers, has_turned)) {
    if (Clock::now() > deadline) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(4));
  }
  return true;
}

using Seconds = std::chrono::duration<double>;
constexpr Seconds kNever = std::chrono::years(100);

// For how long only another thread of this process can wake it. Zero if it is not known to sleep.
Seconds ParkedFor(const std::string& call) {
  std::istringstream fields(call);
  std::int64_t number = -1;
  std::uintptr_t address = 0;
  std::uintptr_t operation = 0;
  std::uintptr_t value = 0;
  std::uintptr_t timeout = 0;
  fields >> number >> std::hex >> address >> operation >> value >> timeout;
  if (!fields || number != SYS_futex) return {};
  const int command = static_cast<int>(operation) & FUTEX_CMD_MASK;
  if (command != FUTEX_WAIT && command != FUTEX_WAIT_BITSET) return {};
  // Joining a thread and std::future wait without the private flag too, but in private memory.
  if ((operation & FUTEX_PRIVATE_FLAG) == 0 && InSharedMemory(address)) return {};
  if (timeout == 0) return kNever;

  const auto time = TimeAt(timeout);
  if (!time || command == FUTEX_WAIT) return {};  // Its timeout runs from an unknown start.
  const std::chrono::duration<double> now =
      (operation & FUTEX_CLOCK_REALTIME) != 0 ? std::chrono::system_clock::now().time_since_epoch()
                                              : Clock::now().time_since_epoch();
  return *time - now;
}

}  // namespace

std::vector<int> ThreadIds() { return NumberedEntries("/proc/self/task"); }

int CurrentThreadId() { return static_cast<int>(syscall(SYS_gettid)); }

void NameCurrentThread(const char* name) { prctl(PR_SET_NAME, name); }

bool BlocksSignal(int id, int signal) {
  const std::string mask = StatusField(ThreadFile(id, "status"), "SigBlk");
  return !mask.empty() && ((std::stoull(mask, nullptr, 16) >> (signal - 1)) & 1) != 0;
}

bool HasEverHadThreads() {
  const auto* const single =
      static_cast<const char*>(dlsym(RTLD_DEFAULT, "__libc_single_threaded"));
  return single == nullptr || *single == 0;
}

std::vector<ThreadSample> SampleThreads(std::chrono::milliseconds patience) {
  const int signal = SIGRTMAX - 3;
  const std::vector<int> ids = OtherThreads();
  auto* const mine = new std::vector<Slot>(ids.size());
  for (std::size_t i = 0; i < ids.size(); ++i) {
    (*mine)[i].id = ids[i];
    if (TheInterpreter().stack != nullptr) (*mine)[i].script.reserve(std::size_t{24} << 10);
  }
  slots = mine;
  struct sigaction action{};
  action.sa_handler = FillOwnSlot;
  action.sa_flags = SA_RESTART | SA_ONSTACK;
  sigaction(signal, &action, nullptr);

  std::vector<bool> asked;
  asked.reserve(ids.size());
  for (const int id : ids) {
    asked.push_back(!BlocksSignal(id, signal) && syscall(SYS_tgkill, getpid(), id, signal) == 0);
  }

  const auto deadline = Clock::now() + patience;
  std::vector<ThreadSample> samples;
  for (std::size_t i = 0; i < ids.size(); ++i) {
    const Slot& slot = (*mine)[i];
    const auto alive = [&] { return syscall(SYS_tgkill, getpid(), slot.id, 0) == 0; };
    while (asked[i] && !slot.filled && alive() && Clock::now() < deadline) {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    if (slot.filled) {
      samples.push_back(
          {slot.id, slot.script.empty() ? PortableStack(slot.stack.view()) : slot.script, ""});
    } else if (alive()) {
      samples.push_back({slot.id, "", asked[i] ? "it did not answer" : "it has signals blocked"});
    }
  }
  return samples;
}

ThreadTimes TimesOf(int id) {
  // Not those of "stat", which splits the time between ticks as the thread's whole life has been.
  // Under load a thread that only computes then seems to be in the kernel as much as at its start.
  const auto sampled = [id](unsigned kind) {
    constexpr unsigned kOfThread = 4;
    timespec time{};
    clock_gettime(static_cast<clockid_t>(~static_cast<unsigned>(id) << 3 | kOfThread | kind),
                  &time);
    return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
  };
  // Linux's CPUCLOCK_PROF and CPUCLOCK_VIRT.
  const auto all = sampled(0);
  const auto user = sampled(1);
  const std::string stat = ThreadFile(id, "stat");
  // From the third field on, since the name may have spaces.
  const std::vector<std::string> fields = Split(stat.substr(stat.rfind(')') + 1), ' ');
  if (fields.size() < 9) return {};
  return {user, all - user, std::stoll(fields[8])};
}

std::chrono::nanoseconds WaitForACoreOf(int id) {
  const std::vector<std::string> fields = Split(ThreadFile(id, "schedstat"), ' ');
  return std::chrono::nanoseconds(fields.size() < 2 ? 0 : std::stoll(fields[1]));
}

std::optional<ThreadState> LookAtThread(int id) {
  const std::string call = ThreadFile(id, "syscall");
  ThreadState thread{id, "", IsInEpoll(call)};
  // With -1 it waits for a page.
  if (!call.starts_with("running") && !call.starts_with("-1"))
    thread.motion = ParkedFor(call) > std::chrono::days(2) ? Motion::kParked : Motion::kSleeping;
  const std::string stat = ThreadFile(id, "stat");
  const std::size_t name_end = stat.rfind(')');
  if (name_end == std::string::npos) return std::nullopt;
  thread.name = stat.substr(0, name_end).substr(stat.find('(') + 1);
  // One that is being woken from another core, or that a debugger has stopped, may still be in its
  // system call.
  if (stat.compare(name_end, 3, ") R") == 0 || stat.compare(name_end, 3, ") t") == 0)
    thread.motion = Motion::kRunning;
  return thread;
}

std::vector<ThreadState> LookAtOtherThreads(const std::set<int>& except) {
  std::vector<ThreadState> threads;
  for (const int id : OtherThreads()) {
    // One that has just ended may have woken another, so it does not count as parked.
    if (!except.contains(id))
      threads.push_back(LookAtThread(id).value_or(ThreadState{id, "", false, Motion::kSleeping}));
  }
  return threads;
}

std::optional<std::chrono::milliseconds> AllThreadsParked(
    Clock::time_point horizon, const std::function<bool(const ThreadState&)>& exempt) {
  Seconds shortest = kNever;
  const auto is_parked = [&](const std::string& call) {
    shortest = std::min(shortest, ParkedFor(call));
    return shortest > std::max<Seconds>(horizon - Clock::now(), Seconds::zero());
  };
  // Threads are looked at one by one. A thread that is parked in two rounds, and was never switched
  // out between them, slept throughout; so all slept at once when the first round ended.
  const std::vector<int> ids = OtherThreads();
  std::map<int, std::int64_t> first_round;
  std::map<int, std::int64_t> pollers;
  for (const int id : ids) {
    const std::int64_t slept = TimesSlept(id);
    const std::string call = ThreadFile(id, "syscall");
    if (exempt({id, StatusField(ThreadFile(id, "status"), "Name"), IsInEpoll(call)})) {
      if (PollsOften(call)) pollers[id] = 0;
      continue;
    }
    if (slept < 0 || !is_parked(call)) return std::nullopt;
    first_round[id] = slept;
  }
  for (auto& [id, slept] : pollers) slept = TimesSlept(id);
  const auto slept_on = [&](const auto& thread) {
    return is_parked(ThreadFile(thread.first, "syscall")) &&
           StatusField(ThreadFile(thread.first, "status"), "State").starts_with('S') &&
           TimesSlept(thread.first) == thread.second;
  };
  if (ids.empty() || !AwaitTurns(pollers) || !std::ranges::all_of(first_round, slept_on) ||
      OtherThreads() != ids)
    return std::nullopt;
  return std::chrono::duration_cast<std::chrono::milliseconds>(shortest);
}

}  // namespace ranktest::internal
