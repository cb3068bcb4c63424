#include "harness/frontends/gtest/plain_tests.h"

#include <memory>
#include <numeric>
#include <utility>

#include "harness/frontends/gtest/private_members.h"

namespace ranktest::internal {
namespace {

// Runs a test of any class, so that OnRank can tell its steps apart.
class ForwardingTest : public testing::Test {
 public:
  void Forward(testing::Test* real) { real_.reset(real); }

 protected:
  void SetUp() override { RunSetUp(*real_); }
  void TestBody() override { RunBody(*real_); }
  void TearDown() override { RunTearDown(*real_); }

 private:
  std::unique_ptr<testing::Test> real_;
};

class ForwardingFactory : public testing::internal::TestFactoryBase {
 public:
  explicit ForwardingFactory(TestFactoryBase& real) : real_(&real) {}

  testing::Test* CreateTest() override {
    auto test = std::make_unique<detail::OnRank<ForwardingTest>>();
    test->Forward(real_->CreateTest());
    return test.release();
  }

 private:
  TestFactoryBase* real_;
};

// What GoogleTest has been made to forget. It is never destroyed, and LeakSanitizer finds it here.
void KeepForEver(const void* object) {
  static auto* const kept = new std::vector<const void*>;
  kept->push_back(object);
}

// GoogleTest's own complaints about suites that nobody has instantiated stay plain.
bool IsToBeDistributed(const Catalog& catalog, const testing::TestInfo& test) {
  return catalog.Find(test) == nullptr &&
         std::string_view(test.test_suite_name()) != "GoogleTestVerification";
}

std::string BodyFunction(const testing::TestInfo& test, const std::string& name) {
  const std::vector<std::string> suite = Split(test.test_suite_name(), '/');
  // TYPED_TEST_P, as in Prefix/Suite/0, names its classes after the test alone.
  if (suite.size() > 2) return name + "::TestBody";
  return (test.type_param() != nullptr ? suite.front() : suite.back()) + "_" + name +
         "_Test::TestBody";
}

void AddCases(Catalog& catalog, const testing::TestInfo& plain, TestOptions options) {
  const std::string whole = plain.name();
  const std::string name =
      plain.value_param() != nullptr ? whole.substr(0, whole.rfind('/')) : whole;
  CaseSpec& spec = options.spec;

  spec.file = plain.file();
  spec.line = plain.line();
  spec.body_function = BodyFunction(plain, name);
  for (const int size : options.world_sizes) {
    spec.world_size = size;
    const std::string sized_name = name + "/" + SizeLabel(spec) + whole.substr(name.size());
    // The suite exists, and has its hooks.
    const testing::TestInfo* const sized = testing::internal::MakeAndRegisterTestInfo(
        plain.test_suite_name(), sized_name.c_str(), plain.type_param(), plain.value_param(),
        {plain.file(), plain.line()}, FixtureOf(plain), nullptr, nullptr,
        detail::WrapFactory(new ForwardingFactory(FactoryOf(plain))));
    catalog.Add(*sized, {spec, {}, false});
  }
}

std::vector<testing::TestSuite*> AllSuites() {
  const testing::UnitTest& unit = *testing::UnitTest::GetInstance();
  std::vector<testing::TestSuite*> suites(static_cast<std::size_t>(unit.total_test_suite_count()));
  for (int i = 0; testing::TestSuite*& suite : suites)
    suite = const_cast<testing::TestSuite*>(unit.GetTestSuite(i++));
  return suites;
}

}  // namespace

Options OptionsOfPlainTests(const std::vector<int>& world_sizes, int gpus) {
  const Options sizes({.name = "WorldSizes", .numbers = {world_sizes.begin(), world_sizes.end()}});
  return {NoGroup(), world_sizes.empty() ? Options() : sizes, gpus == 0 ? Options() : Gpus(gpus)};
}

void DistributeTests(Catalog& catalog, const TestOptions& options) {
  for (testing::TestSuite* suite : AllSuites()) {
    for (testing::TestInfo* test : std::exchange(TestListOf(*suite), {})) {
      if (IsToBeDistributed(catalog, *test)) {
        KeepForEver(test);
        AddCases(catalog, *test, options);
      } else {
        TestListOf(*suite).push_back(test);
      }
    }
    std::vector<int>& order = TestOrderOf(*suite);
    order.resize(TestListOf(*suite).size());
    std::iota(order.begin(), order.end(), 0);
  }
}

void LeaveStartUpToRanks(const Catalog& catalog) {
  for (const testing::TestInfo* test : AllTests()) {
    if (!IsToBeDistributed(catalog, *test)) continue;
    throw UsageError(
        "main() registers " + FullName(*test) +
        " after InitGoogleTest(), too late for ranktest_distribute(). Register it before.");
  }
  for (testing::TestSuite* suite : AllSuites()) DropHooksOf(*suite);
  const std::span<testing::Environment*> environments = FindEnvironments();
  if (environments.empty())
    throw UsageError("ranktest_distribute() cannot find the Environments of this GoogleTest.");
  for (testing::Environment*& environment : environments)
    KeepForEver(std::exchange(environment, new testing::Environment));
}

}  // namespace ranktest::internal
