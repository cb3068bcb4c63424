// What an ncclComm_t stands for: a member of a communicator, from before it has met the others.
#pragma once

#include <nccl.h>

#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>

#include "harness/emulator/collectives/member.h"
#include "harness/runner/rank/meeting.h"

namespace ranktest::internal {

// The factor of a sum of multiples.
struct PreMultiplier {
  ncclDataType_t type;
  std::string value;   // Or else:
  const void* on_gpu;  // It is read at each call.
};

// Thread-safe. Its functions throw NcclError.
class Comm : public std::enable_shared_from_this<Comm> {
 public:
  struct Init {
    CallKind kind;
    std::string key;  // Of the meeting.
    int size;
    int member;
    int gpu;
    bool blocking;
    // As ncclCommSplit() takes them.
    int color = 0;
    int order = 0;
  };

  // Begins to meet the others.
  explicit Comm(Init init);

  // Gives it a handle, which lasts until it is removed or the case ends.
  ncclComm_t Publish();
  static std::shared_ptr<Comm> Of(ncclComm_t handle);
  static void Remove(ncclComm_t handle);

  int gpu() const { return init_.gpu; }
  bool blocking() const { return init_.blocking; }
  // It waits for the others. Null for one that has no color.
  std::shared_ptr<Member> member();
  int index() { return member()->index(); }
  int size() { return member()->size(); }
  // The same on all members, for their nth meeting of this purpose.
  std::string NextKey(const std::string& purpose);

  // Throws the error of an earlier call.
  void RequireHealthy();
  ncclResult_t AsyncError();
  // Waits for its calls. `op` is the program's function.
  void Flush(const char* op);
  void Abort();

  ncclRedOp_t AddOp(PreMultiplier multiplier);
  PreMultiplier FindOp(ncclRedOp_t op, bool remove = false);
  void* Register();
  void Deregister(void* handle);

 private:
  std::shared_ptr<Member> TakeSeat(const std::vector<Arrival>& arrivals) const;
  std::shared_ptr<Member> MemberIfSeated();
  void ReportUnseenFailure();

  const Init init_;
  Meeting meeting_;
  std::mutex mutex_;
  std::shared_ptr<Member> member_;
  std::map<std::string, int> meetings_;
  std::map<int, PreMultiplier> ops_;
  std::set<std::uintptr_t> registrations_;
  int handles_ = ncclNumOps;
};

}  // namespace ranktest::internal
