#include "harness/emulator/gpu/pending_calls.h"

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
    const auto added = entries_.emplace(added_, std::make_shared<Entry>(std::move(call))).first;
    if (added->second->call.holds_up_all) holding_up_all_.insert(*added);
    count_ = entries_.size();
    if (count_ > kMostKept) oldest.insert(entries_.begin(), std::next(entries_.begin(), 2));
  }
  bool all_done = true;
  std::erase_if(oldest, [&](const auto& entry) {
    const std::function<bool()>& is_done = entry.second->call.is_done;
    const bool done = is_done ? is_done() : all_done;
    all_done = all_done && done;
    return !done;
  });
  Finish(oldest);
}

PendingCalls::Entries PendingCalls::Needed(const Footprint& footprint, const VectorClock& clock) {
  Entries needed;
  const std::scoped_lock lock(mutex_);
  index_.AnyConflict(footprint, [&](std::uint64_t number, const ByteRegion&) {
    needed.insert(*entries_.find(number));
    return false;
  });
  for (const auto& entry : holding_up_all_) {
    if (clock.Knows(entry.second->call.launch)) needed.insert(entry);
  }
  return needed;
}

bool PendingCalls::FinishNeeded(const Footprint& footprint, const VectorClock& clock) {
  const Entries needed = Needed(footprint, clock);
  Finish(needed);
  return !needed.empty();
}

void PendingCalls::FinishJoins(const VectorClock& clock) {
  Entries joins = Needed({}, clock);
  std::erase_if(joins, [](const auto& entry) { return !entry.second->call.joins_threads; });
  Finish(joins);
}

void PendingCalls::RunWhenReady(const Launch& launch, Footprint footprint, const VectorClock& clock,
                                std::function<void()> work) {
  // A real GPU's queue has an end too.
  constexpr std::size_t kMostQueued = 256;
  const Entries needed = Needed(footprint, clock);
  if (needed.empty() || count_ > kMostQueued) {
    Finish(needed);
    work();
    return;
  }
  // Held strongly, they would make a chain as long as the test.
  std::map<std::uint64_t, std::weak_ptr<Entry>> earlier(needed.begin(), needed.end());
  Add({launch,
       std::move(footprint),
       {},
       [this, earlier = std::move(earlier), work = std::move(work)] {
         for (const auto& [number, weak] : earlier) {
           if (const auto entry = weak.lock()) Finish({{number, entry}});
         }
         work();
       }});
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
  return std::ranges::all_of(KnownTo(clock), [](const auto& entry) {
    const std::function<bool()>& is_done = entry.second->call.is_done;
    return !is_done || is_done();
  });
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
    holding_up_all_.erase(number);
    count_ = entries_.size();
    if (error) std::rethrow_exception(error);
  }
}

}  // namespace ranktest::internal
