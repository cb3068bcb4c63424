// What the harness asks of libtorch. The torch layer installs an implementation when it is linked.
#pragma once

#include <chrono>
#include <memory>

#include "harness/runner/config/gpu_allotment.h"
#include "harness/runner/config/platform.h"
#include "harness/runner/rank/wire.h"
#include "harness/support/os/network.h"

namespace ranktest::internal {

class Runtime {
 public:
  virtual ~Runtime() = default;

  virtual bool HasNccl() const = 0;
  // In the supervisor: serves a TCPStore on `port` for as long as the result lives.
  virtual std::shared_ptr<void> ServeStore(Port port, std::chrono::milliseconds timeout) = 0;

  // In the fork server: what all ranks would otherwise do for themselves, and pays only over
  // several cases. It leaves no thread.
  virtual void BeforeManyForks() = 0;

  // Outside ranks, when ThisRank() has become the local case's context.
  virtual void BeginLocalCase() = 0;

  // On a rank, in this order. Before any of the user's code:
  virtual void Prepare(bool set_threads) = 0;
  // Before the fixture's constructor. The first is called on all ranks or on none, and has an entry
  // for each. `gpu` counts only on real GPUs.
  virtual std::vector<GpuNames> GpusOfRanks() = 0;
  virtual void JoinGroup(const Platform& platform, int gpu) = 0;
  // For the emulator, on all ranks.
  virtual std::unique_ptr<Wire> ConnectRanks() = 0;
  // As ranktest::PeakGpuMemory(), on a real GPU.
  virtual std::int64_t PeakGpuBytes() = 0;
  // After the fixture's destructor. Connections stay open, since peers may still be using them.
  virtual void LeaveGroup() = 0;
  // Whether the group is as good as new. If so, and the rank is kept, the above follow again after
  // Reset(). That fails if the test still holds a group or the store of its case.
  virtual bool CanReset() = 0;
  virtual bool Reset() = 0;
  // Before the rank exits or is killed, on any thread, so that no kernel holds on to the GPU:
  virtual void AbortGpuWork() = 0;
  // Once no peer needs them: the connections to the store are to end with no TIME_WAIT.
  virtual void DropConnections() = 0;
};

// Null in a program without libtorch.
Runtime*& InstalledRuntime();

}  // namespace ranktest::internal
