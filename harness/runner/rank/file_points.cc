#include "harness/runner/rank/file_points.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <csignal>
#include <map>
#include <string>
#include <string_view>

#include "harness/runner/rank/context.h"
#include "harness/support/base/limits.h"
#include "harness/support/base/text.h"
#include "harness/support/os/file_hooks.h"
#include "harness/support/os/of_this_thread.h"

namespace ranktest::internal {
namespace {

// Ranks share nothing through these. The harness looks at /proc while it holds its locks.
bool IsOfNoInterest(std::string_view path) {
  constexpr auto kFolders =
      std::to_array<std::string_view>({"/proc/", "/sys/", "/dev/null", "/dev/shm/__KMP", "/etc/"});
  const std::string_view own = ThisRank().assignment().folder;
  return StartsWithAny(path, kFolders) ||
         (path.starts_with(own) && path.substr(own.size()).starts_with("/store"));
}

// The signal that a handler serves is blocked, and a handler must take no lock.
bool MayBeInAHandler() {
  sigset_t blocked;
  sigemptyset(&blocked);
  pthread_sigmask(SIG_BLOCK, nullptr, &blocked);
  return sigisemptyset(&blocked) == 0;
}

// Whether the thread keeps coming back to the path, with no call between. A few looks are usual.
bool IsPolled(const std::string& path) {
  constexpr int kMostLooks = 16;
  struct Looks {
    std::uint64_t calls = 0;
    std::map<std::string, int> by_path;
  };
  auto& looks = OfThisThread<Looks>();
  if (looks.calls != ThisRank().calls().count()) looks = {ThisRank().calls().count(), {}};
  return ++looks.by_path[path] > kMostLooks;
}

void OnFile(const char* path, FileMoment moment) {
  static std::atomic<int> points{0};
  Turns& turns = ThisRank().turns();
  if (!turns.active() || points >= kMaxFilePoints || IsOfNoInterest(path) || MayBeInAHandler())
    return;
  if (moment == FileMoment::kBefore && IsPolled(path)) {
    turns.AtPoll();
    return;
  }
  ++points;
  const std::string_view whole = path;
  turns.AtFile(moment == FileMoment::kBefore ? PointKind::kFile : PointKind::kFileChanged,
               std::string(whole.substr(whole.rfind('/') + 1)));
}

}  // namespace

void HoldThreadsAtFiles() { ObserveFiles(OnFile); }

}  // namespace ranktest::internal
