// A rank's side: its life, and what Python tells the supervisor.
#pragma once

#include <pybind11/pybind11.h>

#include "harness/runner/config/settings.h"
#include "harness/support/os/descriptor.h"

namespace ranktest::internal::python {

void BecomeRank(Descriptor channel, LaunchKind launch);
void BindRank(pybind11::module_& module);

}  // namespace ranktest::internal::python
