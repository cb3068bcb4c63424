// Where ranktest enters a program that makes no call to it. There are four moments:
//
//  1. Before static initialisation, when a spawned process learns its role.
//  2. Inside InitGoogleTest(), after the flags are parsed and before tests are filtered.
//  3. At the call of RUN_ALL_TESTS(), before tests are filtered.
//  4. Just after that, when main() has done its set-up and no test has run.

#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <iostream>
#include <memory>
#include <optional>
#include <span>
#include <utility>

#include <ranktest/detail/distribute.h>

#include "harness/frontends/ctest/warm_process.h"
#include "harness/frontends/gtest/catalog.h"
#include "harness/frontends/gtest/ctest_manifest.h"
#include "harness/frontends/gtest/flags.h"
#include "harness/frontends/gtest/last_failed.h"
#include "harness/frontends/gtest/name_filter.h"
#include "harness/frontends/gtest/outside_ranks.h"
#include "harness/frontends/gtest/plain_tests.h"
#include "harness/frontends/gtest/private_members.h"
#include "harness/frontends/gtest/proxy_test.h"
#include "harness/frontends/gtest/rank_run.h"
#include "harness/frontends/gtest/session.h"
#include "harness/runner/config/test_options.h"
#include "harness/runner/launch/launcher.h"
#include "harness/runner/launch/role.h"
#include "harness/runner/rank/context.h"
#include "harness/runner/rank/emulator.h"
#include "harness/runner/rank/mpi.h"
#include "harness/runner/rank/runtime.h"
#include "harness/runner/supervisor/local_case.h"
#include "harness/support/os/environment.h"
#include "harness/support/os/openmp.h"
#include "harness/support/os/process.h"
#include "harness/support/stacks/threads.h"
#include "harness/support/stacks/unwind.h"

namespace ranktest::internal {

[[gnu::weak]] int TheMain() __asm__("main");  // NOLINT(misc-use-internal-linkage)

namespace {

std::string CurrentDir() {
  std::error_code error;
  return std::filesystem::current_path(error);
}

class Program {
 public:
  // Never destroyed: GoogleTest's factories point into it.
  static Program& Get() {
    static auto* const program = new Program;
    return *program;
  }

  Catalog& catalog() { return catalog_; }
  OutsideRanks& outside_ranks() { return outside_ranks_; }

  // `last_suite` calls OnAllRegistered().
  void Distribute(Options options, const void* last_suite) {
    plain_options_ = std::move(options);
    last_suite_ = last_suite;
  }

  [[noreturn]] void Refuse(const UsageError& error) {
    std::cerr << "ranktest: " + std::string(error.what()) +
                     (session_ ? "\n" : "\n--ranktest_help lists the flags.\n");
    session_.reset();
    EndProgram(2);
  }

  void OnLoad(std::span<char*> argv) {
    const Role role = TakeRole();
    if (role == Role::kWarmProcess) ServeCtest(TakeStandardInput(), argv);
    surroundings_.arguments.assign(argv.begin(), argv.end());
    surroundings_.start_dir = CurrentDir();
    environment_at_load_ = CurrentEnvironment();
    OfferLocalCase([] { return Get().DescribeLocalCase(); });
    if (role == Role::kForkServer) RunForkServer(TakeStandardInput(), LaunchKind::kSpawn);
    if (role == Role::kRank || role == Role::kRankFromMain) {
      SetRankApart();
      is_spawned_rank_ = true;
      spawned_channel_ = TakeStandardInput();
    }
    if (role == Role::kRankFromMain) {
      LocalContextSource() = []() -> RankContext& {
        Get().JoinFromMain();
        return *RankContext::Find();
      };
    }
    TheMpiHooks().around_init = [](const std::function<void()>& init) {
      Get().AroundMpiInit(init);
    };
  }

  void AroundMpiInit(const std::function<void()>& init) {
    if (is_spawned_rank_ || RankContext::Find() != nullptr) JoinFromMain();
    init();
    if (RankContext::Find() != nullptr || has_started_) return;
    main_starts_mpi_ = true;
    // The rest of main() is for the ranks. It may count on their number, or talk to them.
    if (!plain_options_ || !IsWithin(reinterpret_cast<const void*>(&TheMain))) return;
    std::vector<char*> argv;
    argv.reserve(surroundings_.arguments.size() + 1);
    for (std::string& argument : surroundings_.arguments) argv.push_back(argument.data());
    int argc = static_cast<int>(argv.size());
    argv.push_back(nullptr);
    testing::InitGoogleTest(&argc, argv.data());
    std::exit(RUN_ALL_TESTS());
  }

