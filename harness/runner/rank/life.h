// The life of a rank, around the tests that it exists for.
#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <semaphore>
#include <thread>

#include "harness/runner/protocol/event.h"
#include "harness/runner/protocol/framing.h"
#include "harness/runner/rank/context.h"
#include "harness/runner/rank/runtime.h"
#include "harness/support/os/descriptor.h"

namespace ranktest::internal {

class RankLife {
 public:
  // Begins the first case that comes over `channel`.
  RankLife(Descriptor channel, LaunchKind launch);

  RankContext& context() { return *contexts_.back(); }

  // Waits for all ranks and makes the group. If that fails, the rank ends here. A second call
  // does nothing.
  void Join();
  void Leave();

  // Says that the rank has finished, and exits once it is released. It returns only if the rank was
  // kept, having begun another case.
  void Finish();

  // In place of Leave() and Finish(), for a program that is within exit(0). Once it is released,
  // `clean_up` may destroy what the program has left, as static destructors would.
  void FinishProgram(const std::function<void()>& clean_up = {});

  // As Finish(), for a rank that is of no further use.
  [[noreturn]] void GiveUp();

 private:
  // Makes the process what the assignment describes. From then on a thread of the harness serves
  // the supervisor's commands.
  void Begin(Assignment assignment);
  GpuAllotment AllotGpusOf(Runtime* runtime);
  Platform ChoosePlatformOrGiveUp(const GpuAllotment& gpus);
  void ShareGpus(const GpuAllotment& gpus);
  Command ReadCommand();
  void StartControlThread();
  void ServeCommands();
  // False after the last command of a case.
  bool Obey(const Command& command);
  // Whether the control thread stays while the rank exits, to show a destructor that hangs.
  bool ServesUntilExit();
  // Waits for the calls that are still running, and reports what the test has left open.
  void FinishCalls();
  bool HasUnfinishedWork();
  void AwaitLastCommand(bool reusable);
  // Nothing if the rank is released instead.
  std::optional<Assignment> AwaitAssignment();
  [[noreturn]] void Exit();
  // For a rank whose static objects have made calls, of which its peers may still need the bytes.
  void AwaitOthersLeaving();
  void Disconnect() const;

  Descriptor channel_;
  LaunchKind launch_;
  FrameReader commands_;
  // The one before stays too, for a thread that its test has left running.
  std::deque<std::unique_ptr<RankContext>> contexts_;
  bool joined_ = false;
  bool kept_ = false;
  std::thread control_;
  std::binary_semaphore last_command_{0};
};

}  // namespace ranktest::internal
