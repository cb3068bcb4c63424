// Compares the ways by which ranks came to their calls. Real code wraps its collectives, so the
// innermost line says little.
#pragma once

#include <string>
#include <vector>

#include "harness/runner/report/places.h"

namespace ranktest::internal {

// The frames of the marked calls, as far out as they differ. Empty if the table says it all.
std::string ShowWays(const std::vector<RankCalls>& table, const Places& places);
// The innermost frame of the rank's marked call that the other ranks' do not share, or else the
// innermost of all.
Place FirstOwnPlace(const RankCalls& own, const std::vector<RankCalls>& table,
                    const Places& places);

// For each of the rank's sites that has more than one frame: its title, and the frames.
std::string ShowWaysTo(int rank, const std::vector<std::pair<std::string, int>>& sites,
                       const Places& places);

// An earlier call at which a culprit seems to have fallen out of step. Empty if there is none.
std::string ShowParting(const CaseRecord& record, const RankSet& culprits, const Places& places);

// Whether the next function is worth the time that naming the sites takes.
bool MayHaveCrossedLines(const CaseRecord& record);
// Warnings for equal calls that two ranks make from the same two lines in opposite orders.
std::vector<Finding> FindCrossedLines(const CaseRecord& record, const Places& places);

}  // namespace ranktest::internal
