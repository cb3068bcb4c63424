#include "harness/model/case_spec.h"

#include <algorithm>
#include <charconv>
#include <map>

#include "harness/model/limits.h"

namespace ranktest::internal {

namespace {

// CTest names each GPU that it allots as "id:<id>,slots:<n>". A number counts among those that the
// user has left visible.
void UseGpusFromCtest(std::map<std::string, std::string>& variables) {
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

}  // namespace

bool UserSetsThreads(const Surroundings& surroundings) {
  return std::ranges::any_of(surroundings.environment, [](const std::string& entry) {
    return (entry.starts_with("OMP_NUM_THREADS=") || entry.starts_with("MKL_NUM_THREADS=")) &&
           !entry.ends_with('=');
  });
}

std::vector<std::string> RankEnvironment(const Assignment& assignment) {
  std::map<std::string, std::string> variables;
  for (const std::string& entry : assignment.surroundings.environment) {
    const std::size_t equals = entry.find('=');
    if (equals != std::string::npos) variables[entry.substr(0, equals)] = entry.substr(equals + 1);
  }
  // These concern the run as a whole. Sharding would take a rank's only test away from it.
  for (const char* name :
       {"GTEST_TOTAL_SHARDS", "GTEST_SHARD_INDEX", "GTEST_SHARD_STATUS_FILE", "GTEST_OUTPUT",
        "GTEST_STREAM_RESULT_TO", "XML_OUTPUT_FILE", "TEST_PREMATURE_EXIT_FILE"}) {
    variables.erase(name);
  }

  const std::string rank = std::to_string(assignment.rank);
  const std::string size = std::to_string(assignment.spec.world_size);
  const int per_node = RanksPerNode(assignment.spec);
  variables["RANK"] = variables["ROLE_RANK"] = rank;
  variables["WORLD_SIZE"] = variables["ROLE_WORLD_SIZE"] = size;
  variables["LOCAL_RANK"] = std::to_string(assignment.rank % per_node);
  variables["LOCAL_WORLD_SIZE"] = std::to_string(per_node);
  variables["GROUP_RANK"] = std::to_string(assignment.rank / per_node);
  variables["GROUP_WORLD_SIZE"] = std::to_string(assignment.spec.nodes);
  UseGpusFromCtest(variables);
  variables["MASTER_ADDR"] = "127.0.0.1";
  variables["MASTER_PORT"] = std::to_string(assignment.master_port);
  // For groups that the test builds itself: Gloo's default would look the host name up.
  variables["GLOO_SOCKET_IFNAME"] = "lo";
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
