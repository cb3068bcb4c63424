#include "harness/runner/config/case_spec.h"

#include <algorithm>
#include <charconv>
#include <map>
#include <tuple>

#include "harness/runner/config/platform.h"
#include "harness/support/base/limits.h"

namespace ranktest::internal {

namespace {

// CTest names each GPU that it allots as "id:<id>,slots:<n>". A number counts among those that the
// user has left visible.
void UseGpusFromCtest(Variables& variables) {
  const auto mask = variables.find("CUDA_VISIBLE_DEVICES");
  const std::vector<std::string> visible =
      mask == variables.end() ? std::vector<std::string>() : Split(mask->second, ',');
  std::vector<std::string> allotted;
  while (true) {
    const auto group =
        variables.find("CTEST_RESOURCE_GROUP_" + std::to_string(allotted.size()) + "_GPUS");
    if (group == variables.end() || !group->second.starts_with("id:")) break;
    std::string& id = allotted.emplace_back(Split(group->second.substr(3), ',').front());
    std::size_t index = 0;
    if (visible.empty() ||
        std::from_chars(id.data(), id.data() + id.size(), index).ec != std::errc())
      continue;
    // CUDA stops reading the list at a device that does not exist.
    id = index < visible.size() ? visible[index] : "-1";
  }
  if (!allotted.empty()) variables["CUDA_VISIBLE_DEVICES"] = Join(allotted, ",");
}

// As Open MPI, MPICH and Slurm name them.
void AddVariablesOfMpirun(const Assignment& assignment, Variables& variables) {
  const auto set = [&](int value, std::initializer_list<const char*> names) {
    for (const char* name : names) variables[name] = std::to_string(value);
  };
  const Placement& place = assignment.placement;
  set(assignment.rank, {"OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID"});
  set(assignment.spec.world_size,
      {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_NTASKS", "SLURM_NPROCS"});
  set(place.local_rank, {"OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_NODE_RANK",
                         "MPI_LOCALRANKID", "SLURM_LOCALID"});
  set(place.local_size, {"OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS", "SLURM_NTASKS_PER_NODE"});
  set(place.node, {"SLURM_NODEID"});
  set(place.nodes, {"SLURM_NNODES", "SLURM_JOB_NUM_NODES"});
}

}  // namespace

bool CanReuseRanks(const CaseSpec& before, const CaseSpec& next) {
  // The rest of what makes a rank is the same throughout a run, or is set again for each case.
  // Autograd counts the GPUs only once.
  const auto make = [](const CaseSpec& s) {
    return std::tie(s.world_size, s.nodes, s.gpus_per_rank, s.allows_gloo, s.allows_nccl, s.store,
                    s.group);
  };
  return next.reuse && make(before) == make(next);
}

bool TestsRecovery(const CaseSpec& spec) {
  return spec.group_timeout.count() > 0 || std::ranges::any_of(spec.faults, IsLethal);
}

bool IsDebugged(const CaseSpec& spec, int rank) {
  return spec.debug != DebugMode::kOff &&
         (spec.debug_ranks.empty() || std::ranges::count(spec.debug_ranks, rank) > 0);
}

std::size_t MessageLimit(const CaseSpec& spec) {
  return spec.expected_failure.empty() ? kMaxMessageBytes : kMaxSearchedBytes;
}

std::chrono::milliseconds TimeAllowed(const CaseSpec& spec) {
  return spec.timeout + (spec.jitter ? spec.world_size : 0) * kJitterPerRank;
}

const InjectedFault* SweptFault(const CaseSpec& spec) {
  const auto swept = std::ranges::find(spec.faults, 0U, &InjectedFault::call);
  return swept == spec.faults.end() ? nullptr : &*swept;
}

std::int64_t MostRuns(const CaseSpec& spec) {
  return (SweptFault(spec) != nullptr && spec.at_call == 0 ? kMaxSweptCalls + 1 : 1) *
         std::max<std::int64_t>(1, std::ssize(spec.stages)) * std::max(1, spec.explore);
}

std::string SizeLabel(const CaseSpec& spec) {
  return "ws" +
         (spec.stages.empty() ? std::to_string(spec.world_size) : JoinNumbers(spec.stages, "to"));
}

bool IsWrapped(const Surroundings& surroundings, int rank) {
  return !surroundings.wrapper.empty() &&
         (surroundings.wrapper_ranks.empty() ||
          std::ranges::count(surroundings.wrapper_ranks, rank) > 0);
}

Placement PlaceOnThisMachine(const CaseSpec& spec, int rank) {
  const int per_node = spec.world_size / spec.nodes;
  return {.local_rank = rank % per_node,
          .local_size = per_node,
          .node = rank / per_node,
          .nodes = spec.nodes};
}

std::string NameOfEmulatedNode(const Placement& place, bool on_cluster) {
  return on_cluster || place.nodes == 1 ? "" : "node" + std::to_string(place.node) + ".localhost";
}

bool UserSetsThreads(const Surroundings& surroundings) {
  return std::ranges::any_of(surroundings.environment, [](const std::string& entry) {
    return (entry.starts_with("OMP_NUM_THREADS=") || entry.starts_with("MKL_NUM_THREADS=")) &&
           !entry.ends_with('=');
  });
}

Variables PlacementVariables(const Placement& place) {
  return {{"LOCAL_RANK", std::to_string(place.local_rank)},
          {"LOCAL_WORLD_SIZE", std::to_string(place.local_size)},
          {"GROUP_RANK", std::to_string(place.node)},
          {"GROUP_WORLD_SIZE", std::to_string(place.nodes)}};
}

std::vector<std::string> RankEnvironment(const Assignment& assignment) {
  Variables variables = ByName(assignment.surroundings.environment);
  // These concern the run as a whole. Sharding would take a rank's only test away from it.
  for (const char* name :
       {"GTEST_TOTAL_SHARDS", "GTEST_SHARD_INDEX", "GTEST_SHARD_STATUS_FILE", "GTEST_OUTPUT",
        "GTEST_STREAM_RESULT_TO", "XML_OUTPUT_FILE", "TEST_PREMATURE_EXIT_FILE"}) {
    variables.erase(name);
  }

  const std::string rank = std::to_string(assignment.rank);
  const std::string size = std::to_string(assignment.spec.world_size);
  const Placement& place = assignment.placement;
  variables["RANK"] = variables["ROLE_RANK"] = rank;
  variables["WORLD_SIZE"] = variables["ROLE_WORLD_SIZE"] = size;
  for (const auto& [name, value] : PlacementVariables(place)) variables[name] = value;
  if (assignment.surroundings.like_mpirun) AddVariablesOfMpirun(assignment, variables);
  UseGpusFromCtest(variables);
  // That value is for real GPUs. What a script sets afterwards is for the emulated ones.
  if (assignment.spec.is_program) variables.erase("CUDA_VISIBLE_DEVICES");
  variables["MASTER_ADDR"] = place.master_address;
  // torchrun's agent serves no store on this MASTER_PORT.
  variables.erase("TORCHELASTIC_USE_AGENT_STORE");
  variables["MASTER_PORT"] = std::to_string(assignment.master_port);
  // For groups that the test builds itself: Gloo's default would look the host name up.
  std::string& interface = variables["GLOO_SOCKET_IFNAME"];
  if (!assignment.on_cluster || interface.empty()) interface = place.interface;
  if (assignment.on_cluster && place.nodes > 1)
    variables.try_emplace("NCCL_SOCKET_IFNAME", "=" + place.interface);
  if (TestsRecovery(assignment.spec) && MayUseGpus(assignment.spec)) {
    // So that NCCL's error or timeout is thrown by wait(), and does not end the process.
    variables.try_emplace("TORCH_NCCL_BLOCKING_WAIT", "1");
    variables["TORCH_NCCL_ASYNC_ERROR_HANDLING"] = "2";
    // Otherwise a later call would connect some more, and hang if that member has died.
    variables.try_emplace("NCCL_RUNTIME_CONNECT", "0");
  }
  variables[kInRankVariable] = "1";
  if (!UserSetsThreads(assignment.surroundings)) {
    // set_num_threads() alone does not cap MKL on threads that start later.
    variables["OMP_NUM_THREADS"] = variables["MKL_NUM_THREADS"] =
        std::to_string(assignment.spec.threads);
  }

  std::vector<std::string> environment;
  environment.reserve(variables.size());
  for (const auto& [name, value] : variables) environment.push_back((name + "=").append(value));
  return environment;
}

std::chrono::milliseconds Scale(std::chrono::milliseconds duration, double scale) {
  using Exact = std::chrono::duration<double, std::milli>;
  return std::chrono::round<std::chrono::milliseconds>(
      std::clamp<Exact>(duration * scale, Exact(1), kMaxTimeout));
}

}  // namespace ranktest::internal
