#include "harness/runner/check/encounters.h"

#include <algorithm>

namespace ranktest::internal {

void Encounters::AddSite(int rank, const SiteSeen& site) {
  const auto next = static_cast<int>(place_numbers_.size());
  places_[{rank, site.site}] =
      place_numbers_.try_emplace(site.stack + site.file + std::to_string(site.line), next)
          .first->second;
}

int Encounters::PlaceOf(const Recorded& recorded) const {
  const auto found = places_.find({recorded.rank, recorded.call->site});
  return found == places_.end() ? -1 : found->second;
}

void Encounters::Add(const GroupLedger& group, const std::vector<Recorded>& completed) {
  constexpr std::size_t kMostNoted = 256;
  constexpr int kMostAlike = 4;
  if (completed.empty() || IsPointToPoint(completed.front().call->kind) || group.has_shared_rank())
    return;
  Progress& progress = progress_[&group];
  for (auto first = completed.begin(); first != completed.end();) {
    const auto end = std::find_if(first + 1, completed.end(),
                                  [&](const Recorded& r) { return r.member <= first->member; });
    ++progress.rounds;
    bool in_step = true;
    for (auto other = first + 1; other != end; ++other) {
      const std::pair places(PlaceOf(*first), PlaceOf(*other));
      if (places.first == places.second) continue;
      in_step = false;
      const auto [begin, last] = by_places_.equal_range(places);
      const auto is_known = [&](const auto& entry) {
        const Noted& noted = noted_[entry.second];
        return noted.group == &group && SameSignature(*noted.first.call, *first->call);
      };
      if (noted_.size() == kMostNoted || std::distance(begin, last) == kMostAlike ||
          std::any_of(begin, last, is_known))
        continue;
      by_places_.emplace(places, noted_.size());
      noted_.push_back({&group, progress.rounds, *first, *other});
    }
    if (in_step) progress.last_in_step = progress.rounds;
    first = end;
  }
}

std::vector<Encounter> Encounters::List(
    const std::function<RankCalls(const Recorded&)>& describe) const {
  std::vector<Encounter> encounters;
  for (const Noted& noted : noted_) {
    const auto alike = std::ranges::find_if(noted_, [&](const Noted& other) {
      return other.group == noted.group && other.second.rank == noted.second.rank &&
             SameSignature(*other.first.call, *noted.first.call);
    });
    encounters.push_back(
        {{describe({noted.first.rank, noted.first.call, {}, noted.first.member}),
          describe({noted.second.rank, noted.second.call, {}, noted.second.member})},
         noted.first.call->inputs.empty() ? -1 : static_cast<int>(alike - noted_.begin()),
         noted.round > progress_.at(noted.group).last_in_step});
  }
  return encounters;
}

}  // namespace ranktest::internal
