#include "harness/runner/report/alike_ranks.h"

#include <algorithm>

namespace ranktest::internal {

std::vector<AlikeRanks> GroupByText(const std::map<int, std::string>& texts, const RankSet& first) {
  std::vector<AlikeRanks> groups;
  for (const auto& [rank, text] : texts) {
    auto group = std::ranges::find(groups, text, &AlikeRanks::text);
    if (group == groups.end()) group = groups.insert(group, {text, {}});
    group->ranks.insert(rank);
  }
  std::ranges::stable_partition(
      groups, [&](const AlikeRanks& group) { return first.contains(*group.ranks.begin()); });
  return groups;
}

RankSet KeepFirst(std::size_t most, std::vector<AlikeRanks>& groups) {
  RankSet dropped;
  for (; groups.size() > most; groups.pop_back()) dropped.merge(groups.back().ranks);
  return dropped;
}

}  // namespace ranktest::internal
