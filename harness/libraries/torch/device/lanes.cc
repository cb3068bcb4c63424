#include "harness/libraries/torch/device/lanes.h"

#include <algorithm>

#include <c10/util/Exception.h>

#include "harness/emulator/gpu/own_gpus.h"
#include "harness/runner/rank/meeting.h"

namespace ranktest::internal {

Lanes::~Lanes() {
  for (const auto& [route, lane] : lanes_) TheGpus().DestroyStream(lane.stream);
}

Lane& Lanes::Of(int gpu, int peer) {
  const std::scoped_lock lock(mutex_);
  Lane& lane = lanes_[{gpu, peer}];
  if (lane.stream) return lane;
  lane.stream =
      TheGpus().CreateStream({gpu, gpu::StreamInfo::Kind::kOfGroup, 0, "the group's stream"});
  lane.peer = peer;
  return lane;
}

bool Lanes::IsConnected(int gpu) {
  const std::scoped_lock lock(mutex_);
  const auto found = lanes_.find({gpu, kWholeGroup});
  return found != lanes_.end() && found->second.is_connected;
}

bool Lanes::IsInitialized() {
  const std::scoped_lock lock(mutex_);
  return std::ranges::any_of(lanes_,
                             [](const auto& entry) { return entry.second.is_connected.load(); });
}

// ProcessGroupNCCL::initNCCLComm().
Attendance Lanes::PrepareToConnect(const Lane& lane) {
  const int gpu = lane.stream->info().gpu;
  const int own = member_->index();
  if (lane.peer != kWholeGroup) {
    const auto [low, high] = std::minmax(own, lane.peer);
    const std::string pair = std::to_string(low) + ":" + std::to_string(high);
    if (origin_.note_key) origin_.note_key(pair);
    return {member_->NextKey("pair " + pair), 2, own == low ? 0 : 1, {GpuIdentity(gpu)}};
  }
  if (origin_.parent && origin_.parent->IsConnected(gpu)) {
    TORCH_CHECK(origin_.color >= -1,
                "Color must be a non-negative value or NCCL_SPLIT_NOCOLOR (-1), but got ",
                origin_.color);
    origin_.parent->JoinSplit(gpu);
  } else if (origin_.note_key) {
    origin_.note_key(std::to_string(ids_++));
  }
  return {member_->NextKey("communicator"), member_->size(), own, {GpuIdentity(gpu)}};
}

std::string Lanes::Connect(Lane& lane, const std::vector<Arrival>& arrivals) {
  if (const std::string duplicate = FindDuplicateGpu(arrivals); !duplicate.empty())
    return "NCCL error: invalid usage. ncclInvalidUsage: " + duplicate;
  if (arrivals.empty()) {
    member_->FailToConnect();
  } else if (lane.peer != kWholeGroup) {
    member_->SetRank(lane.peer, arrivals[member_->index() < lane.peer ? 1 : 0].rank);
  } else {
    for (int member = 0; const Arrival& arrival : arrivals)
      member_->SetRank(member++, arrival.rank);
  }
  lane.is_connected = true;
  return "";
}

void Lanes::JoinSplit(int gpu) {
  if (!IsConnected(gpu)) return;
  Meeting(CallKind::kCommSplit,
          {member_->NextKey("split from"), member_->size(), member_->index(), {}})
      .Wait();
}

}  // namespace ranktest::internal
