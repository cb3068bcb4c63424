// The distributed tests of this program, and the cases that they become.
#pragma once

#include <chrono>
#include <deque>
#include <map>
#include <set>
#include <string>
#include <vector>

#include <ranktest/detail/registration.h>

#include "harness/runner/config/case_spec.h"

namespace ranktest::internal {

// One test at one world size.
struct Case {
  CaseSpec spec;  // Without the name and the parameter, which GoogleTest completes.
  std::vector<std::string> labels;
  bool has_suite_hooks = false;
};

class Catalog {
 public:
  void Define(detail::Definition definition) { definitions_.push_back(std::move(definition)); }

  // Registers each test with GoogleTest once per world size. Throws UsageError for a bad option.
  void RegisterCases(const Settings& settings);

  // For a test that ranktest_distribute() has made of a plain one.
  void Add(const testing::TestInfo& test, Case which);
  // Says that the plain tests are going to be added, at these sizes.
  void ExpectPlainTests(const std::vector<int>& world_sizes);

  // Null for a plain test.
  const Case* Find(const testing::TestInfo& test) const;
  // The whole specification of a distributed test's case.
  CaseSpec SpecOf(const testing::TestInfo& test) const;

  // A --gtest_filter that selects this test, plain or not, and no other.
  std::string FilterOf(const testing::TestInfo& test) const;

  const std::set<std::string>& size_labels() const { return size_labels_; }

 private:
  std::vector<detail::Definition> definitions_;
  std::deque<Case> cases_;
  std::map<std::string, const Case*> by_name_;  // "Suite.Name/ws2".
  std::map<const testing::TestInfo*, const Case*> by_test_;
  bool is_distributed_ = false;
  std::set<std::string> size_labels_;
  mutable std::vector<std::string> all_names_;  // Listed when first needed.
};

std::string FullName(const testing::TestInfo& test);

std::vector<const testing::TestInfo*> TestsOf(const testing::TestSuite& suite);

std::vector<const testing::TestInfo*> AllTests();

// All tests that the filter and the shard select, disabled ones included.
std::vector<const testing::TestInfo*> SelectedTests();

}  // namespace ranktest::internal
