// What a case is, and what each of its ranks is told.
#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <vector>

#include "harness/model/settings.h"

namespace ranktest::internal {

// One test at one world size, with its options and the run's settings already merged.
struct CaseSpec {
  std::string name;       // GoogleTest's full name, with /wsN.
  std::string parameter;  // GetParam() as GoogleTest prints it.
  std::string file;
  int line = 0;
  int world_size = 1;
  int nodes = 1;
  BackendKind backend = BackendKind::kGloo;
  bool allows_gloo = true;
  bool allows_nccl = true;  // If so, Gloo stands in for NCCL.
  bool require_gpus = false;
  int gpu_limit = -1;
  RulesMode nccl_rules = RulesMode::kError;
  std::chrono::milliseconds timeout{};  // Scaled.
  double timeout_scale = 1;
  StoreKind store = StoreKind::kFile;
  bool group = true;
  bool check = true;
  bool trace = false;
  std::uint64_t seed = 0;
  int threads = 1;
  int gtest_seed = 0;
};

inline int RanksPerNode(const CaseSpec& spec) { return spec.world_size / spec.nodes; }

// The process that ranks should find themselves in: the supervisor's, before any test ran.
struct Surroundings {
  std::vector<std::string> arguments;  // With the program's name.
  std::vector<std::string> environment;
  std::string start_dir;    // Where the program was started.
  std::string working_dir;  // Where main() had gone when the tests began.
};

// All that a rank knows. Nothing reaches it by inheritance.
struct Assignment {
  CaseSpec spec;
  Surroundings surroundings;
  int store_port = 0;

  // Filled in on the rank's machine.
  int rank = 0;
  int master_port = 0;
  std::string shared_dir;
  std::string store_file;
};

// Set in every rank's environment, so that a program that a rank starts can tell.
inline constexpr const char* kInRankVariable = "RANKTEST_INTERNAL_IN_RANK";

// The rank's whole environment, as "NAME=value".
std::vector<std::string> RankEnvironment(const Assignment& assignment);

// Whether the user's own variables decide the number of threads, rather than the `threads` flag.
bool UserSetsThreads(const Surroundings& surroundings);

// `duration` times `scale`, within the bounds of a deadline.
std::chrono::milliseconds Scale(std::chrono::milliseconds duration, double scale);

}  // namespace ranktest::internal
