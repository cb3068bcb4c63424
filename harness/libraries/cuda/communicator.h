// What an ncclComm_t stands for: one member of a group, its calls in flight, and its error.
#pragma once

#include <atomic>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "harness/emulator/gpu/own_gpus.h"
#include "harness/libraries/torch/device/raw_member.h"
#include "harness/runner/rank/joining.h"

namespace ranktest::internal {

struct Seat {
  std::string key;
  std::vector<int> ranks;  // That hold the members.
  int member = 0;
};

// The factor of a sum of multiples.
struct PreMultiplier {
  ncclDataType_t type;
  std::string value;   // Or else:
  const void* on_gpu;  // It is read at each call.
};

// Thread-safe. Its functions throw NcclError.
class Communicator : public std::enable_shared_from_this<Communicator> {
 public:
  // Nothing for a member of the parent that stays outside. It runs on another thread.
  using ChooseSeat = std::function<std::optional<Seat>(const std::vector<Arrival>&)>;

  // Begins to meet the others.
  Communicator(CallKind kind, Attendance attendance, ChooseSeat choose, int gpu, bool blocking);

  // Gives it a handle, which lasts until it is removed or the case ends.
  ncclComm_t Publish();
  static std::shared_ptr<Communicator> Of(ncclComm_t handle);
  static void Remove(ncclComm_t handle);

  int gpu() const { return gpu_; }
  bool blocking() const { return blocking_; }
  void AwaitMembers() { joining_.Wait(); }
  const Seat& seat();
  int size() { return static_cast<int>(seat().ranks.size()); }
  // The same on all members, for their nth meeting of this purpose.
  std::string NextKey(const std::string& purpose);

  // The end of its latest calls. NCCL runs later ones after that, on whichever stream.
  VectorClock last();
  // Gives the calls to Gloo. They began at `start`, and the launch ends at `end`. `together` are
  // the members whose calls of this group the streams have been ordered with.
  struct Batch {
    std::vector<RawCall> calls;
    Footprint footprint;
    Launch launch;
    VectorClock start;
    VectorClock end;
    std::set<int> together;
  };
  void Issue(const Batch& batch, int nccl_group);
  // Throws the error of an earlier call.
  void RequireHealthy();
  ncclResult_t AsyncError();
  void Flush() { TheGpus().HostWaits(last()); }
  void Abort();

  ncclRedOp_t AddOp(PreMultiplier multiplier);
  PreMultiplier FindOp(ncclRedOp_t op, bool remove = false);
  void* Register();
  void Deregister(void* handle);

 private:
  struct Connected {
    Seat seat;
    std::optional<RawMember> member;
  };
  struct Flight {
    RawMember::Issued issued;
    std::once_flag settling;
    std::atomic<bool> settled{false};
  };

  void Settle(Flight& flight);
  bool TrySettle(Flight& flight);
  std::list<std::shared_ptr<Flight>> Flights();
  void NoteFailure(const std::string& message);
  void ReportUnseenFailure();

  const int gpu_;
  const bool blocking_;
  std::shared_ptr<Connected> connected_ = std::make_shared<Connected>();
  Joining joining_;
  std::mutex mutex_;
  VectorClock last_;
  std::list<std::shared_ptr<Flight>> flights_;
  std::atomic<bool> failed_{false};
  std::atomic<bool> failure_seen_{false};
  std::string failure_;
  std::map<std::string, int> meetings_;
  std::map<int, PreMultiplier> ops_;
  std::set<std::uintptr_t> registrations_;
  int handles_ = ncclNumOps;
};

}  // namespace ranktest::internal