  void OnInit() {
    RefuseThreadsafeDeathTest();
    settings_ = CurrentSettings();
    is_initialised_ = true;
    LocalCase::SuppressWith(settings_.suppressions);
    if (settings_.help) {
      std::cout << "This program has distributed tests, which ranktest runs on several ranks.\n"
                << HelpText() << "--help lists GoogleTest's own flags.\n";
      EndProgram(EXIT_SUCCESS);
    }
    catalog_.RegisterCases(settings_);
    if (plain_options_) {
      catalog_.ExpectPlainTests(ReadOptions(settings_, {}, *plain_options_).world_sizes);
      // GoogleTest is walking this list, and has come only as far as the hook.
      std::ranges::stable_partition(ParameterizedSuites(),
                                    [this](const void* suite) { return suite != last_suite_; });
    }
    if (!GTEST_FLAG_GET(internal_run_death_test).empty()) return;
    if (is_spawned_rank_ || !settings_.ctest_manifest.empty()) {
      GTEST_FLAG_SET(output, "");
      GTEST_FLAG_SET(stream_result_to, "");
    }
    if (is_spawned_rank_) return;
    unsetenv(kInRankVariable);
    if (settings_.ctest_case) {
      // Discovery has chosen this shard's tests already.
      DisableSharding();
      if (!GTEST_FLAG_GET(list_tests)) GuardExitStatus();
    }
    ChooseTests();
  }

  // GoogleTest is about to apply the filter, which main() may have set since InitGoogleTest().
  void OnRun() {
    if (last_failed_ && RankContext::Find() == nullptr &&
        GTEST_FLAG_GET(filter) != Widened(given_filter_))
      ChooseTests();
  }

  void OnAllRegistered() {
    if (plain_options_) DistributeTests(catalog_, ReadOptions(settings_, {}, *plain_options_));
  }

  void OnStart() {
    if (is_spawned_rank_) {
      BeginSpawnedRank();
      RunRank();
    }
    has_started_ = true;
    surroundings_.like_mpirun = TheMpiHooks().is_emulated;
    if (main_starts_mpi_) {
      settings_.launch = LaunchKind::kSpawn;
      surroundings_.tests_after_mpi_init = testing::UnitTest::GetInstance()->total_test_count();
    }
    RestoreFilter();
    if (last_failed_) last_failed_->RefuseIfAllAreGone();
    if (!settings_.ctest_manifest.empty()) {
      WriteManifest(catalog_, settings_);
      EndProgram(EXIT_SUCCESS);
    }
    CheckListedParameter(settings_);
    surroundings_.environment = CurrentEnvironment();
    surroundings_.working_dir = CurrentDir();
    surroundings_.openmp_is_fresh = OpenMpIsFresh();
    if (Session::IsNeeded(settings_, catalog_)) StartSession();
    if (plain_options_) LeaveStartUpToRanks(catalog_);
  }

  // Null unless this process supervises cases.
  Session* session() { return session_ ? &*session_ : nullptr; }

  void OnTestEnd(const testing::TestInfo& test) {
    outside_ranks_.OnTestEnd(test);
    if (last_failed_) last_failed_->Note(test);
  }

  // GoogleTest looks at the filter once more, to warn if it matches nothing.
  void OnLastIteration() { GTEST_FLAG_SET(filter, Widened(GTEST_FLAG_GET(filter))); }

  void OnEnd(const testing::UnitTest& unit) {
    if (last_failed_) last_failed_->Save();
    if (session_) session_->End();
    session_.reset();
    if (settings_.suppressions) std::cout << DescribeUnused(*settings_.suppressions);
    NoteEndOfRun(unit);
  }

  testing::Test* CreateTest(testing::internal::TestFactoryBase& real) {
    if (RankContext::Find() != nullptr) return CreateTestOnRank(real);
    if (!session_)
      throw std::logic_error("ranktest's event listener has been removed or silenced.");
    return CreateProxyTest(std::bind_front(&Session::RunCase, &*session_));
  }

