#include "harness/runner/debug/debug_watch.h"

#include <utility>

namespace ranktest::internal {

DebugWatch::DebugWatch(const CaseSpec& spec)
    : mode_(spec.debug), stage_(mode_ == DebugMode::kOff ? Stage::kOver : Stage::kBefore) {
  for (int rank = 0; rank < spec.world_size; ++rank) {
    if (IsDebugged(spec, rank)) coming_.insert(rank);
  }
}

void DebugWatch::OnEvent(int rank, const Event& event) {
  if (stage_ != Stage::kBefore) return;
  if (const auto* debuggable = std::get_if<Debuggable>(&event)) {
    ranks_[rank] = *debuggable;
    if (mode_ == DebugMode::kFailure) coming_.erase(rank);
  } else if (std::holds_alternative<Held>(event)) {
    held_.insert(rank);
    coming_.erase(rank);
  } else if (std::holds_alternative<Exited>(event)) {
    ranks_.erase(rank);
    coming_.erase(rank);
  } else if (std::holds_alternative<Finished>(event)) {
    coming_.erase(rank);
  }
}

std::optional<DebugNews> DebugWatch::Advance(bool failed, const CaseRecord& record) {
  if (stage_ == Stage::kAttached && failed && !std::exchange(failure_told_, true))
    return DebugNews{{}, {}, record};
  if (stage_ != Stage::kBefore || !coming_.empty()) return std::nullopt;
  const bool on_failure = mode_ == DebugMode::kFailure;
  if (held_.empty() && !(on_failure && failed)) return std::nullopt;
  stage_ = mode_ == DebugMode::kWait ? Stage::kOver : Stage::kAttached;
  failure_told_ = on_failure && failed;
  return DebugNews{ranks_, held_, on_failure ? std::optional(record) : std::nullopt};
}

}  // namespace ranktest::internal
