#include "harness/runner/check/deadlock.h"

#include <algorithm>
#include <iterator>
#include <map>

namespace ranktest::internal {
namespace {

// Ranks that wait for the same ranks.
struct Queue {
  RankSet waiters;
  RankSet needs;
  std::set<std::uint64_t> calls;

  std::string Describe() const {
    const std::string place = calls.size() == 1 ? " in call " + std::to_string(*calls.begin()) : "";
    return RanksDo(waiters, "waits", "wait") + place + " for " + NameRanks(needs);
  }
};

std::vector<Queue> Queues(const std::vector<Wait>& waits) {
  std::vector<Queue> queues;
  for (const Wait& wait : waits) {
    auto queue = std::ranges::find(queues, wait.needs, &Queue::needs);
    if (queue == queues.end()) queue = queues.insert(queue, {{}, wait.needs, {}});
    queue->waiters.insert(wait.rank);
    queue->calls.insert(wait.call);
  }
  return queues;
}

// Every rank that is needed waits too, so following the needs must come round.
std::vector<int> FindCycle(const std::vector<Wait>& waits) {
  std::map<int, int> next;
  for (const Wait& wait : waits) next[wait.rank] = *wait.needs.begin();
  std::vector<int> path{waits.front().rank};
  while (next.contains(path.back())) {
    const int rank = next[path.back()];
    const auto seen = std::ranges::find(path, rank);
    if (seen != path.end()) return {seen, path.end()};
    path.push_back(rank);
  }
  return {};
}

// The ranks that are needed by a rank in a cycle, without those that merely queue behind one.
RankSet RanksInCycles(std::vector<Wait> waits) {
  while (true) {
    RankSet needed;
    for (const Wait& wait : waits) needed.insert(wait.needs.begin(), wait.needs.end());
    if (std::erase_if(waits, [&](const Wait& w) { return !needed.contains(w.rank); }) == 0)
      return needed;
  }
}

// Whether the ranks that keep the queue waiting are fewer, and wait for all of it in turn. If one
// waited for a single rank of the queue, that rank might as well be the culprit.
bool Outvotes(const Queue& queue, const std::vector<Wait>& waits) {
  return queue.waiters.size() > queue.needs.size() &&
         std::ranges::all_of(waits, [&](const Wait& wait) {
           return !queue.needs.contains(wait.rank) ||
                  std::ranges::includes(wait.needs, queue.waiters);
         });
}

std::string DescribeCycle(const std::vector<int>& cycle) {
  constexpr std::size_t kMostShown = 8;
  std::string text = "The cycle: ";
  for (std::size_t i = 0; i < cycle.size(); ++i) {
    if (i < kMostShown - 1 || i + 1 == cycle.size()) text += NameRanks({cycle[i]}) + " -> ";
    if (i == kMostShown - 1 && i + 1 < cycle.size()) text += "... -> ";
  }
  return text + NameRanks({cycle.front()}) + ".";
}

Deadlock ExplainCalls(const std::vector<Wait>& waits, const RankSet& finished) {
  Queue abandoned;
  for (const Wait& wait : waits) {
    RankSet gone;
    std::ranges::set_intersection(wait.needs, finished, std::inserter(gone, gone.end()));
    if (gone.empty()) continue;
    abandoned.waiters.insert(wait.rank);
    abandoned.needs.merge(gone);
    abandoned.calls.insert(wait.call);
  }
  if (!abandoned.needs.empty()) {
    const char* const verb = abandoned.needs.size() == 1 ? "has" : "have";
    return {abandoned.needs, abandoned.Describe() + ", which " + verb + " finished."};
  }

  constexpr std::size_t kMostShown = 4;
  const std::vector<Queue> queues = Queues(waits);
  Deadlock deadlock{RanksInCycles(waits), ""};
  std::vector<std::string> clauses;
  for (const Queue& queue : queues) {
    if (clauses.size() < kMostShown) clauses.push_back(queue.Describe());
    if (Outvotes(queue, waits)) deadlock.culprits = queue.needs;
  }
  if (queues.size() > kMostShown) clauses.emplace_back("and so on");
  deadlock.text = Join(clauses, "; ") + ".";
  if (const std::vector<int> cycle = FindCycle(waits); !cycle.empty()) {
    deadlock.text += "\n" + DescribeCycle(cycle);
  }
  return deadlock;
}

Deadlock ExplainKeys(const std::map<int, KeyWait>& keys) {
  constexpr std::size_t kMostShown = 4;
  Deadlock deadlock;
  std::map<std::string, RankSet> by_key;
  for (const auto& [rank, wait] : keys) {
    by_key[wait.key].insert(rank);
    deadlock.culprits.insert(rank);
  }
  std::vector<std::string> clauses;
  for (const auto& [key, ranks] : by_key) {
    if (clauses.size() < kMostShown)
      clauses.push_back(RanksDo(ranks, "waits", "wait") + " for the store's key \"" +
                        CutMiddle(key, 200) + "\"");
  }
  if (by_key.size() > kMostShown) clauses.emplace_back("and so on");
  deadlock.text = Join(clauses, "; ") + ", which no rank can set any more.";
  return deadlock;
}

}  // namespace

Deadlock ExplainDeadlock(const std::vector<Wait>& waits, const std::map<int, KeyWait>& keys,
                         const RankSet& finished) {
  if (keys.empty()) return ExplainCalls(waits, finished);
  Deadlock on_store = ExplainKeys(keys);
  if (waits.empty()) return on_store;
  Deadlock in_calls = ExplainCalls(waits, finished);
  // Ranks that only queue behind those at the store are no culprits.
  if (std::ranges::includes(on_store.culprits, in_calls.culprits)) std::swap(on_store, in_calls);
  in_calls.text += "\nMeanwhile " + on_store.text;
  return in_calls;
}

}  // namespace ranktest::internal
