#include "harness/runner/supervisor/rank_progress.h"

#include <algorithm>

namespace ranktest::internal {

void RankProgress::OnEvent(const Event& event) {
  const auto worsen = [this](Result result) { result_ = std::max(result_, result); };
  std::visit(Overloaded{[&](const PhaseEntered& entered) {
                          phase_ = entered.phase;
                          joined_ = joined_ || phase_ == Phase::kJoining;
                        },
                        [&](const Failed& failed) {
                          worsen(failed.fatal ? Result::kFatal : Result::kFailedOrSkipped);
                        },
                        [&](const Misused& misused) {
                          if (misused.misuse == Misuse::kSharedKeys) worsen(Result::kFatal);
                        },
                        [&](const ExitCalled& called) {
                          if (called.how.empty()) return;
                          worsen(Result::kFatal);
                          signalled_ = true;
                        },
                        [&](const AtPrompt& prompt) { at_prompt_ = prompt.is_open; },
                        [&](const Skipped&) { worsen(Result::kFailedOrSkipped); },
                        [&](const SetupFailed&) { worsen(Result::kFatal); },
                        [&](const Finished& finished) {
                          test_ = finished.reusable ? Test::kReusable : Test::kFinished;
                          if (!finished.ran_test) test_ = Test::kLeftBeforeIt;
                        },
                        [&](const WasReset&) { test_ = Test::kReset; },
                        [&](const Crashed& crash) {
                          if (crash.signal == 0) return;
                          signalled_ = true;
                          if (crash.to_sanitizer)
                            process_ = std::max(process_, Process::kInSanitizer);
                          if (crash.fatal) process_ = std::max(process_, Process::kCrashed);
                        },
                        [&](const Suspended& change) {
                          if (process_ <= Process::kSuspended)
                            process_ = change.suspended ? Process::kSuspended : Process::kRunning;
                        },
                        [&](const Exited&) {
                          process_ = crashed() ? Process::kCrashedAndGone : Process::kExited;
                        },
                        [](const auto&) {}},
             event);
  if (phase_ == Phase::kIdle && (!alive() || failed_or_skipped())) worsen(Result::kFailedWhileIdle);
}

}  // namespace ranktest::internal
