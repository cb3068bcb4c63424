// Decides when a case needs the debugger, and for how long the debugger holds it up.
#pragma once

#include <map>
#include <optional>

#include "harness/runner/protocol/event.h"
#include "harness/runner/report/case_record.h"

namespace ranktest::internal {

struct DebugNews {
  std::map<int, Debuggable> ranks;    // To be attached to. Empty if that has been said before.
  RankSet held;                       // They wait for it.
  std::optional<CaseRecord> failure;  // The case so far, if it has failed.
};

class DebugWatch {
 public:
  explicit DebugWatch(const CaseSpec& spec);

  void OnEvent(int rank, const Event& event);
  // `failed` says that the case would now be stopped.
  std::optional<DebugNews> Advance(bool failed, const CaseRecord& record);
  void OnDebuggerGone() { stage_ = Stage::kOver; }

  // Whether gdb has the ranks, which must then stay.
  bool holds() const { return stage_ == Stage::kAttached; }
  // Whether a rank may be slow because somebody is looking at it.
  bool patient() const { return holds() || mode_ == DebugMode::kWait; }

 private:
  enum class Stage : std::uint8_t { kBefore, kAttached, kOver };

  DebugMode mode_;
  Stage stage_;
  RankSet coming_;  // Chosen ranks that cannot be attached to yet.
  std::map<int, Debuggable> ranks_;
  RankSet held_;
  bool failure_told_ = false;
};

}  // namespace ranktest::internal
