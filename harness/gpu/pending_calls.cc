#include "harness/gpu/pending_calls.h"

#include <algorithm>
#include <exception>
#include <utility>

namespace ranktest::internal {

void PendingCalls::Add(Call call) {
  // A program that never looks at a call's tensors again must not pile them up.
  constexpr std::size_t kMostKept = 64;
  Entries oldest;
  {
    const std::scoped_lock lock(mutex_);
    index_.Insert(++added_, call.footprint);
    entries_.emplace(added_, std::make_shared<Entry>(std::move(call)));
    count_ = entries_.size();
    if (count_ > kMostKept) oldest.insert(entries_.begin(), std::next(entries_.begin(), 2));
  }
  std::erase_if(oldest, [](const auto& entry) { return !entry.second->call.is_done(); });
  Finish(oldest);
}

void PendingCalls::FinishConflicts(const Footprint& footprint) {
  Entries conflicts;
  {
    const std::scoped_lock lock(mutex_);
    index_.AnyConflict(footprint, [&](std::uint64_t number, const ByteRegion&) {
      conflicts.insert(*entries_.find(number));
      return false;
    });
  }
  Finish(conflicts);
}

PendingCalls::Entries PendingCalls::KnownTo(const VectorClock& clock) {
  Entries known;
  const std::scoped_lock lock(mutex_);
  for (const auto& entry : entries_) {
    if (clock.Knows(entry.second->call.launch)) known.insert(known.end(), entry);
  }
  return known;
}

void PendingCalls::FinishKnownTo(const VectorClock& clock) { Finish(KnownTo(clock)); }

bool PendingCalls::AreDone(const VectorClock& clock) {
  return std::ranges::all_of(KnownTo(clock),
                             [](const auto& entry) { return entry.second->call.is_done(); });
}

void PendingCalls::Finish(const Entries& entries) {
  for (const auto& [number, entry] : entries) {
    const std::scoped_lock finishing(entry->finishing);
    if (std::exchange(entry->finished, true)) continue;
    std::exception_ptr error;
    try {
      entry->call.finish();
    } catch (...) {
      error = std::current_exception();
    }
    const std::scoped_lock lock(mutex_);
    index_.Erase(number, entry->call.footprint);
    entries_.erase(number);
    count_ = entries_.size();
    if (error) std::rethrow_exception(error);
  }
}

}  // namespace ranktest::internal
