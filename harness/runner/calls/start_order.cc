#include "harness/runner/calls/start_order.h"

#include <cassert>
#include <utility>

namespace ranktest::internal {

std::set<std::uint64_t> StartOrder::Add(std::uint64_t call, Entry entry) {
  assert(unfinished_.empty() || unfinished_.rbegin()->first < call);
  std::set<std::uint64_t> blockers;
  std::vector<std::pair<std::uint64_t, ByteRegion>> overwritten;
  bytes_.AnyConflict(entry.footprint, [&](std::uint64_t earlier, const ByteRegion& used) {
    if (entry.set && unfinished_.at(earlier).entry.set == entry.set) return false;
    blockers.insert(earlier);
    const auto covers = [&](const ByteRegion& written) { return written.Covers(used); };
    if (!entry.set && std::ranges::any_of(entry.footprint.written, covers))
      overwritten.emplace_back(earlier, used);
    return false;
  });
  // Whatever would wait for those will wait for this call, which waits for them. So many calls on
  // one tensor make a chain, and not a list of all pairs.
  for (const auto& [earlier, region] : overwritten) bytes_.Erase(earlier, {{region}, {region}});
  for (const std::uint64_t blocker : blockers) unfinished_.at(blocker).blocked.push_back(call);
  bytes_.Insert(call, entry.footprint);
  unstarted_[entry.peer].push_back(call);
  may_be_ready_.insert(entry.peer);
  unfinished_[call] = {std::move(entry), blockers.size(), {}};
  return blockers;
}

std::optional<std::uint64_t> StartOrder::TakeReady() {
  for (; !may_be_ready_.empty(); may_be_ready_.erase(may_be_ready_.begin())) {
    std::deque<std::uint64_t>& queue = unstarted_.at(*may_be_ready_.begin());
    if (queue.empty() || unfinished_.at(queue.front()).blockers > 0) continue;
    const std::uint64_t call = queue.front();
    queue.pop_front();
    return call;
  }
  return std::nullopt;
}

void StartOrder::Finish(std::uint64_t call) {
  const Node node = std::move(unfinished_.extract(call).mapped());
  assert(node.blockers == 0);
  bytes_.Erase(call, node.entry.footprint);
  for (const std::uint64_t later : node.blocked) {
    Node& waiting = unfinished_.at(later);
    if (--waiting.blockers == 0) may_be_ready_.insert(waiting.entry.peer);
  }
}

}  // namespace ranktest::internal
