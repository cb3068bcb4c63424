// Which backend a case runs on, or why it does not run.
#pragma once

#include <string>

#include "harness/config/case_spec.h"

namespace ranktest::internal {

struct BackendChoice {
  BackendKind backend = BackendKind::kGloo;  // Never kAuto.
  std::string obstacle;                      // Empty if the case can run.
  bool fails = false;                        // Whether the obstacle fails the case or skips it.
};

// Whether the choice depends on the GPUs, which only a rank may count.
bool MayUseGpus(const CaseSpec& spec);

// For a machine that has `gpus`, and `ranks` of the case's ranks.
BackendChoice ChooseBackend(const CaseSpec& spec, int gpus, int ranks);

}  // namespace ranktest::internal
