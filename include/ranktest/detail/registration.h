// How the test macros enter GoogleTest's registry. Its public RegisterTest() cannot add to a suite
// that has plain tests, nor to a parameterised one, so this uses what its own macros use.
#pragma once

#include <functional>
#include <string>
#include <type_traits>
#include <vector>

#include <gtest/gtest.h>
#include <ranktest/options.h>

namespace ranktest::detail {

// A test as its macro states it. Its cases are made later, once the flags have been read.
struct Definition {
  std::string suite;
  const char* name;
  const char* file;
  int line;
  bool has_suite_hooks;  // SetUpTestSuite() or TearDownTestSuite().
  Options (*fixture_options)();
  Options (*own_options)();
  std::function<void(const Definition&, const std::string& sized_name)> add_case;
};
void Define(Definition definition);

// Owns `real`. It makes the real test on a rank, and a proxy test in the supervisor.
::testing::internal::TestFactoryBase* WrapFactory(::testing::internal::TestFactoryBase* real);

// GoogleTest has no events for these steps.
void EnterBody();
void EnterTearDown();
void EnterDestructor();

// Looking the name up in this class is ambiguous exactly if Test has a DistOptions of any kind, so
// one that is private or not static is a compile error rather than ignored.
struct OtherDistOptions {
  int DistOptions;  // NOLINT(readability-identifier-naming)
};
template <typename Test>
struct DistOptionsProbe : Test, OtherDistOptions {};
template <typename Test>
concept LacksDistOptions = requires { &DistOptionsProbe<Test>::DistOptions; };

template <typename Test>
class OnRank final : public Test {
 public:
  ~OnRank() override { EnterDestructor(); }

  static Options RanktestFixtureOptions() {
    if constexpr (LacksDistOptions<Test>) {
      return {};
    } else {
      return Test::DistOptions();
    }
  }

 private:
  void TestBody() override {
    struct Body {
      Body() { EnterBody(); }
      ~Body() { EnterTearDown(); }
    } const body;
    Test::TestBody();
  }
};

template <typename Test>
Definition DefinitionOf(std::string suite, const char* name, const char* file, int line,
                        decltype(Definition::add_case) add_case) {
  using Suite = ::testing::internal::SuiteApiResolver<Test>;
  return {std::move(suite),
          name,
          file,
          line,
          Suite::GetSetUpCaseOrSuite(file, line) != nullptr ||
              Suite::GetTearDownCaseOrSuite(file, line) != nullptr,
          &OnRank<Test>::RanktestFixtureOptions,
          &Test::RanktestOptions,
          std::move(add_case)};
}

template <typename Fixture, typename Test>
bool DefinePlain(std::string suite, const char* name, const char* file, int line,
                 std::string type_name = "") {
  namespace gtest = ::testing::internal;
  Define(DefinitionOf<Test>(
      std::move(suite), name, file, line,
      [type_name = std::move(type_name)](const Definition& test, const std::string& sized_name) {
        gtest::MakeAndRegisterTestInfo(
            test.suite.c_str(),  // NOLINT(readability-redundant-string-cstr): GoogleTest 1.12
            sized_name.c_str(), type_name.empty() ? nullptr : type_name.c_str(), nullptr,
            gtest::CodeLocation(test.file, test.line),
            std::is_same_v<Fixture, ::testing::Test> ? gtest::GetTestTypeId()
                                                     : gtest::GetTypeId<Fixture>(),
            gtest::SuiteApiResolver<Fixture>::GetSetUpCaseOrSuite(test.file, test.line),
            gtest::SuiteApiResolver<Fixture>::GetTearDownCaseOrSuite(test.file, test.line),
            WrapFactory(new gtest::TestFactoryImpl<OnRank<Test>>));
      }));
  return true;
}

template <typename Test, typename Parameter>
class MetaFactory : public ::testing::internal::TestMetaFactoryBase<Parameter> {
 public:
  ::testing::internal::TestFactoryBase* CreateTestFactory(Parameter parameter) override {
    return WrapFactory(new ::testing::internal::ParameterizedTestFactory<OnRank<Test>>(parameter));
  }
};

template <typename Fixture, typename Test>
bool DefineParameterized(const char* suite, const char* name, const char* file, int line) {
  // Taken now: GoogleTest is walking its list of suites by the time that the cases are added.
  auto* const patterns = ::testing::UnitTest::GetInstance()
                             ->parameterized_test_registry()
                             .GetTestSuitePatternHolder<Fixture>(suite, {file, line});
  Define(DefinitionOf<Test>(
      suite, name, file, line, [patterns](const Definition& test, const std::string& sized_name) {
        patterns->AddTestPattern(test.suite.c_str(), sized_name.c_str(),
                                 new MetaFactory<Test, typename Test::ParamType>,
                                 {test.file, test.line});
      }));
  return true;
}

template <template <typename> class Fixture, template <typename> class Test, typename Types,
          typename Names>
bool DefineTyped(const char* suite, const char* name, const char* file, int line, int index = 0) {
  if constexpr (!std::is_same_v<Types, ::testing::internal::None>) {
    using Type = typename Types::Head;  // NOLINT(readability-redundant-typename): before clang 16
    DefinePlain<Fixture<Type>, Test<Type>>(
        std::string(suite) + "/" + Names::template GetName<Type>(index), name, file, line,
        ::testing::internal::GetTypeName<Type>());
    DefineTyped<Fixture, Test, typename Types::Tail, Names>(suite, name, file, line, index + 1);
  }
  return true;
}

}  // namespace ranktest::detail

