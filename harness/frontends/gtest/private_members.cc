#include "harness/frontends/gtest/private_members.h"

#include <cstdint>

namespace ranktest::internal {

// An explicit instantiation may name private members. The friends that it defines are inline, so
// other files cannot call them.
// NOLINTBEGIN(misc-use-internal-linkage)
namespace revealed {

template <typename Name, auto Member>
struct Reveal {
  friend auto MemberOf(Name /*name*/) { return Member; }
};

#define RANKTEST_REVEAL(Name, member) \
  struct Name {                       \
    friend auto MemberOf(Name);       \
  };                                  \
  template struct Reveal<Name, &testing::member>

RANKTEST_REVEAL(TestList, TestSuite::test_info_list_);
RANKTEST_REVEAL(TestOrder, TestSuite::test_indices_);
RANKTEST_REVEAL(SetUpSuite, TestSuite::set_up_tc_);
RANKTEST_REVEAL(TearDownSuite, TestSuite::tear_down_tc_);
RANKTEST_REVEAL(Parts, TestResult::test_part_results_);
RANKTEST_REVEAL(Fixture, TestInfo::fixture_class_id_);
RANKTEST_REVEAL(Factory, TestInfo::factory_);
RANKTEST_REVEAL(SetUp, Test::SetUp);
RANKTEST_REVEAL(Body, Test::TestBody);
RANKTEST_REVEAL(TearDown, Test::TearDown);
RANKTEST_REVEAL(Impl, UnitTest::impl_);
RANKTEST_REVEAL(Suites, internal::ParameterizedTestSuiteRegistry::test_suite_infos_);
#undef RANKTEST_REVEAL

}  // namespace revealed
// NOLINTEND(misc-use-internal-linkage)

std::vector<testing::TestInfo*>& TestListOf(testing::TestSuite& suite) {
  return suite.*MemberOf(revealed::TestList());
}

std::vector<int>& TestOrderOf(testing::TestSuite& suite) {
  return suite.*MemberOf(revealed::TestOrder());
}

void DropHooksOf(testing::TestSuite& suite) {
  suite.*MemberOf(revealed::SetUpSuite()) = nullptr;
  suite.*MemberOf(revealed::TearDownSuite()) = nullptr;
}

void AfterSetUpOf(testing::TestSuite& suite, std::function<void()> after) {
  auto& hook = suite.*MemberOf(revealed::SetUpSuite());
  if (hook == nullptr) return;
  static auto& next = *new std::function<void()>;
  next = [&hook, own = hook, after = std::move(after)] {
    hook = own;
    own();
    after();
  };
  hook = [] { next(); };
}

void ClearParts(testing::TestResult& result) { (result.*MemberOf(revealed::Parts())).clear(); }

testing::internal::TypeId FixtureOf(const testing::TestInfo& test) {
  return test.*MemberOf(revealed::Fixture());
}

testing::internal::TestFactoryBase& FactoryOf(const testing::TestInfo& test) {
  return *(test.*MemberOf(revealed::Factory()));
}

void RunSetUp(testing::Test& test) { (test.*MemberOf(revealed::SetUp()))(); }
void RunBody(testing::Test& test) { (test.*MemberOf(revealed::Body()))(); }
void RunTearDown(testing::Test& test) { (test.*MemberOf(revealed::TearDown()))(); }

std::vector<testing::internal::ParameterizedTestSuiteInfoBase*>& ParameterizedSuites() {
  return testing::UnitTest::GetInstance()->parameterized_test_registry().*
         MemberOf(revealed::Suites());
}

// Their vector is in a class whose header GoogleTest does not install, before its registry of
// parameterised suites. It is the one whose end moves when an Environment is added.
std::span<testing::Environment*> FindEnvironments() {
  testing::UnitTest& unit = *testing::UnitTest::GetInstance();
  const std::span words(
      reinterpret_cast<const std::uintptr_t*>(unit.*MemberOf(revealed::Impl())),
      reinterpret_cast<const std::uintptr_t*>(&unit.parameterized_test_registry()));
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
