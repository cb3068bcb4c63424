// The cases that an iteration has yet to run, and which of them may start before their turn.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include <gtest/gtest.h>

#include "harness/frontends/gtest/catalog.h"
#include "harness/runner/supervisor/supervisor.h"

namespace ranktest::internal {

// A case starts early only if the supervisor runs none of the user's code before its turn: no plain
// test, SetUpTestSuite() or TearDownTestSuite().
class CaseQueue {
 public:
  CaseQueue(const Catalog& catalog, std::function<bool(const CaseSpec&)> will_run)
      : catalog_(catalog), will_run_(std::move(will_run)) {}

  void BeginIteration();
  // Recent versions of GoogleTest put a suite's tests in order only as it starts.
  void BeginSuite(const testing::TestSuite& suite);

  CasesAhead From(const std::string& name);

 private:
  // Writes the suite's cases from `begin` on. Returns whether the suite has nothing else.
  bool Enter(const testing::TestSuite& suite, std::size_t begin);

  const Catalog& catalog_;
  std::function<bool(const CaseSpec&)> will_run_;
  std::vector<CaseSpec> cases_;
  std::vector<bool> joins_previous_;
  std::map<const testing::TestSuite*, std::size_t> begins_;
  std::size_t next_ = 0;
};

}  // namespace ranktest::internal
