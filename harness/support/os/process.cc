#include "harness/support/os/process.h"

#include <sched.h>
#include <stdio_ext.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdio>
#include <filesystem>
#include <iostream>
#include <iterator>
#include <sstream>

#include "harness/support/os/descriptor.h"
#include "harness/support/os/openmp.h"

// glibc exports its list of open streams, and no longer declares it.
// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" {
void _IO_list_lock();
void _IO_list_unlock();
void* _IO_iter_begin();
void* _IO_iter_end();
void* _IO_iter_next(void* position);
FILE* _IO_iter_file(void* position);
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)

namespace ranktest::internal {
// From each process's parent, since /proc/self/task/*/children is optional and may skip entries.
std::vector<pid_t> Children() {
  std::vector<pid_t> children;
  for (const int pid : NumberedEntries("/proc")) {
    const std::string stat = ReadFile("/proc/" + std::to_string(pid) + "/stat").value_or("");
    std::istringstream after_name(stat.substr(stat.rfind(')') + 1));
    char state = 0;
    pid_t parent = 0;
    if (after_name >> state >> parent && parent == getpid()) children.push_back(pid);
  }
  return children;
}

void FlushStreams() {
  std::cout.flush();
  std::clog.flush();
  // fflush(nullptr) would wait for the lock of every stream, which a thread in fgets() never frees.
  _IO_list_lock();
  for (void* at = _IO_iter_begin(); at != _IO_iter_end(); at = _IO_iter_next(at)) {
    FILE* const stream = _IO_iter_file(at);
    if (ftrylockfile(stream) != 0) continue;
    if (__fpending(stream) > 0) fflush_unlocked(stream);
    funlockfile(stream);
  }
  _IO_list_unlock();
}

pid_t Fork() {
  FlushStreams();
  const pid_t pid = fork();
  if (pid < 0) ThrowErrno("fork");
  return pid;
}

void LeaveProcessGroup() { setpgid(0, 0); }

void SignalOnParentDeath(int signal) { prctl(PR_SET_PDEATHSIG, signal); }

void AdoptOrphans() {
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  // If main() ignores it, the kernel discards exit statuses.
  std::signal(SIGCHLD, SIG_DFL);
}

std::optional<ChildChange> PollChildren() {
  using Kind = ChildChange::Kind;
  int status = 0;
  const pid_t pid = waitpid(-1, &status, WNOHANG | WUNTRACED | WCONTINUED);
  if (pid <= 0) return std::nullopt;
  if (WIFEXITED(status)) return ChildChange{pid, Kind::kExited, WEXITSTATUS(status)};
  if (WIFSIGNALED(status)) return ChildChange{pid, Kind::kKilled, WTERMSIG(status)};
  return ChildChange{pid, WIFSTOPPED(status) ? Kind::kSuspended : Kind::kContinued, 0};
}

bool ReapIfEnded(pid_t pid) { return waitpid(pid, nullptr, WNOHANG) != 0; }

void Reap(pid_t pid, std::chrono::milliseconds patience) {
  const auto deadline = std::chrono::steady_clock::now() + patience;
  const Descriptor ended = WatchProcess(pid);
  while (!ReapIfEnded(pid)) {
    if (std::chrono::steady_clock::now() >= deadline) kill(pid, SIGKILL);
    WaitReadable(ended.get(), std::chrono::milliseconds(1));
  }
  RemoveOpenMpMarker(pid);
}

void KillDescendants() {
  while (true) {
    const pid_t reaped = waitpid(-1, nullptr, WNOHANG);
    if (reaped < 0) return;
    if (reaped > 0) continue;
    // A child's id cannot pass to another process before we reap it, so these kills are safe.
    std::vector<pid_t> children = Children();
    std::erase_if(children, [](pid_t pid) { return kill(pid, SIGKILL) != 0; });
    if (children.empty()) return;
    for (const pid_t pid : children) {
      while (waitpid(pid, nullptr, 0) < 0 && errno == EINTR) {
      }
    }
  }
}

void KillStrays(const std::set<pid_t>& spared) {
  // The usual answer, without a search of all processes.
  if (const auto text = ReadFile("/proc/self/task/" + std::to_string(getpid()) + "/children")) {
    std::istringstream listed(*text);
    if (std::set<pid_t>(std::istream_iterator<pid_t>(listed), {}) == spared) return;
  }
  while (true) {
    std::vector<pid_t> strays = Children();
    std::erase_if(strays,
                  [&](pid_t pid) { return spared.contains(pid) || kill(pid, SIGKILL) != 0; });
    if (strays.empty()) return;
    for (const pid_t pid : strays) Reap(pid, {});
  }
}

bool HasChildren() {
  siginfo_t child{};
  return waitid(P_ALL, 0, &child, WEXITED | WNOHANG | WNOWAIT) == 0;
}

Descriptor WatchProcess(pid_t pid) {
  constexpr int kPidfdOpen = 434;  // The same on all architectures. Older headers lack it.
  return Descriptor(static_cast<int>(syscall(kPidfdOpen, pid, 0)));
}

void TakeAffinityOf(pid_t pid) {
  cpu_set_t mask;
  if (sched_getaffinity(pid, sizeof mask, &mask) == 0) sched_setaffinity(0, sizeof mask, &mask);
}

std::vector<int> NumberedEntries(const std::string& folder) {
  std::vector<int> numbers;
  std::error_code error;
  for (std::filesystem::directory_iterator it(folder, error), end; !error && it != end;
       it.increment(error)) {
    const std::string name = it->path().filename();
    if (name.find_first_not_of("0123456789") == std::string::npos)
      numbers.push_back(std::stoi(name));
  }
  return numbers;
}

}  // namespace ranktest::internal
