// Which real GPUs each rank of a case gets.
#pragma once

#include <chrono>
#include <string>
#include <vector>

#include "harness/runner/config/case_spec.h"
#include "harness/support/base/text.h"

namespace ranktest::internal {

// The GPUs that one rank sees, in CUDA's order. A GPU has the same name for all ranks that see it.
using GpuNames = std::vector<std::string>;

// For ranks that all see the same `count` GPUs.
GpuNames NumberedGpus(int count);

struct GpuAllotment {
  std::vector<int> first;  // For each rank, the first of its GPUs, as it numbers them.
  bool shared = false;     // Some GPU has several ranks.
  std::string shortage;    // Empty if every rank has its GPUs.
};

// `seen` has an entry for each rank. All ranks come to the same result.
GpuAllotment AllotGpus(const CaseSpec& spec, std::vector<GpuNames> seen);

// How many GPUs the case can use, and how many it needs.
int MostGpus(const CaseSpec& spec);
int FewestGpus(const CaseSpec& spec);

// Start-up code picks its GPU by the local rank. So where it runs on shared GPUs, each set of ranks
// that fills the GPUs becomes a node.
Placement PlaceOnSharedGpus(const Assignment& assignment, const GpuAllotment& allotment);

// What makes NCCL accept this rank on a GPU that another has too, unless the user has set it.
Variables SharingVariables(const Assignment& assignment);

// The timeout of a group on NCCL that has these members, or zero for none.
std::chrono::milliseconds NcclTimeout(const CaseSpec& spec, const std::vector<int>& members);

}  // namespace ranktest::internal
