#include "harness/emulator/kernels/copies_in_flight.h"

#include <algorithm>
#include <ranges>

namespace ranktest::internal::ptx {

void CopiesInFlight::Clear() {
  if (by_thread_.empty()) return;
  for (std::vector<Copy>& queue : by_thread_) queue.clear();
  by_word_.clear();
  count_ = 0;
}

void CopiesInFlight::Start(const Copy& copy) {
  if (by_thread_.size() <= copy.thread) by_thread_.resize(copy.thread + 1);
  by_word_.resize(std::max<std::size_t>(by_word_.size(), (copy.offset + copy.bytes) / 4));
  by_thread_[copy.thread].push_back(copy);
  Count(copy, 1);
}

const CopiesInFlight::Copy* CopiesInFlight::At(U32 offset, U32 bytes) const {
  const auto end = std::min<std::size_t>((offset + bytes + 3) / 4, by_word_.size());
  std::size_t word = offset / 4;
  while (word < end && by_word_[word] == 0) ++word;
  if (word >= end) return nullptr;
  for (const std::vector<Copy>& queue : by_thread_) {
    const auto found = std::ranges::find_if(
        queue, [&](const Copy& copy) { return 4 * word - copy.offset < copy.bytes; });
    if (found != queue.end()) return &*found;
  }
  return nullptr;
}

std::vector<CopiesInFlight::Copy> CopiesInFlight::AwaitGroups(U32 thread, U32 open) {
  return thread < by_thread_.size() ? EndUpTo(by_thread_[thread], kEndOfGroup, open)
                                    : std::vector<Copy>();
}

void CopiesInFlight::PassBarrier(U32 barrier) {
  if (empty()) return;
  for (std::vector<Copy>& queue : by_thread_) EndUpTo(queue, barrier, 0);
}

void CopiesInFlight::Mark(U32 thread, U32 offset) {
  if (thread < by_thread_.size() && !by_thread_[thread].empty())
    by_thread_[thread].push_back({nullptr, thread, offset, 0});
}

std::vector<CopiesInFlight::Copy> CopiesInFlight::EndUpTo(std::vector<Copy>& queue, U32 mark,
                                                          U32 skipped) {
  const auto end = std::ranges::find_if(std::views::reverse(queue), [&](const Copy& entry) {
                     return entry.instruction == nullptr && entry.offset == mark && skipped-- == 0;
                   }).base();
  std::vector<Copy> ended;
  std::copy_if(queue.begin(), end, std::back_inserter(ended),
               [](const Copy& entry) { return entry.instruction != nullptr; });
  queue.erase(queue.begin(), end);
  for (const Copy& copy : ended) Count(copy, -1);
  return ended;
}

void CopiesInFlight::Count(const Copy& copy, int change) {
  count_ += change;
  for (U32 word = copy.offset / 4; word < (copy.offset + copy.bytes) / 4; ++word)
    by_word_[word] += change;
}

}  // namespace ranktest::internal::ptx
