#include "harness/runner/rank/mpi.h"

#include <cstdlib>

// Null in a program without MPI. It may be called at any time, and on any thread.
// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" [[gnu::weak]] int MPI_Initialized(int* flag);

namespace ranktest::internal {

MpiHooks& TheMpiHooks() {
  static MpiHooks hooks;
  return hooks;
}

std::string ComplaintAboutMpi(const Assignment& mine) {
  if (TheMpiHooks().is_emulated) return "";
  int initialised = 0;
  if (MPI_Initialized != nullptr) MPI_Initialized(&initialised);
  if (initialised == 0 || mine.spec.world_size == 1) return "";
  const bool has_launcher =
      std::getenv("PMIX_RANK") != nullptr || std::getenv("PMI_RANK") != nullptr;
  if (mine.on_cluster && has_launcher) return "";
  return "MPI_Init() of a real MPI was called, which knows nothing of ranktest's " +
         std::to_string(mine.spec.world_size) +
         " ranks. Each has an MPI_COMM_WORLD of size 1, so nothing passes between them.\n"
         "Link ranktest::emulated_mpi into the tests, or keep this test under mpirun. If only "
         "plain tests need MPI, start it where ranktest::InRank() is false, in an Environment.";
}

}  // namespace ranktest::internal
