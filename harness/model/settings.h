// The settings of a run, and the one table of flags and variables that they are read from.
#pragma once

#include <chrono>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "harness/model/text.h"

namespace ranktest::internal {

// A mistake in a flag, a variable or an option. It stops the run before any test, with status 2.
class UsageError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

enum class StoreKind : std::uint8_t { kFile, kTcp, kLast = kTcp };
enum class BackendKind : std::uint8_t { kGloo, kNccl, kAuto, kLast = kAuto };
enum class RulesMode : std::uint8_t { kError, kWarn, kOff, kLast = kOff };
enum class LaunchKind : std::uint8_t { kFork, kSpawn };
enum class OutputMode : std::uint8_t { kFailed, kAll, kNone };

// The defaults are in the table of flags, where the help text shows them.
struct Settings {
  std::vector<int> world_sizes;
  BackendKind backend{};
  StoreKind store{};
  LaunchKind launch{};
  std::chrono::milliseconds timeout{};
  double timeout_scale{};
  std::uint64_t seed{};
  int threads{};
  OutputMode output{};
  RankSet output_ranks;  // Empty for all.
  std::string log_dir;
  bool check{};
  RulesMode nccl_rules{};
  bool require_gpus{};
  std::string trace;
  bool help{};

  // Passed by ranktest_discover_tests, not by people.
  std::string ctest_manifest;
  bool ctest_case{};
  int ctest_gpus{};  // How many the resource specification has, or -1.

  // What the user set, by flag or by variable, written as flags for the rerun line.
  std::vector<std::string> given;
};

// Reads `arguments` (without the program's name) and `environment` ("NAME=value"). Arguments that
// are not meant for ranktest are passed over. Throws UsageError.
Settings ReadSettings(const std::vector<std::string>& arguments,
                      const std::vector<std::string>& environment);

// Whether `argument` is meant for ranktest, however it is misspelt.
bool IsRanktestFlag(std::string_view argument);

std::string HelpText();

}  // namespace ranktest::internal
