// What Gloo accepts and NCCL refuses, or hangs on.
#pragma once

#include <span>
#include <string_view>

#include "harness/runner/protocol/call.h"

namespace ranktest::internal {

struct NcclRule {
  std::string_view name;
  std::string_view rule;
  std::string_view way_out;
  std::string_view source;
  // Null for a rule about more than one call's arguments. `rank` is in the group.
  bool (*broken_by)(const Call& call, int rank);
};

std::span<const NcclRule> NcclRules();
const NcclRule& NcclRuleNamed(std::string_view name);

}  // namespace ranktest::internal
