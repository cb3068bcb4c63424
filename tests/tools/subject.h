// Runs a test program from outside, as a user would, and reads its reports. Every run also checks
// that the program leaves no process and no temporary file behind.
#pragma once

#include <sys/types.h>

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include <gmock/gmock.h>

#include "harness/support/os/descriptor.h"
#include "harness/support/os/scratch_dir.h"

namespace outside {

using Words = std::vector<std::string>;

// One entry of the JSON report.
struct Case {
  bool skipped = false;
  Words failures;
  std::string text;  // All failures.
  std::string cause;
  std::string ranks;
  double seconds = 0;
  std::map<std::string, std::string> properties;

  bool passed() const { return !skipped && failures.empty(); }
};

struct Result {
  int status = -1;
  int signal = 0;
  std::int64_t peak_kib = 0;  // The most memory that any one of its processes had.
  std::string output;
  std::map<std::string, Case> cases;

  // Throws, showing the output, unless there is exactly one.
  const Case& only() const;
  const Case& operator[](const std::string& name) const;
};

enum class Streams : std::uint8_t { kPipe, kTerminal };

class Process {
 public:
  // `variables` are "NAME=value". TMPDIR is a fresh folder, unless they set it.
  explicit Process(const Words& command, const Words& variables = {},
                   Streams streams = Streams::kPipe);
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process();

  pid_t pid() const { return pid_; }
  std::filesystem::path tmpdir() const { return scratch_.path() / "tmp"; }
  // Reads until `text` has been printed `count` times. Throws if the output ends first.
  const std::string& AwaitOutput(const std::string& text, int count = 1);
  void AwaitEndOfOutput();
  // On a terminal.
  void Type(const std::string& keys);
  // Where several run at once, all must have exited before any is finished.
  void AwaitExit();
  Result Finish();

 private:
  bool ReadMore();

  ranktest::internal::ScratchDir scratch_;
  ranktest::internal::Descriptor output_;
  pid_t pid_ = 0;
  Result result_;
};

Result Execute(const Words& command, const Words& variables = {});

// For tests that must hold under both launchers.
class EachLauncher : public testing::TestWithParam<std::string> {
 protected:
  static Words Command(const std::string& program, const std::string& filter,
                       const Words& flags = {});
  static Result RunCases(const std::string& program, const std::string& filter,
                         const Words& flags = {}, const Words& variables = {});
  // For a program that loads libtorch, as each spawned rank does: under fork all `count` cases
  // pass, and under spawn every eighth.
  static Result ExpectPassed(const std::string& program, const std::string& filter,
                             std::size_t count, const Words& flags = {});
};
#define ON_EACH_LAUNCHER(fixture)                                       \
  INSTANTIATE_TEST_SUITE_P(, fixture, testing::Values("fork", "spawn"), \
                           [](const auto& launcher) { return launcher.param; })

// That the case failed so, and well before the default deadline.
void ExpectFailure(const Case& failed, const std::string& cause, const std::string& ranks);
// That `text` has all of `parts`, in this order.
void ExpectInOrder(const std::string& text, const Words& parts);
void ExpectAllPassed(const Result& result, std::size_t count);

// For each case "passed", "skipped", or its cause and ranks. Throws if there is none, since two
// runs that never started would compare equal.
using VerdictByCase = std::map<std::string, std::string>;
VerdictByCase VerdictsOf(const Result& result);

// A filter for the core subject's cases that end at once, in every kind of way.
inline constexpr const char* kFailingCases = "Verdict.*:Across.*:Names.*:SuiteFailsOnRank.*";

int Occurrences(const std::string& text, const std::string& part);
std::string Contents(const std::filesystem::path& file);
// "name.cc:41" for the line of tests/subjects/name.cc that ends with "// <mark>".
std::string Marked(const std::string& file_name, const std::string& mark);

}  // namespace outside
