#include "harness/runner/supervisor/gpu_claims.h"

#include <algorithm>

namespace ranktest::internal {

void GpuClaims::Add(int rank, const GpuClaimed& claim, Time latest) {
  gpus_[claim.key][rank] = claim.gpu;
  held_.push_back({rank, claim, latest});
}

std::vector<std::pair<int, Proceed>> GpuClaims::TakeAnswers(
    Time now, const std::function<bool(int)>& is_elsewhere) {
  std::vector<std::pair<int, Proceed>> answers;
  const auto answer = [&](const Held& held) {
    Proceed proceed{held.claim.ticket};
    const std::map<int, int>& gpus = gpus_.at(held.claim.key);
    for (const int rank : held.claim.members) {
      const auto gpu = gpus.find(rank);
      if (gpu == gpus.end() && now < held.latest && !is_elsewhere(rank)) return false;
      proceed.arrivals.push_back({rank, {gpu == gpus.end() ? -1 : gpu->second}});
    }
    answers.emplace_back(held.rank, std::move(proceed));
    return true;
  };
  std::erase_if(held_, answer);
  if (!answers.empty()) return answers;
  // Ranks that begin with different groups would hold each other. One at a time goes on.
  for (auto held = held_.begin(); held != held_.end(); ++held) {
    const auto has_come = [&](int rank) {
      return gpus_.at(held->claim.key).contains(rank) || is_elsewhere(rank) ||
             std::ranges::count(held_, rank, &Held::rank) > 0;
    };
    if (held_.size() < 2 || !std::ranges::all_of(held->claim.members, has_come)) continue;
    held->latest = now;
    answer(*held);
    held_.erase(held);
    break;
  }
  return answers;
}

GpuClaims::Time GpuClaims::next_due() const {
  return held_.empty() ? Time::max() : std::ranges::min_element(held_, {}, &Held::latest)->latest;
}

}  // namespace ranktest::internal
