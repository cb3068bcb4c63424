#include "harness/emulator/collectives/neighbours.h"

#include <utility>

#include "harness/emulator/gpu/own_gpus.h"

namespace ranktest::internal {

Neighbours::Ticket Neighbours::Start(const std::vector<int>& ranks, int member,
                                     const Transfer& transfer, bool of_pair,
                                     const gpu::Clock& start) {
  const bool is_collective = IsCollective(transfer.pattern);
  if (!is_collective && transfer.peer == member) return [](gpu::Clock& /*after*/) {};
  Route route(-1, -1, false);
  if (transfer.pattern == Exchange::kSend) route = {member, transfer.peer, of_pair};
  if (transfer.pattern == Exchange::kRecv) route = {transfer.peer, member, of_pair};
  const std::pair key(route, ++started_[{route, member}]);
  rounds_[key].starts[member] = start;

  std::size_t parties = 0;
  std::vector<int> sources;
  bool hears_from_afar = false;
  for (int other = 0; std::cmp_less(other, ranks.size()); ++other) {
    if (!is_collective && other != member && other != transfer.peer) continue;
    const bool is_source = Flows(transfer, other, member);
    if (ranks[static_cast<std::size_t>(other)] == rank_) {
      ++parties;
      if (is_source) sources.push_back(other);
    } else if (is_source) {
      hears_from_afar = true;
    } else if (Flows(transfer, member, other)) {
      TheGpus().JoinClocks(sent_away_, start);
    }
  }
  return [this, key, parties, sources, hears_from_afar](gpu::Clock& after) {
    Round& round = rounds_.at(key);
    for (const int source : sources) {
      if (const auto found = round.starts.find(source); found != round.starts.end())
        TheGpus().JoinClocks(after, found->second);
    }
    if (hears_from_afar) TheGpus().JoinClocks(after, sent_away_);
    if (++round.ended == parties) rounds_.erase(key);
  };
}

}  // namespace ranktest::internal
