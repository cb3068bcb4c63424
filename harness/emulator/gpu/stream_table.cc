#include "harness/emulator/gpu/stream_table.h"

#include <utility>

namespace ranktest::internal {
namespace {

// A handle has the stream's id in its low bits, and above them a number that is used only once.
constexpr int kIdBits = 24;

}  // namespace

StreamId StreamTable::Create(StreamInfo info) {
  // Every clock has an entry for every id, so ids are used again.
  StreamId stream = streams_.size();
  if (!destroyed_.empty() && detector_.Recycle(destroyed_.front())) {
    stream = destroyed_.front();
    destroyed_.pop_front();
    std::erase(gpus_[streams_[stream].gpu].blocking, stream);
  } else {
    detector_.NewStream();
    streams_.emplace_back();
  }
  if (info.name.empty()) info.name = "stream " + std::to_string(++numbered_);
  info.handle = ++created_ << kIdBits | static_cast<StreamHandle>(stream);
  if (info.kind == StreamInfo::Kind::kBlocking) gpus_[info.gpu].blocking.push_back(stream);
  streams_[stream] = std::move(info);
  return stream;
}

void StreamTable::Destroy(StreamId stream) {
  streams_[stream].handle = 0;
  destroyed_.push_back(stream);
}

StreamId StreamTable::FromPool(int gpu, bool high_priority) {
  constexpr std::size_t kPoolSize = 32;
  std::vector<StreamId>& pool = pools_[{gpu, high_priority}];
  const std::size_t turn = pool_turns_[{gpu, high_priority}]++ % kPoolSize;
  if (turn == pool.size())
    pool.push_back(Create({gpu, StreamInfo::Kind::kNonBlocking, high_priority ? -1 : 0}));
  return pool[turn];
}

std::optional<StreamId> StreamTable::Find(StreamHandle handle, int gpu) {
  if (handle == 0) {
    std::optional<StreamId>& stream = gpus_[gpu].default_stream;
    if (!stream) stream = Create({gpu, StreamInfo::Kind::kDefault, 0, "the default stream"});
    return stream;
  }
  const auto stream = static_cast<StreamId>(handle) & ((StreamId{1} << kIdBits) - 1);
  if (stream >= streams_.size() || streams_[stream].handle != handle) return std::nullopt;
  return stream;
}

void StreamTable::ImposeOrder(StreamId stream) {
  const StreamInfo& info = streams_[stream];
  const Gpu& gpu = gpus_[info.gpu];
  detector_.Wait(stream, gpu.all_wait_for);
  if (info.kind == StreamInfo::Kind::kDefault) {
    for (const StreamId other : gpu.blocking) detector_.Wait(stream, detector_.Now(other));
  } else if (info.kind == StreamInfo::Kind::kBlocking && gpu.default_stream) {
    detector_.Wait(stream, detector_.Now(*gpu.default_stream));
  }
}

VectorClock StreamTable::RecordAll(std::optional<int> gpu) {
  VectorClock all = gpu ? gpus_[*gpu].all_wait_for : VectorClock();
  for (StreamId stream = 0; stream < streams_.size(); ++stream) {
    if (!gpu || streams_[stream].gpu == *gpu) all.Join(detector_.Now(stream));
  }
  return all;
}

}  // namespace ranktest::internal
