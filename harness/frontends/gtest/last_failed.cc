#include "harness/frontends/gtest/last_failed.h"

#include <filesystem>
#include <iostream>

#include "harness/frontends/gtest/catalog.h"
#include "harness/frontends/gtest/name_filter.h"
#include "harness/support/os/environment.h"

namespace ranktest::internal {

LastFailed::LastFailed(const Settings& settings, const std::string& start_dir)
    : settings_(settings) {
  std::filesystem::path path = OwnProgram() + ".ranktest-last-failed";
  if (!settings.state_dir.empty())
    path = std::filesystem::path(start_dir) / settings.state_dir / path.filename();
  path_ = path;
}

std::string LastFailed::Narrow(const std::string& filter, const std::string& widened) {
  std::string problem = "none of the selected tests failed last time";
  std::vector<std::string> patterns;
  for (const std::string& name : ReadFailureList(path_, problem).value_or(Names())) {
    if (!FilterSelects(widened, name)) continue;
    chosen_.insert(name);
    patterns.push_back(FilterFor(name));
  }
  if (!patterns.empty()) return Join(patterns, ":");
  std::cout << "ranktest: " << problem << ", so all run.\n";
  return filter;
}

void LastFailed::RefuseIfAllAreGone() const {
  if (chosen_.empty()) return;
  Names gone = chosen_;
  // All of them, since a shard selects only some.
  for (const testing::TestInfo* test : AllTests()) gone.erase(FullName(*test));
  if (gone != chosen_) return;
  UpdateFailureList(path_, {}, gone);
  throw UsageError("none of the tests that failed last time is in this run, such as " +
                   *gone.begin() + ". They are now forgotten.");
}

void LastFailed::Note(const testing::TestInfo& test) {
  // One that was skipped has not shown that it is mended.
  if (!test.result()->Skipped())
    (test.result()->Failed() ? failed_ : passed_).insert(FullName(test));
}

void LastFailed::Save() const {
  std::error_code error;
  if (!failed_.empty())
    std::filesystem::create_directories(std::filesystem::path(path_).parent_path(), error);
  if (!UpdateFailureList(path_, failed_, passed_) &&
      (settings_.last_failed || !settings_.state_dir.empty())) {
    std::cerr << "ranktest: cannot write " << path_
              << ". Name another folder with --ranktest_state_dir.\n";
  }
}

}  // namespace ranktest::internal
