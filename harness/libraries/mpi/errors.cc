#include "harness/libraries/mpi/errors.h"

#include <atomic>
#include <cstdio>

#include "harness/emulator/gpu/own_gpus.h"
#include "harness/libraries/mpi/abi.h"
#include "harness/runner/rank/exit_reporting.h"

namespace ranktest::internal::mpi {
namespace {

std::atomic<Stage> current_stage{Stage::kBeforeInit};
std::atomic<bool> world_returns_errors{false};
thread_local const char* current_function = "";
thread_local bool returns_errors = false;

}  // namespace

Stage CurrentStage() { return current_stage; }
void EnterStage(Stage stage) { current_stage = stage; }

const char* CurrentFunction() { return current_function; }
void ReturnErrors(bool returns) { returns_errors = returns; }
void ReturnErrorsOfTheWorld(bool returns) { world_returns_errors = returns; }

int MpiCall(const char* name, const std::function<void()>& body) {
  return MpiCallAtAnyTime(name, [&] {
    Require(current_stage != Stage::kBeforeInit, MPI_ERR_OTHER, "was called before MPI_Init",
            "Each rank must call MPI_Init or MPI_Init_thread first.");
    Require(current_stage != Stage::kFinalized, MPI_ERR_OTHER, "was called after MPI_Finalize",
            "A destructor that calls MPI must run before that.");
    body();
  });
}

int MpiCallAtAnyTime(const char* name, const std::function<void()>& body) try {
  current_function = name;
  returns_errors = world_returns_errors && current_stage == Stage::kRunning;
  body();
  return MPI_SUCCESS;
} catch (const MpiError& error) {
  const int code = ErrorCode(error.error_class);
  if (returns_errors || !error.is_own)
    std::fprintf(stderr, "ranktest: %s %s.\n", name, error.what());
  if (returns_errors) return code;
  if (error.is_own) ReportGpuMisuse({name, CallerSite(), error.what(), error.advice});
  EndRank(code, "got a fatal error in " + std::string(name));
}

}  // namespace ranktest::internal::mpi
