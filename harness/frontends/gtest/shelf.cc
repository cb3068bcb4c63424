#include "harness/frontends/gtest/shelf.h"

#include <unordered_map>
#include <vector>

#include <gtest/gtest.h>

#include "harness/frontends/gtest/catalog.h"
#include "harness/frontends/gtest/private_members.h"

namespace ranktest::internal {
namespace {

struct Shelf {
  std::unordered_multimap<std::string, std::pair<testing::TestSuite*, testing::TestInfo*>> selected;
  std::vector<std::vector<testing::TestInfo*>> lists;  // So that LeakSanitizer finds them.
  std::vector<testing::TestSuite*> in_use;
};
Shelf* shelf = nullptr;

}  // namespace

void ShelveTests() {
  shelf = new Shelf;
  const testing::UnitTest& unit = *testing::UnitTest::GetInstance();
  for (int i = 0; i < unit.total_test_suite_count(); ++i) {
    auto& suite = const_cast<testing::TestSuite&>(*unit.GetTestSuite(i));
    TestOrderOf(suite).clear();
    for (testing::TestInfo* test :
         shelf->lists.emplace_back(std::exchange(TestListOf(suite), {}))) {
      if (test->should_run()) shelf->selected.emplace(FullName(*test), std::pair(&suite, test));
    }
  }
}

void UnshelveOnly(const std::string& name) {
  if (shelf == nullptr) return;
  for (testing::TestSuite* suite : std::exchange(shelf->in_use, {})) {
    TestListOf(*suite).clear();
    TestOrderOf(*suite).clear();
  }
  for (auto [entry, end] = shelf->selected.equal_range(name); entry != end; ++entry) {
    const auto& [suite, test] = entry->second;
    TestOrderOf(*suite).push_back(static_cast<int>(TestListOf(*suite).size()));
    TestListOf(*suite).push_back(test);
    shelf->in_use.push_back(suite);
  }
}

}  // namespace ranktest::internal
