// Why a rank that died of SIGSEGV may have held a null pointer.
#pragma once

#include <string>

#include "harness/runner/config/case_spec.h"
#include "harness/runner/protocol/call.h"

namespace ranktest::internal {

// `last` is the rank's last call, and `null_group` the last NewGroup() of which it is no member.
// Either may be null. The result is empty if neither explains anything.
std::string HintAtNull(const CaseSpec& spec, const Call* last, const Call* null_group);

}  // namespace ranktest::internal
