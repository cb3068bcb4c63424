#include "harness/frontends/program/preload/program_rank.h"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <mutex>

#include "harness/frontends/program/preload/libtorch.h"
#include "harness/libraries/loading/loading.h"
#include "harness/libraries/mpi/start.h"
#include "harness/runner/launch/program_link.h"
#include "harness/runner/rank/exit_reporting.h"
#include "harness/runner/rank/life.h"
#include "harness/support/os/environment.h"
#include "harness/support/os/loaded_files.h"
#include "harness/support/stacks/unwind.h"

namespace ranktest::internal {
namespace {

struct ProgramRank {
  std::optional<ProgramLink> link = ProgramLink::Find();
  std::recursive_mutex mutex;
  bool is_for_libtorch = WasRestartedForLibtorch();
  std::string path;
  RankLife* life = nullptr;
  std::atomic<pid_t> running{0};  // This process, from its claim until its end has been told.
};

ProgramRank& TheRank() {
  static auto* const rank = new ProgramRank;
  return *rank;
}

// The claim must be this process's.
void Begin(const ProgramLink& link) {
  if (LacksEmulatorForLibtorch())
    link.Refuse(OwnProgram() +
                " has loaded libtorch too late for its kCUDA to be emulated. It must link it.");
  ProgramRank& rank = TheRank();
  rank.path = OwnProgram();
  NameProgramInStacks(rank.path.c_str());
  rank.life = new RankLife(Descriptor(link.channel), LaunchKind::kSpawn);
  rank.life->Join();
  rank.running = getpid();
  rank.life->context().EnterPhase(Phase::kProgram);
}

RankContext& BecomeRank() {
  ProgramRank& rank = TheRank();
  const std::scoped_lock lock(rank.mutex);
  if (rank.life != nullptr) return rank.life->context();
  if (!rank.link) {
    std::fputs("ranktest: this program has the emulator, and none of ranktest-run's variables.\n",
               stderr);
    ExitQuickly(2);
  }
  if (!rank.link->IsOpen()) {
    rank.link->Refuse(
        OwnProgram() +
        " uses CUDA, NCCL or MPI, and has no way to ranktest-run. Either another such program has "
        "started it, or one that closes descriptors, such as mpirun. Give it to ranktest-run "
        "itself.");
  }
  if (!rank.link->Claim()) {
    rank.link->Refuse(OwnProgram() +
                      " is the second program of the rank that uses CUDA, NCCL or MPI. Give each a "
                      "ranktest-run of its own.");
  }
  Begin(*rank.link);
  return rank.life->context();
}

bool IsEmulated(const std::string& library) {
  return IsOneOf(library, {"libcudart", "libcuda", "libnccl", "libcublas", "libcublasLt",
                           "libcudnn", "libmpi", "libmpich"});
}

// True for the one caller that is to tell of the rank's end.
bool TakeEnd() {
  pid_t own = getpid();
  return TheRank().running.compare_exchange_strong(own, 0);
}

}  // namespace

void OnProgramLoaded(char** argv) {
  LocalContextSource() = BecomeRank;
  if (const std::optional<ProgramLink>& link = TheRank().link; link && LacksEmulatorForLibtorch())
    link->Refuse(RestartForLibtorch(argv));
}

void BeforeMain() {
  if (TheRank().is_for_libtorch || std::ranges::any_of(NeededLibraries(), IsEmulated)) BecomeRank();
}

void BeforeExit(int status, const std::string& how, bool with_stack) {
  if (status % 256 != 0 && TakeEnd()) ReportFailedExit(status, how, with_stack);
}

void AtLastMoment(int status) {
  if (status % 256 != 0) return;
  ProgramRank& rank = TheRank();
  if (rank.life == nullptr && rank.link && rank.link->IsOutermost() && rank.link->IsOpen() &&
      rank.link->Claim()) {
    Begin(*rank.link);
  }
  if (!TakeEnd()) return;
  mpi::ReportMissingFinalize();
  rank.life->FinishProgram();
}

std::string OwnEmulatedNode() {
  const RankContext* const rank = RankContext::Find();
  return rank == nullptr
             ? ""
             : NameOfEmulatedNode(rank->assignment().placement, rank->assignment().on_cluster);
}

}  // namespace ranktest::internal