// Each name is declared on its own, so that it hides the user's Timeout or Labels. The body stays a
// function of its own, so that a debugger can stop at its start.
#define RANKTEST_CLASS_BODY_(...)                \
 public:                                         \
  static ::ranktest::Options RanktestOptions() { \
    using namespace ::std::chrono_literals;      \
    using ::ranktest::AtCall;                    \
    using ::ranktest::AtEachCall;                \
    using ::ranktest::Explore;                   \
    using ::ranktest::Stages;                    \
    using ::ranktest::Backends;                  \
    using ::ranktest::DelayRank;                 \
    using ::ranktest::Exclusive;                 \
    using ::ranktest::ExpectFailure;             \
    using ::ranktest::FreezeRank;                \
    using ::ranktest::GroupTimeout;              \
    using ::ranktest::KillRank;                  \
    using ::ranktest::Labels;                    \
    using ::ranktest::Nodes;                     \
    using ::ranktest::NoGroup;                   \
    using ::ranktest::Gpus;                      \
    using ::ranktest::GpuMemory;                 \
    using ::ranktest::Rendezvous;                \
    using ::ranktest::Timeout;                   \
    using ::ranktest::WorldSizes;                \
    return ::ranktest::Options{__VA_ARGS__};     \
  }                                              \
                                                 \
 protected:                                      \
  [[gnu::noinline]] void TestBody() override

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types and templates.
#define RANKTEST_DEFINE_(suite, name, fixture, define, ...)                                    \
  class GTEST_TEST_CLASS_NAME_(suite, name) : public fixture {                                 \
    [[maybe_unused]] static const bool ranktest_defined_;                                      \
    RANKTEST_CLASS_BODY_(__VA_ARGS__);                                                         \
  };                                                                                           \
  const bool GTEST_TEST_CLASS_NAME_(suite, name)::ranktest_defined_ =                          \
      define<fixture, GTEST_TEST_CLASS_NAME_(suite, name)>(#suite, #name, __FILE__, __LINE__); \
  void GTEST_TEST_CLASS_NAME_(suite, name)::TestBody()

#define RANKTEST_DEFINE_TYPED_(fixture, name, ...)                                               \
  template <typename RanktestType>                                                               \
  class GTEST_TEST_CLASS_NAME_(fixture, name) : public fixture<RanktestType> {                   \
    using TestFixture = fixture<RanktestType>;                                                   \
    using TypeParam = RanktestType;                                                              \
    RANKTEST_CLASS_BODY_(__VA_ARGS__);                                                           \
  };                                                                                             \
  [[maybe_unused]] static const bool ranktest_##fixture##_##name##_defined_ =                    \
      ::ranktest::detail::DefineTyped<fixture, GTEST_TEST_CLASS_NAME_(fixture, name),            \
                                      GTEST_TYPE_PARAMS_(fixture),                               \
                                      GTEST_NAME_GENERATOR_(fixture)>(#fixture, #name, __FILE__, \
                                                                      __LINE__);                 \
  template <typename RanktestType>                                                               \
  void GTEST_TEST_CLASS_NAME_(fixture, name)<RanktestType>::TestBody()
// NOLINTEND(bugprone-macro-parentheses)
