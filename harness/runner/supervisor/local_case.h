// Checks the code that uses emulated GPUs outside ranks: plain tests, hooks in the supervisor,
// main().
//
// That code must run where it always has, with the state that earlier tests have left. So the
// process is itself the one rank of a long case, and steers that case too. Like the shell's, the
// case is judged in parts. What would stop a rank, such as a deadlock, has to end the whole run.
#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <optional>
#include <thread>

#include "harness/runner/protocol/framing.h"
#include "harness/runner/rank/context.h"
#include "harness/runner/report/case_report.h"
#include "harness/runner/supervisor/case_run.h"
#include "harness/support/stacks/crash_handler.h"

namespace ranktest::internal {

// It is never destroyed.
class LocalCase {
 public:
  // What the front end knows.
  struct Owner {
    Assignment (*describe)() = nullptr;  // The case is made from it, at the first use of a GPU.
    void (*review)(CaseRecord& part) = nullptr;  // It gives the part its file and line.
    std::string (*prepare_end)() = nullptr;      // Returns what follows "this ends the run".
  };
  static void Offer(Owner front_end);
  static void SuppressWith(std::shared_ptr<Suppressions> suppressions);
  // Null until then, and in a fork of the process that has made it.
  static LocalCase* Find();

  int gpus() const { return context_.spec().gpus_per_rank; }
  // What has gone wrong since the last part, if anything. With `ends_test`, it first waits for
  // all work, as a rank does at the end of its test.
  std::optional<CaseReport> EndPart(bool ends_test);
  // The process becomes a spawned rank, and leaves the findings to its supervisor.
  void Abandon();

 private:
  explicit LocalCase(Assignment assignment);
  static RankContext& Context();
  static void OnCrash(const CrashReport& crash);

  void TakeEvents(std::string_view bytes);
  // The life of a thread like a rank's control thread. It exists only once the code may get stuck,
  // since ranks cannot be forked from a process with threads.
  void Control();
  // Prints the report of a case that cannot go on. Call it with the mutex held.
  void Conclude();

  // Recursive, since a thread may crash while it holds it.
  std::recursive_mutex mutex_;
  std::condition_variable_any changed_;
  RankContext context_;
  CaseRun run_;
  FrameReader frames_;
  std::deque<Command> commands_;
  std::thread control_;
  bool has_news_ = false;
  bool has_read_gpu_memory_ = false;  // The crash that follows is no news.
  bool abandoned_ = false;
};

}  // namespace ranktest::internal
