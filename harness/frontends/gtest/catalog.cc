#include "harness/frontends/gtest/catalog.h"

#include <algorithm>

#include "harness/frontends/gtest/name_filter.h"
#include "harness/runner/config/test_options.h"

namespace ranktest::internal {

void Catalog::RegisterCases(const Settings& settings) {
  for (const detail::Definition& test : definitions_) {
    TestOptions options;
    try {
      options = ReadOptions(settings, test.fixture_options(), test.own_options());
    } catch (const std::exception& error) {
      throw UsageError(std::string(test.file) + ":" + std::to_string(test.line) +
                       ": bad option for " + test.suite + "." + test.name + ": " + error.what());
    }
    options.spec.file = test.file;
    options.spec.line = test.line;
    options.spec.body_function =
        Split(test.suite, '/').front() + "_" + test.name + "_Test::TestBody";
    for (const int size : options.world_sizes) {
      options.spec.world_size = size;
      const std::string sized_name = test.name + ("/" + SizeLabel(options.spec));
      const Case& added =
          cases_.emplace_back(Case{options.spec, options.labels, test.has_suite_hooks});
      by_name_[test.suite + "." + sized_name] = &added;
      size_labels_.insert(SizeLabel(options.spec));
      test.add_case(test, sized_name);
    }
  }
}

void Catalog::Add(const testing::TestInfo& test, Case which) {
  by_test_[&test] = &cases_.emplace_back(std::move(which));
}

void Catalog::ExpectPlainTests(const std::vector<int>& world_sizes) {
  is_distributed_ = true;
  for (CaseSpec spec; const int size : world_sizes) {
    spec.world_size = size;
    size_labels_.insert(SizeLabel(spec));
  }
}

const Case* Catalog::Find(const testing::TestInfo& test) const {
  if (const auto added = by_test_.find(&test); added != by_test_.end()) return added->second;
  std::string suite = test.test_suite_name();
  std::string name = test.name();
  if (test.value_param() != nullptr) {
    suite.erase(0, suite.rfind('/') + 1);
    name = name.substr(0, name.rfind('/'));
  }
  const auto found = by_name_.find(suite + "." + name);
  return found == by_name_.end() ? nullptr : found->second;
}

CaseSpec Catalog::SpecOf(const testing::TestInfo& test) const {
  CaseSpec spec = Find(test)->spec;
  spec.name = FullName(test);
  spec.joins_first = is_distributed_;
  spec.filter = FilterOf(test);
  spec.parameter = test.value_param() != nullptr ? test.value_param() : "";
  spec.gtest_seed = testing::UnitTest::GetInstance()->random_seed();
  return spec;
}

std::string Catalog::FilterOf(const testing::TestInfo& test) const {
  const std::string name = FullName(test);
  if (all_names_.empty() && Contains(FilterFor(name), "?")) {
    for (const testing::TestInfo* other : AllTests()) all_names_.push_back(FullName(*other));
  }
  return ExactFilterFor(name, all_names_);
}

std::string FullName(const testing::TestInfo& test) {
  return std::string(test.test_suite_name()) + "." + test.name();
}

std::vector<const testing::TestInfo*> TestsOf(const testing::TestSuite& suite) {
  std::vector<const testing::TestInfo*> tests;
  tests.reserve(static_cast<std::size_t>(suite.total_test_count()));
  for (int i = 0; i < suite.total_test_count(); ++i) tests.push_back(suite.GetTestInfo(i));
  return tests;
}

std::vector<const testing::TestInfo*> AllTests() {
  const testing::UnitTest& unit = *testing::UnitTest::GetInstance();
  std::vector<const testing::TestInfo*> tests;
  for (int i = 0; i < unit.total_test_suite_count(); ++i)
    std::ranges::copy(TestsOf(*unit.GetTestSuite(i)), std::back_inserter(tests));
  return tests;
}

std::vector<const testing::TestInfo*> SelectedTests() {
  std::vector<const testing::TestInfo*> tests = AllTests();
  std::erase_if(tests, [](const auto* test) { return !test->is_reportable(); });
  return tests;
}

}  // namespace ranktest::internal
