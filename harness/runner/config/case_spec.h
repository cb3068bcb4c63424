// What a case is, and what each of its ranks is told.
#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <vector>

#include "harness/runner/config/injected_fault.h"
#include "harness/runner/config/settings.h"

namespace ranktest::internal {

// One test at one world size, with its options and the run's settings already merged.
struct CaseSpec {
  std::string name;       // The test's full name, with /wsN.
  std::string filter;     // Selects it alone.
  std::string parameter;  // That of a parameterised test, as it is printed.
  std::string file;
  int line = 0;
  int world_size = 1;
  int nodes = 1;
  bool states_nodes = false;
  // What was asked for. config/platform.h turns these into what the case runs on.
  BackendKind backend = BackendKind::kGloo;
  bool allows_gloo = true;
  bool allows_nccl = true;
  bool require_gpus = false;
  bool share_gpus = false;
  int gpu_limit = -1;
  int gpus_per_rank = 1;
  std::uint64_t gpu_memory = 0;  // Of an emulated GPU, in bytes, or 0 for no limit.
  RulesMode nccl_rules = RulesMode::kError;
  WarningsMode warnings = WarningsMode::kShow;
  bool leaks = false;
  std::chrono::milliseconds timeout{};  // Scaled.
  double timeout_scale = 1;
  StoreKind store = StoreKind::kFile;
  bool group = true;
  bool check = true;
  bool trace = false;
  std::uint64_t seed = 0;
  int threads = 1;
  int gtest_seed = 0;
  bool in_parts = false;  // Its ranks run one part after the other, and each part gets a verdict.
  bool joins_first = false;  // Before its Environments, which may make a group.
  bool exclusive = false;
  bool reuse = false;  // Its ranks may come from a case before it, and go on to one after it.

  std::vector<InjectedFault> faults;
  std::chrono::milliseconds group_timeout{};  // Scaled. Zero unless the test states one.
  std::string expected_failure;               // A regular expression.
  bool jitter = false;
  std::uint64_t jitter_seed = 0;

  int explore = 0;          // How many schedules are to be tried.
  Schedule schedule;        // Of this run.
  int at_call = 0;          // The one call that a sweep is to try.
  std::vector<int> stages;  // Their sizes. The case's own is the largest.
  int stage = 0;
  std::string shared_dir;  // If it outlasts this run.
  DebugMode debug = DebugMode::kOff;
  std::vector<int> debug_ranks;  // Empty for all.
  std::string body_function;     // As a debugger knows it.
  bool is_program = false;       // Its ranks are Surroundings::program.
  bool has_suppressions = false;
};

// Whether ranks that `before` has left can take `next`.
bool CanReuseRanks(const CaseSpec& before, const CaseSpec& next);
// Whether the test means its ranks to see errors of the backend, and to go on after them.
bool TestsRecovery(const CaseSpec& spec);
bool IsDebugged(const CaseSpec& spec, int rank);

// How much of a failure's message its rank sends.
std::size_t MessageLimit(const CaseSpec& spec);

// The case's timeout, and what jitter may add to it.
std::chrono::milliseconds TimeAllowed(const CaseSpec& spec);

inline bool IsScheduled(const CaseSpec& spec) {
  return spec.schedule.kind != Schedule::Kind::kNone;
}

// The fault that says AtEachCall(), or null.
const InjectedFault* SweptFault(const CaseSpec& spec);

// How often its ranks may have to be started.
std::int64_t MostRuns(const CaseSpec& spec);

// As the name of the case has it: "ws4", or with stages "ws4to2".
std::string SizeLabel(const CaseSpec& spec);

// How far the time in which a schedule holds threads may put the deadline off: as if the ranks took
// their whole time one after the other.
inline std::chrono::milliseconds MostTimeHeld(const CaseSpec& spec) {
  return (IsScheduled(spec) || spec.explore > 0 ? spec.world_size : 0) * spec.timeout;
}

// The process that ranks should find themselves in: the supervisor's, before any test ran.
struct Surroundings {
  std::vector<std::string> arguments;  // With the program's name.
  std::vector<std::string> environment;
  std::string start_dir;         // Where the program was started.
  std::string working_dir;       // Where main() had gone when the tests began.
  bool openmp_is_fresh = false;  // It has not read its variables, and will read the rank's.
  std::vector<std::string> wrapper;
  std::vector<int> wrapper_ranks;  // Empty for all.
  // Another program than this one, with its arguments, which each rank then is.
  std::vector<std::string> program{};
  std::vector<std::string> interpreter{};  // The words that start `program`, if it needs any.
  // This process is an interpreter that is ready for forks, whatever threads it has. Its forks run
  // `program` themselves.
  bool is_interpreter = false;
  int input = -1;            // The descriptor that its rank 0 reads, as rank parents inherit it.
  bool like_mpirun = false;  // Ranks get the variables of mpirun and srun too.
  // Unless it is 0, main() starts MPI, and the supervisor knows of so many tests.
  int tests_after_mpi_init = 0;
};

bool IsWrapped(const Surroundings& surroundings, int rank);

// Where a rank is among the machines of its case, be they real or emulated.
struct Placement {
  int local_rank = 0;
  int local_size = 1;
  int node = 0;
  int nodes = 1;
  std::string master_address = "127.0.0.1";
  std::string own_address = "127.0.0.1";
  std::string interface = "lo";      // That has `own_address`.
  std::int64_t clock_offset_us = 0;  // From this machine's clock to the supervisor's.
};

Placement PlaceOnThisMachine(const CaseSpec& spec, int rank);

// What the rank's machine is to be called, or nothing if it keeps its name.
std::string NameOfEmulatedNode(const Placement& place, bool on_cluster);

// All that a rank knows. Nothing reaches it by inheritance.
struct Assignment {
  CaseSpec spec;
  Surroundings surroundings;
  int store_port = 0;

  bool on_cluster = false;
  bool outnumbers_cores = false;  // The ranks on its machine do. The rank parent fills it in.
  // The rank parent fills these in, unless there is a folder. Then it starts only that one rank.
  int rank = 0;
  Placement placement;
  int master_port = 0;
  std::string folder;  // Holds SharedDir() and the FileStore.
};

// Whether the rank is another program than the supervisor.
inline bool IsStartedProgram(const Assignment& assignment) {
  return assignment.spec.is_program && !assignment.surroundings.is_interpreter;
}

inline int RanksOnMachine(const Assignment& assignment) {
  return assignment.on_cluster ? assignment.placement.local_size : assignment.spec.world_size;
}

inline std::string SharedDirOf(const Assignment& assignment) {
  return assignment.spec.shared_dir.empty() ? assignment.folder + "/shared"
                                            : assignment.spec.shared_dir;
}

// Set in every rank's environment, so that a program that a rank starts can tell.
inline constexpr const char* kInRankVariable = "RANKTEST_INTERNAL_IN_RANK";

// The variables that say where a rank is among the nodes.
Variables PlacementVariables(const Placement& place);

// The rank's whole environment, as "NAME=value".
std::vector<std::string> RankEnvironment(const Assignment& assignment);

// Whether the user's own variables decide the number of threads, rather than the `threads` flag.
bool UserSetsThreads(const Surroundings& surroundings);

// `duration` times `scale`, within the bounds of a deadline.
std::chrono::milliseconds Scale(std::chrono::milliseconds duration, double scale);

}  // namespace ranktest::internal
