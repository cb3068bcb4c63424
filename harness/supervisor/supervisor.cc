#include "harness/supervisor/supervisor.h"

#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <utility>

#include "harness/report/rerun.h"
#include "harness/report/trace.h"
#include "harness/supervisor/symbol_table.h"

namespace ranktest::internal {
namespace {

void PrepareFolder(const std::string& flag, std::string& folder,
                   const std::filesystem::path& start_dir) {
  if (folder.empty()) return;
  folder = (start_dir / folder).lexically_normal();
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (!error && access(folder.c_str(), W_OK | X_OK) != 0)
    error.assign(errno, std::generic_category());
  if (error)
    throw UsageError("cannot use " + folder + " for --ranktest_" + flag + ": " + error.message() +
                     ".");
}

}  // namespace

void PrepareFolders(Settings& settings, const std::string& start_dir) {
  PrepareFolder("log_dir", settings.log_dir, start_dir);
  PrepareFolder("trace", settings.trace, start_dir);
}

Supervisor::Supervisor(const Settings& settings, Surroundings surroundings,
                       StoreServer store_server)
    : settings_(settings),
      launcher_(settings.launch, std::move(surroundings)),
      scheduler_(launcher_, settings, std::move(store_server), 1) {}

// A repeat gets files of its own, so that a pass does not overwrite the failure before it.
std::string Supervisor::FileStem(const std::string& case_name) {
  constexpr std::size_t kLongest = 200;
  std::string stem = case_name;
  std::ranges::replace(stem, '/', '-');
  if (stem.size() > kLongest)
    stem = stem.substr(0, kLongest) + "-" + std::to_string(std::hash<std::string>()(stem));
  const int run = ++runs_[case_name];
  return run == 1 ? stem : stem + ".run" + std::to_string(run);
}

CaseReport Supervisor::Run(const CaseSpec& spec) {
  const std::string stem = FileStem(spec.name);
  CaseRecord record = scheduler_.Collect(scheduler_.Submit(spec, stem));
  Verdict verdict = Judge(spec, record.history);
  const SymbolTable symbols = NameStacks(StacksToName(record, verdict));
  if (spec.trace) {
    const std::string path = std::filesystem::path(settings_.trace) / (stem + ".json");
    std::ofstream file(path);
    WriteTrace(record, Places(record, symbols), file);
    if (!file.flush()) {
      const std::string reason = std::generic_category().message(errno);
      record.history.push_back(
          {kAllRanks, SetupFailed{"cannot write the trace " + path + ": " + reason}});
      verdict = Judge(spec, record.history);
    }
  }
  return ReportCase(record, verdict, symbols,
                    RerunCommand(spec.name, settings_, launcher_.surroundings()));
}

}  // namespace ranktest::internal
