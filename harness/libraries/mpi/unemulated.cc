// Lets every name of Open MPI's and of MPICH's link. These are weak, so an emulated function wins.

#include "harness/emulator/gpu/own_gpus.h"
#include "harness/libraries/mpi/errors.h"
#include "harness/runner/rank/exit_reporting.h"

namespace ranktest::internal::mpi {
namespace {

// Few programs look at MPI's codes, so the rank cannot go on.
[[noreturn]] void Refuse(const char* name) {
  ReportGpuMisuse(
      {name, CallerSite(), "is not emulated",
       "docs/emulation.md lists what is. For the rest, run the program with a real MPI."});
  EndRank(MPI_ERR_OTHER, "got a fatal error in " + std::string(name));
}

}  // namespace

// NOLINTBEGIN
#define X(name) \
  extern "C" [[gnu::weak]] void name() { Refuse(#name); }
#include "harness/libraries/mpi/functions.inc"
#undef X

// A program has copies of these, which may be larger but not smaller.
#define X(name)            \
  extern "C" {             \
  [[gnu::weak]] char name; \
  }
#include "harness/libraries/mpi/objects.inc"
#undef X
// NOLINTEND

}  // namespace ranktest::internal::mpi
