#include "harness/calls/bytes_in_use.h"

#include <algorithm>
#include <utility>

namespace ranktest::internal {

auto BytesInUse::Accuser(const Writer& writer, std::optional<std::uint64_t>& hit) const {
  return [this, &writer, &hit](std::uint64_t call, const ByteRegion& /*used*/) {
    const Use& use = uses_.at(call);
    const bool is_the_test =
        !writer.within_backend && (writer.is_main_thread || writer.thread == use.call.thread);
    if (is_the_test || !use.unknown_backend) hit = call;
    return hit.has_value();
  };
}

std::vector<BytesInUse::Conflict> BytesInUse::Begin(Use use, const Writer& writer) {
  // Their memory is let go only after the lock, since that may run any code.
  std::vector<Use> removed;
  std::vector<Conflict> conflicts;
  const std::scoped_lock lock(mutex_);
  const Call& call = use.call;
  std::optional<std::uint64_t> hit;
  const auto report = [&](std::string by) {
    if (!hit) return;
    conflicts.push_back({removed.emplace_back(Remove(*hit)).call, std::move(by)});
    hit.reset();
  };
  for (const auto& [number, group] : groups_) {
    for (const ByteRegion& region : use.footprint.written) {
      if (number != call.group && !hit) group.all.AnyUser(region, Accuser(writer, hit));
    }
  }
  report(std::string(CallName(call.kind)) + " on another group");

  Group& group = groups_[call.group];
  if (call.batch != 0 && IsPointToPoint(call.kind)) {
    if (std::exchange(group.batch, call.batch) != call.batch) group.batch_transfers = {};
    if (call.peer != use.member)
      group.batch_transfers.AnyConflict(use.footprint, Accuser(writer, hit));
    report("a recv in the same batch");
    group.batch_transfers.Insert(call.number, use.footprint);
  }
  group.all.Insert(call.number, use.footprint);
  if (const auto on_change = on_change_.load(); on_change != nullptr && uses_.empty())
    on_change(true);
  const std::uint64_t number = call.number;
  uses_.emplace(number, std::move(use));
  return conflicts;
}

void BytesInUse::End(std::uint64_t call) {
  Use removed;
  const std::scoped_lock lock(mutex_);
  if (uses_.contains(call)) removed = Remove(call);
}

std::optional<Call> BytesInUse::Write(const std::vector<ByteRegion>& regions, bool some_elements,
                                      const Writer& writer) {
  Use removed;
  const std::scoped_lock lock(mutex_);
  std::optional<std::uint64_t> hit;
  for (const auto& [number, group] : groups_) {
    for (const ByteRegion& target : regions) {
      if (hit) break;
      group.all.AnyUser(target, [&](std::uint64_t call, const ByteRegion& used) {
        return (!some_elements || used.Covers(target)) && Accuser(writer, hit)(call, used);
      });
    }
  }
  if (!hit) return std::nullopt;
  removed = Remove(*hit);
  return removed.call;
}

BytesInUse::Use BytesInUse::Remove(std::uint64_t call) {
  Use use = std::move(uses_.extract(call).mapped());
  Group& group = groups_.at(use.call.group);
  group.all.Erase(call, use.footprint);
  if (use.call.batch == group.batch) group.batch_transfers.Erase(call, use.footprint);
  if (const auto on_change = on_change_.load(); on_change != nullptr && uses_.empty())
    on_change(false);
  return use;
}

}  // namespace ranktest::internal
