#include "harness/libraries/mpi/start.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>

#include "harness/emulator/collectives/member.h"
#include "harness/emulator/gpu/own_gpus.h"
#include "harness/libraries/loading/loading.h"
#include "harness/libraries/mpi/collective.h"
#include "harness/libraries/mpi/errors.h"
#include "harness/runner/rank/broken_pipe.h"
#include "harness/runner/rank/context.h"
#include "harness/runner/rank/emulator.h"
#include "harness/runner/rank/exit_reporting.h"
#include "harness/runner/rank/mpi.h"
#include "harness/support/os/machine.h"
#include "harness/support/os/network.h"
#include "harness/support/stacks/threads.h"

namespace ranktest::internal {

Loading HowToLoadMpi(std::string_view file) {
  return IsOneOf(file, {"libmpi", "libmpich"}) ? Loading::kStoodIn : Loading::kAsUsual;
}

// NOLINTNEXTLINE(misc-use-internal-linkage)
extern "C" [[gnu::constructor(101)]] void RanktestLoadMpi() {
  TheMpiHooks().is_emulated = true;
  TheMpiHooks().before_fault = [](bool kills) { TheNetwork().Leave(kills); };
}

namespace mpi {
namespace {

struct Started {
  int site = 0;
  int thread = 0;
  int thread_level = MPI_THREAD_SINGLE;
} started;

void JoinWorld(int thread_level) {
  RankContext& rank = ThisRank();
  const int own = rank.assignment().rank;
  started = {rank.calls().SiteOfCall(), CurrentThreadId(), thread_level};
  TheMpiHooks().is_started = true;
  if (InstalledEmulator() == nullptr) TheNetwork().Post([own] { TheNetwork().BeginCase(own); });
  if (rank.spec().world_size > 1) {
    // So that a rank that never comes is named.
    Call call;
    call.kind = CallKind::kHarnessBarrier;
    call.mpi_name = "MPI_Init";
    call.site = started.site;
    rank.Serve(std::move(call));
    SurviveBackendsBrokenPipes();
    try {
      ConnectNetwork();
    } catch (const std::exception& error) {
      rank.uplink().Send(SetupFailed{std::string("cannot connect MPI's ranks: ") + error.what()});
      throw MpiError(MPI_ERR_OTHER, "has failed", "", false);
    }
    rank.turns().AfterWait();
  }
  std::vector<int> ranks(static_cast<std::size_t>(rank.spec().world_size));
  std::iota(ranks.begin(), ranks.end(), 0);
  const std::string key(kMpiWorldKey);
  HandleTable<Comm>::Get().Add(std::make_shared<Comm>(key, ranks), MPI_COMM_WORLD);
  HandleTable<Comm>::Get().Add(
      std::make_shared<Comm>(key + "/self" + std::to_string(own), std::vector{own}), MPI_COMM_SELF);
  EnterStage(Stage::kRunning);
}

void Start(int thread_level) {
  Require(CurrentStage() == Stage::kBeforeInit, MPI_ERR_OTHER, "was called a second time",
          "A process starts MPI once. Ask MPI_Initialized first.");
  const auto around = TheMpiHooks().around_init;
  around != nullptr ? around([&] { JoinWorld(thread_level); }) : JoinWorld(thread_level);
}

// Each of MPI's limits for a text is larger.
void StoreText(const std::string& text, char* buffer, int* length) {
  constexpr std::size_t kMostLetters = MPI_MAX_PROCESSOR_NAME - 1;
  const std::size_t letters = text.copy(&Out(buffer), kMostLetters);
  buffer[letters] = '\0';
  Out(length) = static_cast<int>(letters);
}

const char* DescribeError(int code) {
  for (const auto& [error_class, text] : {std::pair(MPI_SUCCESS, "no error"),
                                          {MPI_ERR_BUFFER, "invalid buffer"},
                                          {MPI_ERR_COUNT, "invalid count"},
                                          {MPI_ERR_TYPE, "invalid datatype"},
                                          {MPI_ERR_TAG, "invalid tag"},
                                          {MPI_ERR_COMM, "invalid communicator"},
                                          {MPI_ERR_RANK, "invalid rank"},
                                          {MPI_ERR_ROOT, "invalid root"},
                                          {MPI_ERR_GROUP, "invalid group"},
                                          {MPI_ERR_OP, "invalid operator"},
                                          {MPI_ERR_ARG, "invalid argument"},
                                          {MPI_ERR_TRUNCATE, "message truncated"},
                                          {MPI_ERR_REQUEST, "invalid request"}}) {
    if (code == ErrorCode(error_class)) return text;
  }
  return "other error";
}

}  // namespace

void ReportMissingFinalize() {
  if (CurrentStage() != Stage::kRunning) return;
  ReportGpuMisuse({"MPI_Init", started.site,
                   "has started MPI, and the program exits without MPI_Finalize",
                   "mpirun would take that for a failure, and end the other ranks."});
}

// NOLINTBEGIN(readability-identifier-naming, misc-use-internal-linkage)
extern "C" {

int MPI_Init(int* /*argc*/, char*** /*argv*/) {
  return MpiCallAtAnyTime(__func__, [] { Start(MPI_THREAD_SINGLE); });
}

int MPI_Init_thread(int* /*argc*/, char*** /*argv*/, int required, int* provided) {
  return MpiCallAtAnyTime(__func__, [&] {
    Out(provided) = std::clamp(required, MPI_THREAD_SINGLE, MPI_THREAD_MULTIPLE);
    Start(*provided);
  });
}

int MPI_Initialized(int* flag) {
  return MpiCallAtAnyTime(__func__,
                          [&] { Out(flag) = CurrentStage() != Stage::kBeforeInit ? 1 : 0; });
}

int MPI_Finalize() {
  return MpiCall(__func__, [] {
    AbandonAllRequests();
    Run(HandleTable<Comm>::Get().Find(MPI_COMM_WORLD), {CallKind::kBarrier, Exchange::kAllGather},
        std::nullopt);
    EnterStage(Stage::kFinalized);
  });
}

int MPI_Finalized(int* flag) {
  return MpiCallAtAnyTime(__func__,
                          [&] { Out(flag) = CurrentStage() == Stage::kFinalized ? 1 : 0; });
}

int MPI_Abort(Handle /*comm*/, int code) {
  EndRank(code, "called MPI_Abort with code " + std::to_string(code));
}

int MPI_Query_thread(int* provided) {
  return MpiCall(__func__, [&] { Out(provided) = started.thread_level; });
}

int MPI_Is_thread_main(int* flag) {
  return MpiCall(__func__, [&] { Out(flag) = CurrentThreadId() == started.thread ? 1 : 0; });
}

int MPI_Get_version(int* version, int* subversion) {
  return MpiCallAtAnyTime(__func__, [&] {
    Out(version) = MPI_VERSION;
    Out(subversion) = MPI_SUBVERSION;
  });
}

int MPI_Get_library_version(char* text, int* length) {
  return MpiCallAtAnyTime(__func__, [&] { StoreText("ranktest's emulated MPI", text, length); });
}

int MPI_Get_processor_name(char* text, int* length) {
  return MpiCall(__func__, [&] {
    const Assignment& mine = ThisRank().assignment();
    const std::string node = NameOfEmulatedNode(mine.placement, mine.on_cluster);
    StoreText(node.empty() ? HostName() : node, text, length);
  });
}

int MPI_Error_string(int code, char* text, int* length) {
  return MpiCallAtAnyTime(__func__, [&] { StoreText(DescribeError(code), text, length); });
}

int MPI_Error_class(int code, int* error_class) {
  return MpiCallAtAnyTime(__func__, [&] { Out(error_class) = code; });
}

int MPI_Alloc_mem(std::size_t bytes, Handle /*info*/, void** memory) {
  return MpiCall(__func__, [&] {
    Require((Out(memory) = std::malloc(bytes)) != nullptr, MPI_ERR_OTHER, "has found no memory");
  });
}

int MPI_Free_mem(void* memory) {
  return MpiCall(__func__, [&] { std::free(memory); });
}

int MPIX_Query_cuda_support() { return InstalledEmulator() != nullptr ? 1 : 0; }

double MPI_Wtime() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

double MPI_Wtick() {
  return std::chrono::duration<double>(std::chrono::steady_clock::duration(1)).count();
}
}
// NOLINTEND(readability-identifier-naming, misc-use-internal-linkage)

}  // namespace mpi
}  // namespace ranktest::internal
