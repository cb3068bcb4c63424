// The life of a rank, around the GoogleTest run that it exists for.
#pragma once

#include <thread>

#include "harness/model/settings.h"
#include "harness/rank/context.h"
#include "harness/rank/runtime.h"
#include "harness/wire/framing.h"

namespace ranktest::internal {

class RankLife {
 public:
  // Reads the assignment from `channel`, and makes the process what that describes. From then on
  // a thread of the harness serves the supervisor's commands.
  RankLife(Descriptor channel, LaunchKind launch);

  RankContext& context() { return *context_; }

  // Waits for all ranks and makes the group. If that fails, the rank finishes here.
  void Join();
  void Leave() const;
  // Says that the rank has finished, waits to be released, and exits.
  [[noreturn]] void Finish();

 private:
  BackendKind ChooseBackendOrFinish(Runtime* runtime);
  void ServeCommands();
  // False after the last command.
  bool Obey(const Command& command);
  [[noreturn]] void Exit();

  LaunchKind launch_;
  FrameReader commands_;
  RankContext* context_ = nullptr;
  bool joined_ = false;
  std::thread control_;
};

}  // namespace ranktest::internal
