// What an ncclComm_t stands for: a member of a communicator, from before it has met the others.
#pragma once

#include <nccl.h>

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>

#include "harness/emulator/collectives/member.h"
#include "harness/emulator/gpu/own_gpus.h"
#include "harness/runner/rank/meeting.h"

namespace ranktest::internal {

// The factor of a sum of multiples.
struct PreMultiplier {
  ncclDataType_t type;
  std::string value;   // Or else:
  const void* on_gpu;  // It is read at each call.
};

// Whether to wait where not every NCCL does. No test of recovery should depend on that.
bool WaitsWhereNcclMay();

// What a communicator that does not block has been asked, until the program has polled for its end.
struct Progress {
  const char* op;
  int site;
  std::vector<std::function<bool()>> conditions{};
  std::vector<std::function<void()>> finishers{};

  std::mutex mutex{};
  bool was_polled = false;
  std::atomic<bool> has_ended{false};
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
  // For the member of a group of libtorch's.
  Comm(std::shared_ptr<Member> member, int gpu);

  // Gives it a handle, which lasts until it is removed or the case ends.
  ncclComm_t Publish();
  static std::shared_ptr<Comm> Of(ncclComm_t handle);
  // The same for a function that needs its last operation to have ended. For one that
  // `communicates`, the error is a misuse.
  static std::shared_ptr<Comm> Ready(ncclComm_t handle, const char* communicates = nullptr);
  static void Remove(ncclComm_t handle);

  int gpu() const { return init_.gpu; }
  bool blocking() const { return init_.blocking; }
  bool has_left() const { return has_left_; }
  bool has_met() const { return !meeting_ || meeting_->is_over(); }
  // It waits for the others. Null for one that has no color.
  std::shared_ptr<Member> member();
  int index() { return member()->index(); }
  int size() { return member()->size(); }

  // For a call that NCCL has to connect first, the meeting with its partners.
  Attendance FirstContact(const Call& call);
  void SetProgress(std::shared_ptr<Progress> progress);

  // Throws the error of an earlier call.
  void RequireHealthy();
  ncclResult_t AsyncError();
  void Finalize();
  void Destroy();
  void Abort();

  ncclRedOp_t AddOp(PreMultiplier multiplier);
  PreMultiplier FindOp(ncclRedOp_t op, bool remove = false);
  void* Register();
  void Deregister(void* handle);

 private:
  std::shared_ptr<Member> TakeSeat(const std::vector<Arrival>& arrivals);
  std::shared_ptr<Member> MemberIfSeated();
  void ReportUnseenFailure();
  // Waits for its calls. `op` is the program's function.
  void Flush(const char* op);
  void Leave(bool waits);

  const Init init_;
  const int site_ = CallerSite();
  std::optional<Meeting> meeting_;
  std::atomic<bool> has_left_{false};
  std::atomic<bool> is_finalized_{false};
  std::mutex mutex_;
  std::shared_ptr<Member> member_;
  std::vector<int> ranks_on_node_;  // Of the members there.
  std::shared_ptr<Progress> progress_;
  std::set<std::string> contacts_;
  std::map<int, PreMultiplier> ops_;
  std::set<std::uintptr_t> registrations_;
  int handles_ = ncclNumOps;
};

}  // namespace ranktest::internal
