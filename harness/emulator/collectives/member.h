// A member of a communicator, as the libraries use it. Its calls are reported to the supervisor,
// wait in a stream's queue, and then go to the communicator.
#pragma once

#include <chrono>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "harness/emulator/collectives/communicator.h"
#include "harness/emulator/collectives/neighbours.h"
#include "harness/emulator/gpu/machine.h"

namespace ranktest::internal {

Network& TheNetwork();
// On all ranks or on none. A second call does nothing.
void ConnectNetwork();
// In how many cases this process has joined the others. That is the same on all ranks.
std::uint64_t& CasesJoined();

class Member;

struct QueuedCall {
  std::shared_ptr<Member> member;
  Call call;  // As Member::Announce() has left it.
  std::vector<Transfer> transfers{};
  gpu::Operands operands{};
  std::string_view op{};                // As the program has called it.
  std::chrono::milliseconds timeout{};  // From its start. Zero for none.
};

// Makes one command of calls that run side by side. It follows the earlier calls of their members,
// on whichever stream, but those with a communicator for their pair follow only each other.
gpu::Event EnqueueCalls(const gpu::Stream& stream, std::vector<QueuedCall> calls,
                        gpu::Advice advice = {});

// Fails the communicators of the calls that have run for longer than their timeout.
void EndOverdueCalls();

// Thread-safe.
class Member {
 public:
  // How the program hears that a call has failed.
  enum class Errors : std::uint8_t { kAreThrown, kAreAskedFor };

  // `group` is as CallLog has numbered it. `ranks` and `index` are as in Communicator::Seat.
  Member(int group, std::vector<int> ranks, int index, Errors errors);
  Member(const Member&) = delete;
  Member& operator=(const Member&) = delete;
  ~Member();

  int group() const { return group_; }
  const std::string& key() const { return key_; }
  // The same on all members, for their nth meeting of this purpose.
  std::string NextKey(const std::string& purpose);
  int index() const { return index_; }
  int size() const { return size_; }
  std::vector<int> ranks();
  void SetRank(int member, int rank);

  // Numbers the call and reports it, after any fault that is due. `bytes` are for CallHistory. It
  // must be followed by EnqueueCalls() or by Refuse().
  void Announce(Call& call, std::int64_t bytes) const;
  static void Refuse(const Call& call, const std::string& reason);

  // After all its calls so far.
  std::vector<gpu::Event> LastCalls();
  // Calls that have not ended fail, on the other members too. Nothing is thrown for them.
  void Abort(const std::string& reason);
  // For a first call whose partners have not come. It then fails as any other would.
  void FailToConnect();
  // The error of the first call that has failed, or of this one. Empty if there is none.
  std::string Error(std::optional<std::uint64_t> call = std::nullopt);
  // The program has heard of the failures so far. Returns whether it had before.
  bool MarkErrorsSeen();

 private:
  friend gpu::Event EnqueueCalls(const gpu::Stream& stream, std::vector<QueuedCall> calls,
                                 gpu::Advice advice);
  friend void EndOverdueCalls();
  class Run;

  // The end of the last call that this one must follow. It needs the mutex.
  gpu::Event& LastOf(const Call& call);

  const int group_;
  const std::string key_;
  const int index_;
  const int size_;
  const Errors errors_;
  // These two are for jobs of the network.
  const std::shared_ptr<Communicator> communicator_;
  const std::shared_ptr<Neighbours> neighbours_;

  std::mutex mutex_;
  std::vector<int> ranks_;
  std::map<int, gpu::Event> last_;
  std::map<std::string, int> meetings_;
  std::map<std::uint64_t, std::string> failed_calls_;
  std::shared_ptr<std::atomic<bool>> errors_seen_ = std::make_shared<std::atomic<bool>>(false);
};

// Makes what a wait throws for a failed call. libtorch has a type of its own for that.
std::exception_ptr (*&ErrorMaker())(const std::string& message);

}  // namespace ranktest::internal
