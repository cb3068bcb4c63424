#include "harness/emulator/gpu/stream_table.h"

#include <array>
#include <utility>

namespace ranktest::internal::gpu {

using StreamKind = StreamInfo::Kind;

Stream StreamTable::Create(StreamInfo info) {
  // CUDA has meanings for the smallest numbers.
  constexpr StreamHandle kHandleStep = 16;
  if (info.name.empty()) info.name = "stream " + std::to_string(++numbered_);
  const auto handle = static_cast<StreamHandle>(++created_) * kHandleStep;
  return by_handle_[handle] =
             std::make_shared<Queue>(std::make_shared<Timeline>(created_, std::move(info)), handle);
}

Stream StreamTable::FromPool(int gpu, bool high_priority) {
  constexpr std::size_t kPoolSize = 32;
  std::vector<Stream>& pool = pools_[{gpu, high_priority}];
  const std::size_t turn = pool_turns_[{gpu, high_priority}]++ % kPoolSize;
  if (turn == pool.size())
    pool.push_back(Create({gpu, StreamKind::kNonBlocking, high_priority ? -1 : 0}));
  return pool[turn];
}

void StreamTable::BeginCase() {
  pool_turns_.clear();
  for (const auto& [handle, stream] : by_handle_) stream->timeline->site = 0;
}

void StreamTable::DestroyAll(int gpu) {
  std::erase_if(by_handle_, [&](const auto& entry) { return entry.second->info().gpu == gpu; });
  std::erase_if(pools_, [&](const auto& entry) { return entry.first.first == gpu; });
  pool_turns_.clear();
}

Stream StreamTable::Find(StreamHandle handle, int gpu) {
  if (handle == 0) {
    Stream& stream = gpus_[gpu].default_stream;
    if (!stream) stream = Create({gpu, StreamKind::kDefault, 0, "the default stream"});
    return stream;
  }
  const auto found = by_handle_.find(handle);
  return found == by_handle_.end() ? nullptr : found->second;
}

Event StreamTable::Tail(const Stream& stream, Epoch now) {
  Gpu& gpu = gpus_[stream->info().gpu];
  boost::container::small_vector<Event, 4> leaders{stream->tail_, gpu.all_wait_for};
  if (stream->info().kind == StreamKind::kDefault) {
    for (const auto& [number, other] : std::exchange(gpu.ahead_of_default, {}))
      leaders.push_back(other->tail_);
  } else if (stream->info().kind == StreamKind::kBlocking && gpu.default_stream) {
    leaders.push_back(gpu.default_stream->tail_);
  }
  Event tail = scheduler_.Join({leaders.data(), leaders.size()}, now);
  if (tail && tail != stream->tail_) Extend(stream, tail);
  return tail;
}

void StreamTable::Extend(const Stream& stream, Event tail) {
  Gpu& gpu = gpus_[stream->info().gpu];
  stream->tail_ = std::move(tail);
  gpu.used.try_emplace(stream->timeline->number, stream);
  if (stream->info().kind == StreamKind::kBlocking)
    gpu.ahead_of_default.try_emplace(stream->timeline->number, stream);
  if (gpu.used.size() > 2 * gpu.used_after_sweep + 16) Sweep(gpu);
}

void StreamTable::Sweep(Gpu& gpu) {
  for (Streams* streams : {&gpu.used, &gpu.ahead_of_default})
    std::erase_if(*streams, [](const auto& entry) { return IsKnownToHost(entry.second->tail_); });
  gpu.used_after_sweep = gpu.used.size();
}

Event StreamTable::TailOfAll(std::optional<int> gpu, Epoch now) {
  std::vector<Event> leaders;
  for (auto& [index, one] : gpus_) {
    if (gpu && index != *gpu) continue;
    Sweep(one);
    leaders.push_back(one.all_wait_for);
    for (const auto& [number, stream] : one.used) leaders.push_back(stream->tail_);
  }
  return scheduler_.Join(leaders, now);
}

void StreamTable::AllWait(int gpu, const Event& event, Epoch now) {
  Event& all = gpus_[gpu].all_wait_for;
  all = scheduler_.Join(std::array{all, event}, now);
}

}  // namespace ranktest::internal::gpu
