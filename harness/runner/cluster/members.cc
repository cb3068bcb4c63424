#include "harness/runner/cluster/members.h"

#include <algorithm>
#include <map>

namespace ranktest::internal {
namespace {

std::string NameProcess(const SlotInfo& member) {
  return NameSlot(member) + " (process " + std::to_string(member.pid) + ")";
}

std::string ShowBoth(const std::string& what, const SlotInfo& a, const std::string& of_a,
                     const SlotInfo& b, const std::string& of_b) {
  return "the slots' " + what + " differ:\n  " + NameProcess(a) + ": " + of_a + "\n  " +
         NameProcess(b) + ": " + of_b;
}

// With the first test that the other lacks.
std::string DescribeTests(const SlotInfo& member, const SlotInfo& other) {
  const std::set<std::string> others(other.tests.begin(), other.tests.end());
  const auto own =
      std::ranges::find_if(member.tests, [&](const auto& t) { return !others.contains(t); });
  return Count(member.tests.size(), "test") +
         (own == member.tests.end() ? "" : ", among them " + *own);
}

}  // namespace

std::string NameSlot(const SlotInfo& member) {
  return "slot " + std::to_string(member.rank) + " on " + member.machine_name;
}

std::string Conflict(std::span<const SlotInfo> present, const SlotInfo& newcomer) {
  const SlotInfo& first = present.front();
  if (newcomer.size != first.size || newcomer.rank < 0 || newcomer.rank >= first.size) {
    const auto slots = [](const SlotInfo& m) { return "one of " + std::to_string(m.size); };
    return ShowBoth("sizes of the job", first, slots(first), newcomer, slots(newcomer));
  }
  if (const auto twin = std::ranges::find(present, newcomer.rank, &SlotInfo::rank);
      twin != present.end()) {
    return "two slots claim one rank:\n  " + NameProcess(*twin) + "\n  " + NameProcess(newcomer);
  }
  if (newcomer.digest != first.digest) {
    return ShowBoth("binaries", first, first.program + ", " + first.digest, newcomer,
                    newcomer.program + ", " + newcomer.digest);
  }
  if (newcomer.tests != first.tests) {
    return ShowBoth("lists of tests", first, DescribeTests(first, newcomer), newcomer,
                    DescribeTests(newcomer, first)) +
           "\nGive all slots the same flags and variables.";
  }
  return "";
}

std::vector<Placement> PlaceOnCluster(std::span<const SlotInfo> members) {
  std::map<std::string, int> nodes;
  std::map<int, int> sizes;
  std::vector<Placement> placements;
  placements.reserve(members.size());
  for (const SlotInfo& member : members) {
    const int node =
        nodes.try_emplace(member.machine, static_cast<int>(nodes.size())).first->second;
    placements.push_back({.local_rank = sizes[node]++, .node = node});
  }
  for (Placement& placement : placements) {
    placement.local_size = sizes[placement.node];
    placement.nodes = static_cast<int>(nodes.size());
  }
  return placements;
}

std::string ClusterObstacle(const CaseSpec& spec, std::span<const SlotInfo> members,
                            bool has_shared_dir) {
  const auto size = static_cast<std::size_t>(spec.world_size);
  if (!spec.stages.empty())
    return "Stages() needs a SharedDir() that outlasts its ranks, and under --ranktest_cluster "
           "each run has its own.";
  if (size > members.size()) {
    return "The case needs " + Count(size, "rank") + ", and the job has " +
           Count(members.size(), "slot") + ".";
  }
  const std::vector<Placement> placements = PlaceOnCluster(members.first(size));
  const auto nodes = static_cast<std::uint64_t>(placements.front().nodes);
  std::vector<int> real;
  std::vector<int> stated;
  for (int rank = 0; const Placement& placement : placements) {
    real.push_back(placement.node);
    stated.push_back(PlaceOnThisMachine(spec, rank++).node);
  }
  if (spec.states_nodes && real != stated) {
    return "The test says Nodes(" + std::to_string(spec.nodes) + "), and its ranks would be on " +
           Count(nodes, "machine") + ", in this order: " + JoinNumbers(real, ",") + ".";
  }
  if (spec.store == StoreKind::kFile && nodes > 1 && !has_shared_dir) {
    return "The case needs a FileStore on " + Count(nodes, "machine") +
           ". Name a folder that they all see with --ranktest_shared_dir.";
  }
  return "";
}

}  // namespace ranktest::internal