 private:
  Settings CurrentSettings() const {
    // main() may have given GoogleTest more arguments than the program got, or fewer.
    std::vector<std::string> arguments = surroundings_.arguments;
    for (const std::string& argument : testing::internal::GetArgvs()) arguments.push_back(argument);
    Settings settings = ReadSettings(arguments, CurrentEnvironment());
    const Runtime* const runtime = InstalledRuntime();
    if (!settings.help) {
      SettleBackend(settings, runtime != nullptr && runtime->HasNccl(),
                    InstalledEmulator() != nullptr);
    }
    return settings;
  }

  // This may come before InitGoogleTest(), and during static initialisation.
  Assignment DescribeLocalCase() try {
    Assignment local;
    local.spec = SpecOfLocalCase(is_initialised_ ? settings_ : CurrentSettings(), plain_options_);
    local.surroundings.environment = environment_at_load_;
    return local;
  } catch (const UsageError& error) {
    Refuse(error);
  }

  void BeginSpawnedRank() {
    if (!spawned_channel_) return;
    if (LocalCase* const local = LocalCase::Find()) local->Abandon();
    BeginRank(std::move(spawned_channel_), LaunchKind::kSpawn);
  }

  void JoinFromMain() {
    BeginSpawnedRank();
    JoinEarly();
  }

  void StartSession() {
    if (Descriptor channel =
            session_.emplace(settings_, catalog_, surroundings_).StartForkServer()) {
      SetRankApart();
      BeginRank(std::move(channel), LaunchKind::kFork);
      RunRank();
    }
    if (const std::optional<int> status = session_->JoinCluster()) {
      session_.reset();
      EndProgram(*status);
    }
  }

  void ChooseTests() {
    given_filter_ = GTEST_FLAG_GET(filter);
    last_failed_.emplace(settings_, surroundings_.start_dir);
    if (settings_.last_failed && !settings_.ctest_case)
      given_filter_ = last_failed_->Narrow(given_filter_, Widened(given_filter_));
    GTEST_FLAG_SET(filter, Widened(given_filter_));
  }

  std::string Widened(const std::string& filter) const {
    return WidenFilter(filter, catalog_.size_labels());
  }

  // The tests have been chosen. What GoogleTest prints as the filter should be the user's.
  void RestoreFilter() {
    const std::string filter = GTEST_FLAG_GET(filter);
    if (filter == Widened(given_filter_)) {
      GTEST_FLAG_SET(filter, given_filter_);
      return;
    }
    // RUN_ALL_TESTS() was called from a library that does not link ranktest, so OnRun() was not.
    for (const testing::TestInfo* test : AllTests()) {
      const std::string name = FullName(*test);
      if (FilterSelects(filter, name) == FilterSelects(Widened(filter), name)) continue;
      throw UsageError("the filter was set after InitGoogleTest(), too late for it to cover " +
                       name + ". Set it before, or link ranktest into what calls RUN_ALL_TESTS().");
    }
  }

  Catalog catalog_;
  std::optional<Options> plain_options_;  // Under ranktest_distribute().
  const void* last_suite_ = nullptr;
  Settings settings_;
  bool is_initialised_ = false;
  std::vector<std::string> environment_at_load_;
  OutsideRanks outside_ranks_{catalog_, settings_};
  Surroundings surroundings_;
  std::string given_filter_;
  bool is_spawned_rank_ = false;
  Descriptor spawned_channel_;  // Until the rank begins.
  bool has_started_ = false;
  bool main_starts_mpi_ = false;
  std::optional<LastFailed> last_failed_;
  std::optional<Session> session_;
};

class ProgramListener : public testing::EmptyTestEventListener {
  void OnTestProgramStart(const testing::UnitTest& /*unit*/) override {
    try {
      Program::Get().OnStart();
    } catch (const UsageError& error) {
      Program::Get().Refuse(error);
    }
  }
  void OnTestIterationStart(const testing::UnitTest& /*unit*/, int /*iteration*/) override {
    if (Session* const session = Program::Get().session()) session->case_queue().BeginIteration();
  }
  void OnEnvironmentsSetUpEnd(const testing::UnitTest& /*unit*/) override {
    Program::Get().outside_ranks().OnEnvironmentsSetUpEnd();
  }

  void OnTestSuiteStart(const testing::TestSuite& suite) override {
    Program::Get().outside_ranks().OnTestSuiteStart(suite);
    if (Session* const session = Program::Get().session()) session->case_queue().BeginSuite(suite);
  }
  void OnTestStart(const testing::TestInfo& test) override {
    Program::Get().outside_ranks().OnTestStart(test);
    if (Session* const session = Program::Get().session()) session->BeginTest(test);
  }
  void OnTestEnd(const testing::TestInfo& test) override { Program::Get().OnTestEnd(test); }
  void OnTestSuiteEnd(const testing::TestSuite& /*suite*/) override {
    Program::Get().outside_ranks().OnTestSuiteEnd();
  }

