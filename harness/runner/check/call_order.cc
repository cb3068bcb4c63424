#include "harness/runner/check/call_order.h"

#include <set>

namespace ranktest::internal {

void CallOrder::Add(Lane lane, Step step, const Match& match, const Recorded& recorded) {
  // Behind a circle they would pile up for ever.
  constexpr std::size_t kMostWaiting = 200'000;
  if (waiting_ >= kMostWaiting) return;
  ++waiting_;
  meetings_[match].made.push_back(lane);
  lanes_[lane].waiting.push_back({step, match, recorded});
  Advance(lane);
}

void CallOrder::Advance(Lane first) {
  for (std::vector<Lane> to_do{first}; !to_do.empty();) {
    LaneState& lane = lanes_.at(to_do.back());
    if (lane.waiting.empty() || (!lane.running.empty() && lane.waiting.front().step != lane.step)) {
      to_do.pop_back();
      continue;
    }
    const Queued next = std::move(lane.waiting.front());
    lane.waiting.pop_front();
    --waiting_;
    lane.step = next.step;
    lane.running.emplace(next.match, next.recorded);
    if (++meetings_.at(next.match).begun < next.match.calls) continue;
    const Meeting over = std::move(meetings_.extract(next.match).mapped());
    for (const Lane& partner : over.made) {
      lanes_.at(partner).running.erase(next.match);
      to_do.push_back(partner);
    }
  }
}

std::vector<Recorded> CallOrder::Circle() const {
  struct Hold {
    const Recorded* call;
    std::set<Lane> by;
  };
  std::map<Lane, Hold> holds;
  for (const auto& [name, lane] : lanes_) {
    for (const auto& [match, recorded] : lane.running) {
      const std::vector<Lane>& made = meetings_.at(match).made;
      if (made.size() < match.calls) continue;
      Hold& hold = holds.try_emplace(name, Hold{&recorded, {}}).first->second;
      for (const Lane& partner : made) {
        if (partner != name && !lanes_.at(partner).running.contains(match)) hold.by.insert(partner);
      }
      if (std::ranges::count(made, name) > 1 &&
          std::ranges::count(lane.waiting, match, &Queued::match) > 0)
        hold.by.insert(name);
    }
  }
  // What remains is held by a lane that is held in turn.
  const auto is_free = [&](const auto& hold) {
    return std::ranges::none_of(hold.second.by, [&](const Lane& by) { return holds.contains(by); });
  };
  while (std::erase_if(holds, is_free) > 0) {
  }
  std::vector<Recorded> calls;
  calls.reserve(holds.size());
  for (const auto& [name, hold] : holds) calls.push_back(*hold.call);
  return calls;
}

}  // namespace ranktest::internal
