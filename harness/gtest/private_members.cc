#include "harness/gtest/private_members.h"

#include <cstdint>

namespace ranktest::internal {

// An explicit instantiation may name private members.
// NOLINTBEGIN(misc-use-internal-linkage)
std::span<const std::uintptr_t> WordsBeforeRegistry(testing::UnitTest& unit);

template <auto List, auto Order, auto SetUp, auto TearDown>
struct SuiteAccess {
  friend std::vector<testing::TestInfo*>& TestListOf(testing::TestSuite& suite) {
    return suite.*List;
  }
  friend std::vector<int>& TestOrderOf(testing::TestSuite& suite) { return suite.*Order; }
  friend void DropHooksOf(testing::TestSuite& suite) { suite.*SetUp = suite.*TearDown = nullptr; }
};

template <auto Fixture, auto Factory>
struct TestInfoAccess {
  friend testing::internal::TypeId FixtureOf(const testing::TestInfo& test) {
    return test.*Fixture;
  }
  friend testing::internal::TestFactoryBase& FactoryOf(const testing::TestInfo& test) {
    return *(test.*Factory);
  }
};

template <auto SetUp, auto Body, auto TearDown>
struct TestAccess {
  friend void RunSetUp(testing::Test& test) { (test.*SetUp)(); }
  friend void RunBody(testing::Test& test) { (test.*Body)(); }
  friend void RunTearDown(testing::Test& test) { (test.*TearDown)(); }
};

template <auto Impl, auto Suites>
struct UnitAccess {
  friend std::span<const std::uintptr_t> WordsBeforeRegistry(testing::UnitTest& unit) {
    return {reinterpret_cast<const std::uintptr_t*>(unit.*Impl),
            reinterpret_cast<const std::uintptr_t*>(&unit.parameterized_test_registry())};
  }
  friend std::vector<testing::internal::ParameterizedTestSuiteInfoBase*>& ParameterizedSuites() {
    return testing::UnitTest::GetInstance()->parameterized_test_registry().*Suites;
  }
};
// NOLINTEND(misc-use-internal-linkage)

template struct SuiteAccess<&testing::TestSuite::test_info_list_,
                            &testing::TestSuite::test_indices_, &testing::TestSuite::set_up_tc_,
                            &testing::TestSuite::tear_down_tc_>;
template struct TestInfoAccess<&testing::TestInfo::fixture_class_id_, &testing::TestInfo::factory_>;
template struct TestAccess<&testing::Test::SetUp, &testing::Test::TestBody,
                           &testing::Test::TearDown>;
template struct UnitAccess<&testing::UnitTest::impl_,
                           &testing::internal::ParameterizedTestSuiteRegistry::test_suite_infos_>;

// Their vector is in a class whose header GoogleTest does not install, before its registry of
// parameterised suites. It is the one whose end moves when an Environment is added.
std::span<testing::Environment*> FindEnvironments() {
  const std::span<const std::uintptr_t> words =
      WordsBeforeRegistry(*testing::UnitTest::GetInstance());
  const std::vector<std::uintptr_t> before(words.begin(), words.end());
  testing::Environment* const added = testing::AddGlobalTestEnvironment(new testing::Environment);
  for (std::size_t end = 1; end < words.size(); ++end) {
    if (words[end] == before[end]) continue;
    // If the vector had to grow, its begin has moved too, and comes first.
    if (end + 1 < words.size() && words[end + 1] != before[end + 1]) ++end;
    // NOLINTBEGIN(performance-no-int-to-ptr)
    const std::span all(reinterpret_cast<testing::Environment**>(words[end - 1]),
                        reinterpret_cast<testing::Environment**>(words[end]));
    // NOLINTEND(performance-no-int-to-ptr)
    if (words[end - 1] < words[end] && all.back() == added) return all;
    break;
  }
  return {};
}

}  // namespace ranktest::internal
