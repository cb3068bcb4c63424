// The first step of a verdict: what each rank's history says when it is taken at face value.
#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "harness/runner/verdict/verdict.h"

namespace ranktest::internal {

struct RankHistory {
  struct Claim {
    Failure failure;
    bool after_connection_error = false;
  };
  std::vector<Claim> claims;  // Unmerged, in order of arrival.
  std::vector<RankFate> fates;
  std::set<std::uint64_t> fired;                                 // Entries of CaseSpec::faults.
  std::map<std::string, std::map<int, std::string>> properties;  // By key, then by rank.
};

RankHistory ReadHistory(int world_size, std::span<const Entry> history);

}  // namespace ranktest::internal
