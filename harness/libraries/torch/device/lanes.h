// The communicators that libtorch's ProcessGroupNCCL makes for one group, each at its first call:
// one for each GPU that the group is used on, and outside a batch one for each pair of members.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "harness/emulator/collectives/member.h"

namespace ranktest::internal {

inline constexpr int kWholeGroup = -1;

// One of those, with its stream.
struct Lane {
  gpu::Stream stream;
  int peer = kWholeGroup;
  std::mutex mutex;  // So that calls are queued in the order of their numbers.
  std::atomic<bool> is_connected{false};
};

class Lanes;

// How a group that the program has made gets its communicators.
struct Origin {
  // As the options split_from and split_color.
  std::shared_ptr<Lanes> parent;
  int color = 0;
  // It is told each key of the store under which libtorch passes an id.
  std::function<void(const std::string&)> note_key;
};

// Thread-safe.
class Lanes {
 public:
  Lanes(std::shared_ptr<Member> member, Origin origin)
      : member_(std::move(member)), origin_(std::move(origin)) {}
  Lanes(const Lanes&) = delete;
  Lanes& operator=(const Lanes&) = delete;
  ~Lanes();

  const std::shared_ptr<Member>& member() const { return member_; }
  Lane& Of(int gpu, int peer = kWholeGroup);
  // Whether the whole group has a communicator on the GPU.
  bool IsConnected(int gpu);
  // Whether there is any.
  bool IsInitialized();

  // A lane connects in a meeting with this attendance. It may first wait to split the parent.
  Attendance PrepareToConnect(const Lane& lane);
  // After that meeting. Returns NCCL's error if two members have one GPU.
  std::string Connect(Lane& lane, const std::vector<Arrival>& arrivals);
  // This member's part in splitting the communicator on the GPU, if there is one.
  void JoinSplit(int gpu);

 private:
  const std::shared_ptr<Member> member_;
  const Origin origin_;
  std::atomic<int> ids_{0};
  std::mutex mutex_;
  std::map<std::pair<int, int>, Lane> lanes_;
};

}  // namespace ranktest::internal
