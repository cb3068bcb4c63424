#include "harness/runner/report/ways.h"

#include <algorithm>
#include <optional>
#include <ranges>
#include <set>

#include "harness/runner/report/alike_ranks.h"

namespace ranktest::internal {
namespace {

using Way = std::vector<Place>;

Way WayOf(const RankCalls& calls, const Places& places) {
  if (!calls.state.empty() || calls.rows.empty()) return {};
  return places.WayTo(calls.rank, calls.rows.back().call.site);
}

// The innermost frames in which the two differ, if they do.
std::optional<std::pair<Place, Place>> Fork(const Way& a, const Way& b) {
  const auto [mine, theirs] = std::ranges::mismatch(a, b);
  if (mine == a.end() || theirs == b.end()) return std::nullopt;
  return std::pair(*mine, *theirs);
}

std::string ShowFrames(Way way) {
  constexpr std::size_t kMostFrames = 12;
  way.resize(std::min(way.size(), kMostFrames));
  std::string text;
  for (const Place& place : way)
    text += "    " + (place.function.empty() ? "" : place.function + "  ") + place.label + "\n";
  return text;
}

// How many of the outermost frames all have in common, but for the one at which they part. None if
// they do not differ.
std::size_t CommonOuterFrames(const std::map<int, Way>& ways) {
  const Way& first = ways.begin()->second;
  std::size_t common = first.size();
  bool differ = false;
  for (const auto& [rank, way] : ways) {
    const auto end =
        std::ranges::mismatch(std::views::reverse(first), std::views::reverse(way)).in1;
    common = std::min({common, static_cast<std::size_t>(end - first.rbegin()), way.size() - 1});
    differ = differ || way != first;
  }
  return differ && common > 0 ? common - 1 : 0;
}

bool EverComesBy(int rank, const Way& way, const CaseRecord& record, const Places& places) {
  return std::ranges::any_of(record.sites, [&](const auto& site) {
    return site.first.first == rank && places.WayTo(rank, site.first.second) == way;
  });
}

}  // namespace

std::string ShowWays(const std::vector<RankCalls>& table, const Places& places) {
  constexpr std::size_t kMostWays = 4;
  std::map<int, Way> ways;
  for (const RankCalls& calls : table) {
    if (Way way = WayOf(calls, places); !way.empty()) ways.try_emplace(calls.rank, std::move(way));
  }
  if (ways.empty()) return "";
  const std::size_t common = CommonOuterFrames(ways);
  std::map<int, std::string> shown;
  bool says_more = false;
  for (auto& [rank, way] : ways) {
    way.resize(way.size() - common);
    says_more = says_more || way.size() > 1;
    shown[rank] = ShowFrames(way);
  }
  if (!says_more) return "";
  std::vector<AlikeRanks> groups = GroupByText(shown);
  KeepFirst(kMostWays, groups);
  std::string text;
  for (const auto& [frames, ranks] : groups)
    text += "  " + NameRanks(ranks) + " made the marked call in:\n" + frames;
  return text;
}

std::string ShowWaysTo(int rank, const std::vector<std::pair<std::string, int>>& sites,
                       const Places& places) {
  std::string text;
  for (const auto& [title, site] : sites) {
    if (const Way way = places.WayTo(rank, site); way.size() > 1)
      text += "  " + title + " is in:\n" + ShowFrames(way);
  }
  return text;
}

Place FirstOwnPlace(const RankCalls& own, const std::vector<RankCalls>& table,
                    const Places& places) {
  const Way way = WayOf(own, places);
  for (const RankCalls& other : table) {
    if (const auto fork = Fork(way, WayOf(other, places))) return fork->first;
  }
  return places.OfSite(own.rank, own.rows.back().call.site);
}

std::string ShowParting(const CaseRecord& record, const RankSet& culprits, const Places& places) {
  for (const auto& [sides, likeness, lasting] : record.encounters) {
    const auto& [a, b] = sides;
    if (!culprits.contains(a.rank) && !culprits.contains(b.rank)) continue;
    const Way first = WayOf(a, places);
    const Way second = WayOf(b, places);
    const auto fork = Fork(first, second);
    // A line that only one of them ever passes is a branch for that rank, as for a root.
    if (!fork || !(lasting || EverComesBy(a.rank, second, record, places) ||
                   EverComesBy(b.rank, first, record, places)))
      continue;
    const auto side = [](const RankCalls& calls, const Place& place) {
      return "call " + std::to_string(calls.rows.back().call.number) + " of " +
             NameRanks({calls.rank}) + ", from " + place.label;
    };
    return "The ranks may have parted earlier: " + side(a, fork->first) + ", met " +
           side(b, fork->second) + ".\n";
  }
  return "";
}

bool MayHaveCrossedLines(const CaseRecord& record) {
  std::set<int> seen;
  return record.spec.warnings != WarningsMode::kOff &&
         std::ranges::any_of(record.encounters, [&](const Encounter& e) {
           return e.likeness >= 0 && !seen.insert(e.likeness).second;
         });
}

std::vector<Finding> FindCrossedLines(const CaseRecord& record, const Places& places) {
  std::vector<Finding> findings;
  std::map<std::tuple<int, std::string, std::string>, const Encounter*> earlier;
  std::set<std::set<std::string>> told;
  for (const Encounter& encounter : record.encounters) {
    const auto fork = Fork(WayOf(encounter.sides[0], places), WayOf(encounter.sides[1], places));
    if (!fork || encounter.likeness < 0) continue;
    const std::string& mine = fork->first.label;
    const std::string& theirs = fork->second.label;
    earlier.try_emplace({encounter.likeness, mine, theirs}, &encounter);
    const auto crossed = earlier.find({encounter.likeness, theirs, mine});
    if (crossed == earlier.end() || mine == theirs || !told.insert({mine, theirs}).second) continue;
    Finding& finding = findings.emplace_back();
    finding.cause = Cause::kWarning;
    for (std::size_t side = 0; side < 2; ++side) {
      finding.table.push_back(crossed->second->sides.at(side));
      finding.table.back().rows.push_back(encounter.sides.at(side).rows.back());
      finding.ranks.insert(finding.table.back().rank);
    }
    finding.text = "Crossed lines: " + NameRanks({finding.table[0].rank}) + " passes ";
    finding.text.append(theirs)
        .append(" and then ")
        .append(mine)
        .append(", and ")
        .append(NameRanks({finding.table[1].rank}));
    finding.text +=
        " passes them the other way round.\nThe calls are equal, so each meets the other line's, "
        "and may combine the wrong data.";
  }
  return findings;
}

}  // namespace ranktest::internal
