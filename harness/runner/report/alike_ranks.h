// Ranks of which a report would say the same are shown once.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "harness/support/base/text.h"

namespace ranktest::internal {

struct AlikeRanks {
  std::string text;
  RankSet ranks;
};

// In the order of their lowest ranks, except that groups led by one of `first` come first.
std::vector<AlikeRanks> GroupByText(const std::map<int, std::string>& texts,
                                    const RankSet& first = {});

// Drops all but the first `most` groups, and returns the ranks of those that it dropped.
RankSet KeepFirst(std::size_t most, std::vector<AlikeRanks>& groups);

}  // namespace ranktest::internal
