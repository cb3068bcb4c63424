#include "harness/runner/calls/bytes_in_use.h"

#include <utility>

namespace ranktest::internal {
namespace {

// False if it may be the backend that does the call's own work.
bool IsOutsider(const BytesInUse::Accessor& accessor, const BytesInUse::Use& use) {
  return !use.unknown_backend || (!accessor.within_backend &&
                                  (accessor.is_main_thread || accessor.thread == use.call.thread));
}

bool AnyOverlap(const std::vector<ByteRegion>& some, const std::vector<ByteRegion>& others) {
  return std::ranges::any_of(some, [&](const ByteRegion& one) {
    return std::ranges::any_of(others,
                               [&](const ByteRegion& other) { return one.Overlaps(other); });
  });
}

// The call `later` uses bytes of `earlier`, and nothing orders the two.
Misused Clash(const BytesInUse::Use& earlier, const BytesInUse::Use& later) {
  const Call& call = later.call;
  std::string by(CallName(call.kind));
  if (call.group != earlier.call.group) {
    by += " on another group";
  } else if (call.kind == CallKind::kSend || call.kind == CallKind::kRecv) {
    by += (call.kind == CallKind::kSend ? " to " : " from ") + std::to_string(call.peer);
  }
  const Footprint& used = earlier.footprint;
  const bool writes = AnyOverlap(later.footprint.written, used.written) ||
                      AnyOverlap(later.footprint.written, used.read);
  return {writes ? Misuse::kWrittenInFlight : Misuse::kReadInFlight, earlier.call, by, call.site};
}

}  // namespace

BytesInUse::Lane BytesInUse::LaneOf(const Call& call) {
  return {call.group, IsPointToPoint(call.kind) && call.batch == 0 ? call.peer : kCollectives};
}

bool BytesInUse::IsReadable(const Entry& entry) {
  const Call& call = entry.use.call;
  return entry.readable ||
         (!IsPointToPoint(call.kind) && call.number < groups_[call.group].readable_before);
}

bool BytesInUse::AreOrdered(const Entry& earlier, const Use& later) {
  const Call& first = earlier.use.call;
  const Call& second = later.call;
  if (IsReadable(earlier)) return true;
  if (LaneOf(first) != LaneOf(second)) return false;
  if (LaneOf(first).second == kCollectives) return true;
  return second.kind != CallKind::kRecvAnysource &&
         (later.order != Order::kOfGloo || (first.kind == second.kind && first.tag == second.tag));
}

std::optional<std::uint64_t> BytesInUse::FindUnordered(const Use& use, const Accessor& accessor,
                                                       bool& alone) {
  std::optional<std::uint64_t> hit;
  for (const auto& [lane, index] : lanes_) {
    // Within its own lane one call speaks for all, of which there may be very many.
    const bool own = lane == LaneOf(use.call);
    index.AnyConflict(use.footprint, [&](std::uint64_t call, const ByteRegion& /*used*/) {
      alone = false;
      const Entry& earlier = entries_.at(call);
      if (!AreOrdered(earlier, use) && IsOutsider(accessor, earlier.use)) hit = call;
      return own || hit;
    });
    if (hit) break;
  }
  return hit;
}

BytesInUse::Begun BytesInUse::Begin(Use use, const Accessor& accessor) {
  // Their memory is let go only after the lock, since that may run any code.
  std::vector<Entry> removed;
  Begun begun;
  const std::scoped_lock lock(mutex_);
  const Call& call = use.call;
  if (const auto hit = FindUnordered(use, accessor, begun.alone))
    begun.misuses.push_back(Clash(removed.emplace_back(Remove(*hit)).use, use));
  if (!begun.alone) DropGuards(use.footprint);

  Group& group = groups_[call.group];
  if (call.batch != 0 && IsPointToPoint(call.kind)) {
    if (std::exchange(group.batch, call.batch) != call.batch) group.batch_transfers = {};
    std::uint64_t hit = 0;
    const auto note = [&](std::uint64_t earlier, const ByteRegion& /*used*/) {
      hit = earlier;
      return IsOutsider(accessor, entries_.at(earlier).use);
    };
    if (call.peer != use.member && group.batch_transfers.AnyConflict(use.footprint, note)) {
      begun.misuses.push_back({Misuse::kWrittenInFlight, removed.emplace_back(Remove(hit)).use.call,
                               "a recv in the same batch", call.site});
    }
    group.batch_transfers.Insert(call.number, use.footprint);
  }
  lanes_[LaneOf(call)].Insert(call.number, use.footprint);
  if (const auto on_change = on_change_.load(); on_change != nullptr && entries_.empty())
    on_change(true);
  const std::uint64_t number = call.number;
  entries_.emplace(number, Entry{std::move(use)});
  return begun;
}

void BytesInUse::End(std::uint64_t call) {
  Entry removed;
  const std::scoped_lock lock(mutex_);
  if (entries_.contains(call)) removed = Remove(call);
}

void BytesInUse::Complete(std::uint64_t call) {
  Entry removed;
  const std::scoped_lock lock(mutex_);
  if (!entries_.contains(call)) return;
  removed = Remove(call);
  const Use& use = removed.use;
  if (IsPointToPoint(use.call.kind)) return;
  if (use.order != Order::kOfGloo) {
    std::uint64_t& before = groups_[use.call.group].readable_before;
    before = std::max(before, call);
    return;
  }
  lanes_[LaneOf(use.call)].AnyConflict(use.footprint, [&](std::uint64_t other, const ByteRegion&) {
    if (other < call) entries_.at(other).readable = true;
    return other > call;
  });
}

bool BytesInUse::IsInFlight(const ByteRegion& region, bool or_read) {
  const std::scoped_lock lock(mutex_);
  const auto any = [](const auto&...) { return true; };
  return std::ranges::any_of(lanes_, [&](const auto& lane) {
    return or_read ? lane.second.AnyUser(region, any)
                   : lane.second.written.AnyOverlapping(region, any);
  });
}

std::optional<Call> BytesInUse::Write(const std::vector<ByteRegion>& regions, bool some_elements,
                                      const Accessor& accessor) {
  Entry removed;
  const std::scoped_lock lock(mutex_);
  for (const auto& [lane, index] : lanes_) {
    for (const ByteRegion& target : regions) {
      std::uint64_t hit = 0;
      const auto accuse = [&](std::uint64_t call, const ByteRegion& used) {
        hit = call;
        return (!some_elements || used.Covers(target)) &&
               IsOutsider(accessor, entries_.at(call).use);
      };
      if (index.AnyUser(target, accuse)) return (removed = Remove(hit)).use.call;
    }
  }
  return std::nullopt;
}

std::optional<Call> BytesInUse::Read(const std::vector<ByteRegion>& regions, bool some_elements,
                                     const Accessor& accessor) {
  Entry removed;
  const std::scoped_lock lock(mutex_);
  for (const auto& [lane, index] : lanes_) {
    for (const ByteRegion& source : regions) {
      std::uint64_t hit = 0;
      const auto accuse = [&](std::uint64_t call, const ByteRegion& used) {
        const Entry& entry = entries_.at(hit = call);
        // In place, an input lies within the output.
        const auto covers = [&](const ByteRegion& input) { return input.Covers(source); };
        return (!some_elements || used.Covers(source)) && IsOutsider(accessor, entry.use) &&
               !IsReadable(entry) &&
               !(IsGather(entry.use.call.kind) &&
                 std::ranges::any_of(entry.use.footprint.read, covers));
      };
      if (index.written.AnyOverlapping(source, accuse)) return (removed = Remove(hit)).use.call;
    }
  }
  return std::nullopt;
}

void BytesInUse::Guard(std::uint64_t call, std::function<bool()> is_intact) {
  const std::scoped_lock lock(mutex_);
  const auto entry = entries_.find(call);
  if (entry == entries_.end()) return;
  entry->second.is_intact = std::move(is_intact);
  guarded_.Insert(call, entry->second.use.footprint);
}

void BytesInUse::DropGuards(const Footprint& footprint) {
  std::vector<std::uint64_t> calls;
  guarded_.AnyConflict(footprint, [&](std::uint64_t call, const ByteRegion& /*used*/) {
    calls.push_back(call);
    return false;
  });
  for (const std::uint64_t call : calls) {
    Entry& entry = entries_.at(call);
    if (std::exchange(entry.is_intact, {})) guarded_.Erase(call, entry.use.footprint);
  }
}

std::optional<Call> BytesInUse::Verify(std::uint64_t call) {
  Entry removed;
  const std::scoped_lock lock(mutex_);
  const auto entry = entries_.find(call);
  if (entry == entries_.end() || !entry->second.is_intact) return std::nullopt;
  guarded_.Erase(call, entry->second.use.footprint);
  if (std::exchange(entry->second.is_intact, {})()) return std::nullopt;
  return (removed = Remove(call)).use.call;
}

BytesInUse::Entry BytesInUse::Remove(std::uint64_t call) {
  Entry entry = std::move(entries_.extract(call).mapped());
  const Use& use = entry.use;
  Group& group = groups_.at(use.call.group);
  lanes_.at(LaneOf(use.call)).Erase(call, use.footprint);
  if (entry.is_intact) guarded_.Erase(call, use.footprint);
  if (use.call.batch == group.batch) group.batch_transfers.Erase(call, use.footprint);
  if (const auto on_change = on_change_.load(); on_change != nullptr && entries_.empty())
    on_change(false);
  return entry;
}

}  // namespace ranktest::internal
