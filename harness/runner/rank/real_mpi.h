// A real MPI learns of its peers from its own launcher. In ranks that ranktest has started, each
// MPI_Init() makes a world of one, in which a test of collectives passes and tests nothing.
#pragma once

#include <string>

#include "harness/runner/config/case_spec.h"

namespace ranktest::internal {

// What to tell the user if that has happened in this rank, and otherwise nothing.
std::string ComplaintAboutMpi(const Assignment& mine);

}  // namespace ranktest::internal
