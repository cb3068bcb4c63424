// The settings of a run, and the one table of flags and variables that they are read from.
#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "harness/runner/config/schedule.h"
#include "harness/runner/config/slot_identity.h"
#include "harness/runner/config/suppressions.h"
#include "harness/support/base/text.h"

namespace ranktest::internal {

// A mistake in a flag, a variable or an option. It stops the run before any test, with status 2.
class UsageError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

enum class StoreKind : std::uint8_t { kFile, kTcp, kLast = kTcp };
enum class BackendKind : std::uint8_t { kGloo, kNccl, kAuto, kEmulated, kLast = kEmulated };
enum class RulesMode : std::uint8_t { kError, kWarn, kOff, kLast = kOff };
enum class WarningsMode : std::uint8_t { kShow, kError, kOff, kLast = kOff };
enum class LaunchKind : std::uint8_t { kFork, kSpawn };
enum class OutputMode : std::uint8_t { kFailed, kAll, kNone };
enum class DebugMode : std::uint8_t { kStart, kFailure, kWait, kOff, kLast = kOff };
enum class JitterMode : std::uint8_t { kOff, kSeeded, kRandom };

// The defaults are in the table of flags, where the help text shows them.
struct Settings {
  std::vector<int> world_sizes;
  BackendKind backend{};
  std::optional<int> gpus;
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
  WarningsMode warnings{};
  bool leaks{};
  std::shared_ptr<Suppressions> suppressions;  // Null without any. It counts what they match.
  bool require_gpus{};
  bool share_gpus{};
  int jobs{};  // 0 for auto.
  bool reuse{};
  int retries{};
  bool last_failed{};
  std::string state_dir;
  std::string trace;
  JitterMode jitter{};
  std::uint64_t jitter_seed{};
  std::optional<int> explore;  // Nothing leaves it to each test.
  Schedule schedule;
  int at_call{};  // 0 for each.
  DebugMode debug{};
  RankSet debug_ranks;  // Empty for all.
  std::vector<std::string> wrapper;
  RankSet wrapper_ranks;  // Empty for all.
  bool cluster{};
  int cluster_port{};
  std::chrono::milliseconds cluster_timeout{};
  std::string cluster_token;
  std::string shared_dir;
  bool help{};

  // Passed by ranktest_discover_tests, not by people.
  std::string ctest_manifest;
  bool ctest_case{};
  std::string ctest_parameter;  // The digest of the test's parameter when it was listed.
  int ctest_gpus{};             // How many the resource specification has, or -1.

  // From variables that are not ranktest's.
  SlotIdentity slot;
  std::string github_workspace;  // Empty unless this is a job of GitHub Actions.

  // What the user set, by flag or by variable, and that matters to one case on one machine. It is
  // written as flags, for the rerun line.
  std::vector<std::string> given;
};

// Reads `arguments` (without the program's name) and `environment` ("NAME=value"). Arguments that
// are not meant for ranktest are passed over. Throws UsageError.
Settings ReadSettings(const std::vector<std::string>& arguments,
                      const std::vector<std::string>& environment);

// Whether `argument` is meant for ranktest, however it is misspelt.
bool IsRanktestFlag(std::string_view argument);

// Whether the user has set the flag of this name, be it by its variable. It must be one that the
// rerun line has.
bool IsGiven(const Settings& settings, const std::string& name);

// The flags, without a word on what takes them.
std::string HelpText();

}  // namespace ranktest::internal
