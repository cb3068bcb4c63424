// Notes which tests fail, plain ones too, and selects those for --ranktest_last_failed.
#pragma once

#include <string>

#include <gtest/gtest.h>

#include "harness/frontends/gtest/failure_list.h"
#include "harness/runner/config/settings.h"

namespace ranktest::internal {

class LastFailed {
 public:
  LastFailed(const Settings& settings, const std::string& start_dir);

  // A filter for those that `widened` selects and that failed last time. If there are none it says
  // so, and returns `filter`.
  std::string Narrow(const std::string& filter, const std::string& widened);

  // Once GoogleTest has applied that filter. Throws UsageError, since running nothing would pass.
  void RefuseIfAllAreGone() const;

  void Note(const testing::TestInfo& test);
  void Save() const;

 private:
  const Settings& settings_;
  std::string path_;
  Names chosen_;
  Names failed_;
  Names passed_;
};

}  // namespace ranktest::internal
