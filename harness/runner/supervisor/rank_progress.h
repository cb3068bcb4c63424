// How far one rank has come, as far as the steering of its case depends on it.
#pragma once

#include <cstdint>

#include "harness/runner/protocol/event.h"

namespace ranktest::internal {

class RankProgress {
 public:
  void OnEvent(const Event& event);
  // An injected fault kills or freezes it.
  void Excuse() { test_ = Test::kExcused; }

  bool excused() const { return test_ == Test::kExcused; }
  bool finished() const { return test_ != Test::kRunning && !excused(); }
  bool left_before_test() const { return test_ == Test::kLeftBeforeIt; }
  bool reusable() const { return test_ == Test::kReusable; }
  bool was_reset() const { return test_ == Test::kReset; }
  bool joined() const { return joined_; }

  bool failed_or_skipped() const { return result_ != Result::kClean; }
  bool failed_while_idle() const { return result_ == Result::kFailedWhileIdle; }

  bool at_prompt() const { return at_prompt_ && alive(); }
  bool suspended() const { return process_ == Process::kSuspended; }
  bool in_sanitizer() const { return process_ == Process::kInSanitizer; }
  bool crashed() const {
    return process_ == Process::kCrashed || process_ == Process::kCrashedAndGone;
  }
  bool exited() const { return process_ >= Process::kExited; }
  bool alive() const { return process_ < Process::kCrashed; }

  // Whether nothing more is to come of its test.
  bool over() const { return test_ != Test::kRunning || !alive(); }
  // Whether its peers may be waiting for it in vain.
  bool lost() const { return result_ >= Result::kFatal || (!alive() && !excused()); }
  // Whether the report will want to show where its peers were.
  bool calls_for_stacks() const { return signalled_ || (exited() && test_ == Test::kRunning); }
  // Whether its control thread is serving the test.
  bool listens() const { return phase_ != Phase::kStarting && phase_ != Phase::kIdle && !over(); }

 private:
  enum class Test : std::uint8_t {
    kRunning,
    kLeftBeforeIt,
    kFinished,
    kReusable,
    kReset,
    kExcused
  };
  // It only ever grows.
  enum class Result : std::uint8_t { kClean, kFailedOrSkipped, kFatal, kFailedWhileIdle };
  enum class Process : std::uint8_t {
    kRunning,
    kSuspended,
    kInSanitizer,
    kCrashed,
    kExited,
    kCrashedAndGone
  };

  Phase phase_ = Phase::kStarting;
  Test test_ = Test::kRunning;
  Result result_ = Result::kClean;
  Process process_ = Process::kRunning;
  bool joined_ = false;
  bool signalled_ = false;
  bool at_prompt_ = false;
};

}  // namespace ranktest::internal
