#include "harness/frontends/gtest/ctest_manifest.h"

#include <unistd.h>

#include <cstdlib>
#include <fstream>
#include <iostream>

#include "harness/frontends/gtest/parameters.h"
#include "harness/runner/config/gpu_allotment.h"
#include "harness/runner/config/platform.h"
#include "harness/support/os/instrumentation.h"
#include "harness/support/os/process.h"

namespace ranktest::internal {
namespace {

constexpr int kManifestVersion = 4;
constexpr int kSkipStatus = 113;

// Room for loading the program, stacks and the report, so that the harness always speaks first.
constexpr std::chrono::seconds kCtestMargin{60};

std::string Quote(const std::string& text) {
  std::string quoted = "\"";
  for (const char c : text) {
    if (c == '"' || c == '\\' || c == '$') quoted += '\\';
    quoted += c;
  }
  return quoted + '"';
}

struct {
  pid_t pid = 0;
  int status = EXIT_FAILURE;
  const char* complaint = "the program ended before its tests did.";
} outcome;

void OnExit(int status, void* /*argument*/) {
  if (getpid() != outcome.pid || (status != 0 && status != kSkipStatus)) return;
  const int corrected = status == 0 ? outcome.status : EXIT_FAILURE;
  if (corrected == status) return;
  if (corrected == EXIT_FAILURE && outcome.complaint != nullptr)
    std::cerr << "ranktest: " << outcome.complaint << "\n";
  FlushStreams();
  WriteCoverage();
  _exit(corrected);
}

}  // namespace

void WriteManifest(const Catalog& catalog, const Settings& settings) {
  const std::string& path = settings.ctest_manifest;
  std::ofstream file(path);
  file << "_ranktest_manifest(" << kManifestVersion << " " << kSkipStatus << ")\n";
  for (const testing::TestInfo* test : SelectedTests()) {
    const std::string name = FullName(*test);
    file << "_ranktest_add_test(" << Quote(name) << " " << Quote(catalog.FilterOf(*test)) << " "
         << Quote(ParameterDigest(test->value_param()))
         << (test->should_run() ? " FALSE" : " TRUE");
    if (const Case* which = catalog.Find(*test)) {
      const CaseSpec& spec = which->spec;
      // ctest keeps it in an int.
      constexpr double kLongest = 2e9;
      const std::chrono::duration<double> one_run =
          TimeAllowed(spec) + MostTimeHeld(spec) +
          Scale(kCtestMargin, std::max(1.0, spec.timeout_scale));
      const std::chrono::duration<double> timeout(
          std::min(kLongest,
                   one_run.count() * static_cast<double>((1 + settings.retries) * MostRuns(spec))));
      std::vector<std::string> labels{"distributed", SizeLabel(spec)};
      labels.insert(labels.end(), which->labels.begin(), which->labels.end());
      file << " " << spec.world_size << " "
           << std::chrono::ceil<std::chrono::seconds>(timeout).count() << " "
           << Quote(Join(labels, ";")) << " " << (MayUseGpus(spec) ? FewestGpus(spec) : 0) << " "
           << MostGpus(spec) << (spec.exclusive ? " TRUE)\n" : " FALSE)\n");
    } else {
      file << " 0 0 \"\" 0 0 FALSE)\n";
    }
  }
  if (!file.flush()) throw UsageError("cannot write the list of tests to " + path + ".");
}

void CheckListedParameter(const Settings& settings) {
  if (settings.ctest_parameter.empty()) return;
  for (const testing::TestInfo* test : SelectedTests()) {
    if (const std::string moved = MovedParameter(*test, settings.ctest_parameter); !moved.empty())
      throw UsageError(moved);
  }
}

void GuardExitStatus() {
  outcome.pid = getpid();
  on_exit(OnExit, nullptr);
}

void NoteEndOfRun(const testing::UnitTest& unit) {
  outcome.complaint =
      unit.test_to_run_count() == 0 ? "the program has no test of this name." : nullptr;
  if (unit.Failed() || unit.test_to_run_count() == 0) return;
  // A skip in an Environment leaves the test itself unmarked in some versions.
  const bool skipped = unit.skipped_test_count() > 0 || unit.ad_hoc_test_result().Skipped();
  outcome.status = skipped ? kSkipStatus : EXIT_SUCCESS;
}

}  // namespace ranktest::internal
