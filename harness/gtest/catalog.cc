#include "harness/gtest/catalog.h"

#include <algorithm>

#include "harness/gtest/test_options.h"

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
    for (const int size : options.world_sizes) {
      options.spec.world_size = size;
      const std::string sized_name = test.name + ("/ws" + std::to_string(size));
      const detail::Case& added = cases_.emplace_back(detail::Case{options.spec, options.labels});
      by_name_[test.suite + "." + sized_name] = &added;
      world_sizes_.insert(size);
      test.add_case(test, sized_name, added);
    }
  }
}

const detail::Case* Catalog::Find(const testing::TestInfo& test) const {
  std::string suite = test.test_suite_name();
  std::string name = test.name();
  if (test.value_param() != nullptr) {
    suite.erase(0, suite.rfind('/') + 1);
    name = name.substr(0, name.rfind('/'));
  }
  const auto found = by_name_.find(suite + "." + name);
  return found == by_name_.end() ? nullptr : found->second;
}

std::string Catalog::NamedWithoutSize(std::string filter) const {
  std::ranges::replace(filter, '-', ':');
  for (const std::string& pattern : Split(filter, ':')) {
    const auto has_name = [&](const detail::Definition& t) {
      return t.suite + "." + t.name == pattern;
    };
    if (std::ranges::any_of(definitions_, has_name)) return pattern;
  }
  return "";
}

std::string FullName(const testing::TestInfo& test) {
  return std::string(test.test_suite_name()) + "." + test.name();
}

std::vector<const testing::TestInfo*> SelectedTests() {
  const testing::UnitTest& unit = *testing::UnitTest::GetInstance();
  std::vector<const testing::TestInfo*> tests;
  for (int i = 0; i < unit.total_test_suite_count(); ++i) {
    const testing::TestSuite& suite = *unit.GetTestSuite(i);
    for (int j = 0; j < suite.total_test_count(); ++j) {
      if (suite.GetTestInfo(j)->is_reportable()) tests.push_back(suite.GetTestInfo(j));
    }
  }
  return tests;
}

}  // namespace ranktest::internal
