#include "harness/runner/config/gpu_allotment.h"

#include <algorithm>
#include <map>
#include <span>
#include <utility>

namespace ranktest::internal {
namespace {

std::string Shortage(const CaseSpec& spec, const std::vector<GpuNames>& seen, std::size_t rank) {
  const GpuNames& own = seen[rank];
  const auto rivals = std::ranges::count_if(seen, [&](const GpuNames& other) {
    return other == own || std::ranges::find_first_of(other, own) != other.end();
  });
  const auto each = static_cast<std::uint64_t>(spec.gpus_per_rank);
  const std::string found = ", and found " + std::to_string(own.size()) + ".";
  if (spec.share_gpus) return "The case needs " + Count(each, "GPU") + found;
  const bool is_one_machine = std::cmp_equal(rivals, seen.size());
  return "The case needs " + Count(static_cast<std::uint64_t>(rivals) * each, "GPU") +
         (is_one_machine ? "" : " on the machine of rank " + std::to_string(rank)) + ", " +
         (each == 1 ? "one" : std::to_string(each)) + " per rank" + found +
         (own.size() >= each ? " With --ranktest_share_gpus, several ranks can use one." : "");
}

}  // namespace

GpuNames NumberedGpus(int count) {
  GpuNames gpus;
  gpus.reserve(static_cast<std::size_t>(count));
  for (int gpu = 0; gpu < count; ++gpu) gpus.push_back(std::to_string(gpu));
  return gpus;
}

GpuAllotment AllotGpus(const CaseSpec& spec, std::vector<GpuNames> seen) {
  for (GpuNames& gpus : seen) {
    if (spec.gpu_limit >= 0 && std::ssize(gpus) > spec.gpu_limit)
      gpus.resize(static_cast<std::size_t>(spec.gpu_limit));
  }
  const auto each = static_cast<std::size_t>(spec.gpus_per_rank);
  GpuAllotment allotment;
  std::map<std::string, int> users;
  for (std::size_t rank = 0; rank < seen.size(); ++rank) {
    const auto run_at = [&](std::size_t first) {
      return std::span(seen[rank]).subspan(first, each);
    };
    const auto load_at = [&](std::size_t first) {
      int load = 0;
      for (const std::string& gpu : run_at(first)) load += users[gpu];
      return load;
    };
    std::size_t best = 0;
    for (std::size_t first = each; first + each <= seen[rank].size(); first += each) {
      if (load_at(first) < load_at(best)) best = first;
    }
    if (seen[rank].size() < each || (load_at(best) > 0 && !spec.share_gpus))
      return {{}, false, Shortage(spec, seen, rank)};
    allotment.shared = allotment.shared || load_at(best) > 0;
    for (const std::string& gpu : run_at(best)) ++users[gpu];
    allotment.first.push_back(static_cast<int>(best));
  }
  return allotment;
}

int MostGpus(const CaseSpec& spec) { return spec.world_size * spec.gpus_per_rank; }

int FewestGpus(const CaseSpec& spec) {
  return spec.share_gpus ? spec.gpus_per_rank : MostGpus(spec);
}

Placement PlaceOnSharedGpus(const Assignment& assignment, const GpuAllotment& allotment) {
  const CaseSpec& spec = assignment.spec;
  Placement place = assignment.placement;
  if (spec.group || spec.states_nodes || assignment.on_cluster) return place;
  const int per_node = std::ranges::max(allotment.first) / spec.gpus_per_rank + 1;
  place.local_rank = assignment.rank % per_node;
  place.node = assignment.rank / per_node;
  place.nodes = (spec.world_size + per_node - 1) / per_node;
  place.local_size = std::min(per_node, spec.world_size - place.node * per_node);
  return place;
}

// NCCL refuses two ranks that have one GPU and one host id. With different ids, they talk over
// its network transport.
Variables SharingVariables(const Assignment& assignment) {
  return {{"NCCL_HOSTID", "ranktest-rank-" + std::to_string(assignment.rank)},
          {"NCCL_NET", "Socket"},
          {"NCCL_SOCKET_IFNAME", "=" + assignment.placement.interface}};
}

// NCCL does not report the death of a peer on the same machine (NVIDIA/nccl 279), so only a timeout
// tells the survivors.
std::chrono::milliseconds NcclTimeout(const CaseSpec& spec, const std::vector<int>& members) {
  constexpr std::chrono::seconds kLongest{10};
  const bool loses_one = std::ranges::any_of(spec.faults, [&](const InjectedFault& fault) {
    return fault.kind == FaultKind::kKill && std::ranges::count(members, fault.rank) > 0;
  });
  if (spec.group_timeout.count() > 0 || !loses_one) return spec.group_timeout;
  return std::min(Scale(kLongest, spec.timeout_scale), spec.timeout / 3);
}

}  // namespace ranktest::internal
