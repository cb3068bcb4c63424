// The shell's end of its ranks, which live under a supervisor in a process of their own.
#pragma once

#include <sys/types.h>

#include <atomic>
#include <filesystem>
#include <functional>
#include <map>
#include <string>

#include "harness/support/base/text.h"
#include "harness/support/os/descriptor.h"

namespace ranktest::internal {

// That process ends the ranks, and itself, as soon as this object or its own process is gone.
class ShellRanks {
 public:
  struct Reply {
    bool failed = true;
    bool lost = false;  // The ranks are gone.
    std::string report;
    std::map<int, int> variables{};  // These two are by rank.
    std::map<int, std::string> values{};
  };
  using Print = std::function<void(const std::string& text)>;

  // `print` gets what the ranks print. Once `interrupted` is set, a wait ends as if they were lost.
  ShellRanks(const std::filesystem::path& worker, int count, const std::filesystem::path& folder,
             Print print, const std::atomic<bool>& interrupted);
  ShellRanks(const ShellRanks&) = delete;
  ShellRanks& operator=(const ShellRanks&) = delete;
  ~ShellRanks();

  // Call it once, before the others.
  Reply AwaitStart() { return Await(); }
  Reply Run(const std::filesystem::path& library, const std::string& entry, const RankSet& ranks);
  Reply ListCalls();

 private:
  Reply Await();

  Print print_;
  const std::atomic<bool>& interrupted_;
  Descriptor socket_;
  pid_t pid_ = 0;
  std::string unread_;
};

}  // namespace ranktest::internal