  void OnEnvironmentsTearDownStart(const testing::UnitTest& /*unit*/) override {
    if (Session* const session = Program::Get().session()) session->EndRanks();
  }
  void OnEnvironmentsTearDownEnd(const testing::UnitTest& /*unit*/) override {
    Program::Get().outside_ranks().OnTestSuiteEnd();
  }

  void OnTestIterationEnd(const testing::UnitTest& unit, int iteration) override {
    if (Session* const session = Program::Get().session()) session->EndIteration(unit);
    if (iteration + 1 == GTEST_FLAG_GET(repeat)) Program::Get().OnLastIteration();
  }
  void OnTestProgramEnd(const testing::UnitTest& unit) override { Program::Get().OnEnd(unit); }
};

// A parameterised suite with no parameters, whose generator GoogleTest calls at the right moment.
template <void (Program::*Step)()>
class InitHook : public testing::TestWithParam<int> {
 public:
  static const testing::internal::ParameterizedTestSuiteInfoBase* Install(const char* name) {
    namespace gtest = testing::internal;
    auto* const suite = testing::UnitTest::GetInstance()
                            ->parameterized_test_registry()
                            .GetTestSuitePatternHolder<InitHook>(name, {__FILE__, __LINE__});
    suite->AddTestPattern(name, "Unused", new gtest::TestMetaFactory<InitHook>,
                          {__FILE__, __LINE__});
    suite->AddTestSuiteInstantiation("", Generate, gtest::DefaultParamName<int>, __FILE__,
                                     __LINE__);
    const gtest::MarkAsIgnored may_be_empty(name);
    return suite;
  }

 private:
  static testing::internal::ParamGenerator<int> Generate() {
    try {
      (Program::Get().*Step)();
    } catch (const UsageError& error) {
      Program::Get().Refuse(error);
    }
    return testing::ValuesIn(std::vector<int>());
  }

  void TestBody() override {}
};

class Factory : public testing::internal::TestFactoryBase {
 public:
  explicit Factory(TestFactoryBase* real) : real_(real) {}
  testing::Test* CreateTest() override { return Program::Get().CreateTest(*real_); }

 private:
  std::unique_ptr<TestFactoryBase> real_;
};

}  // namespace

// GoogleTest has no event before it filters. So the CMake target has the linker send calls of
// UnitTest::Run() here.
// NOLINTBEGIN(misc-use-internal-linkage)
[[gnu::weak]] int RunUnitTest(testing::UnitTest* unit) __asm__("__real__ZN7testing8UnitTest3RunEv");
int WrapRunUnitTest(testing::UnitTest* unit) __asm__("__wrap__ZN7testing8UnitTest3RunEv");
int WrapRunUnitTest(testing::UnitTest* unit) {
  Program::Get().OnRun();
  return RunUnitTest(unit);
}
// NOLINTEND(misc-use-internal-linkage)

// The CMake target names this symbol to the linker, so that it is there even in a program with
// plain tests only. glibc passes constructors the arguments of main().
extern "C" [[gnu::constructor(101)]] void RanktestLoadCore(int argc, char** argv) {
  // It is called twice if a shared library of tests has the harness too.
  static bool loaded = false;
  if (std::exchange(loaded, true)) return;
  const std::ios_base::Init streams;
  Program::Get().OnLoad({argv, static_cast<std::size_t>(argc)});
  // It must be the first such suite, since it adds tests to the others.
  InitHook<&Program::OnInit>::Install("RanktestInitHook");
  testing::UnitTest::GetInstance()->listeners().Append(new ProgramListener);
}

}  // namespace ranktest::internal

namespace ranktest::detail {

void Define(Definition definition) {
  internal::Program::Get().catalog().Define(std::move(definition));
}

bool DistributePlainTests(const std::vector<int>& world_sizes, int gpus) {
  using internal::Program;
  Program::Get().Distribute(
      internal::OptionsOfPlainTests(world_sizes, gpus),
      internal::InitHook<&Program::OnAllRegistered>::Install("RanktestLastHook"));
  return true;
}

testing::internal::TestFactoryBase* WrapFactory(testing::internal::TestFactoryBase* real) {
  return new internal::Factory(real);
}

}  // namespace ranktest::detail
