#include "harness/frontends/gtest/rank_run.h"

#include <unistd.h>

#include <array>
#include <cstring>
#include <exception>
#include <iostream>
#include <new>
#include <tuple>
#include <utility>

#include "harness/frontends/gtest/catalog.h"
#include "harness/frontends/gtest/flags.h"
#include "harness/frontends/gtest/parameters.h"
#include "harness/frontends/gtest/shelf.h"
#include "harness/runner/rank/life.h"
#include "harness/support/base/limits.h"
#include "harness/support/stacks/throws.h"
#include "harness/support/stacks/unwind.h"

namespace ranktest::internal {
namespace {

RankLife* life = nullptr;
// An exception is leaving the test body. GoogleTest reports it afterwards, and it is the body's.
thread_local bool body_has_thrown = false;

// So that a debugger could see it, it has been reported already.
thread_local bool reported_at_throw = false;

void ReportAtThrow(const char* what, const RawStack& stack) {
  reported_at_throw = true;
  const std::string exception =
      what == nullptr ? "Unknown C++ exception"
                      : "C++ exception with description \"" + WithoutTorchFrames(what) + "\"";
  life->context().Report(Failed{"", 0, exception + " thrown in the test body.", true, 0, stack});
}

class RankListener : public testing::EmptyTestEventListener {
 private:
  static RankContext& rank() { return life->context(); }

  void OnTestIterationStart(const testing::UnitTest& unit, int /*iteration*/) override {
    if (unit.test_to_run_count() <= 1) return;
    rank().uplink().Send(SetupFailed{
        "no --gtest_filter tells this test from another whose name differs from it only by a : or "
        "a *. Rename one of them."});
    life->GiveUp();
  }
  void OnEnvironmentsSetUpStart(const testing::UnitTest& /*unit*/) override {
    if (rank().spec().joins_first) life->Join();
    rank().EnterPhase(Phase::kEnvironmentSetUp);
  }
  void OnTestSuiteStart(const testing::TestSuite& /*suite*/) override {
    rank().EnterPhase(Phase::kSuiteSetUp);
  }

  void OnTestPartResult(const testing::TestPartResult& result) override {
    const std::string file = result.file_name() != nullptr ? result.file_name() : "";
    if (result.skipped()) {
      rank().Report(Skipped{file, result.line_number(), result.message()});
    } else if (result.failed()) {
      // GoogleTest reports an exception, with no file, from within its handler.
      const bool is_exception = file.empty() && std::current_exception();
      if (!is_exception || !std::exchange(reported_at_throw, false)) {
        rank().Report(Failed{file, result.line_number(), WithoutTorchFrames(result.message()),
                             result.fatally_failed(), 0,
                             is_exception ? StackOfThrow(std::current_exception()) : ""});
      }
      if (std::exchange(body_has_thrown, false)) rank().EnterPhase(Phase::kTearDown);
    }
  }

  // Properties have no event of their own.
  void OnTestEnd(const testing::TestInfo& test) override {
    if (!rank().spec().joins_first) life->Leave();
    for (int i = 0; i < test.result()->test_property_count(); ++i) {
      const testing::TestProperty& property = test.result()->GetTestProperty(i);
      rank().uplink().SendLater(
          PropertyRecorded{property.key(), CutMiddle(property.value(), kMaxMessageBytes)});
    }
    rank().EnterPhase(Phase::kSuiteTearDown);
  }

  void OnEnvironmentsTearDownStart(const testing::UnitTest& /*unit*/) override {
    rank().EnterPhase(Phase::kEnvironmentTearDown);
  }

  void OnEnvironmentsTearDownEnd(const testing::UnitTest& /*unit*/) override {
    if (rank().spec().joins_first) life->Leave();
  }

  void OnTestProgramEnd(const testing::UnitTest& unit) override {
    if (unit.Failed() && rank().failures() == 0) {
      rank().Report(Failed{"", 0, "GoogleTest failed on this rank before the test began.", true});
    }
    // GoogleTest would go on to delete the Environments, which the next case needs. It takes this
    // exception for one that has been reported.
    if (rank().spec().reuse) {
      throw testing::AssertionException({testing::TestPartResult::kSuccess, "", 0, ""});
    }
  }
};

// The user's listeners, the console printer and the XML writer belong to the supervisor.
// GoogleTest has no way to list them, so an empty list is built over the old one, which the outer
// run is still walking and which therefore must not be destroyed.
void ReplaceListeners() {
  testing::TestEventListeners& listeners = testing::UnitTest::GetInstance()->listeners();
  // Keeps the old list reachable for LeakSanitizer.
  [[gnu::used]] static std::array<void*, sizeof listeners / sizeof(void*)> old;
  std::memcpy(static_cast<void*>(old.data()), static_cast<const void*>(&listeners),
              sizeof listeners);
  (new (&listeners) testing::TestEventListeners)->Append(new RankListener);
}

void SelectOnly(const CaseSpec& spec) {
  UnshelveOnly(spec.name);
  DisableSharding();
  GTEST_FLAG_SET(filter, spec.filter);
  GTEST_FLAG_SET(also_run_disabled_tests, true);
  GTEST_FLAG_SET(repeat, 1);
  GTEST_FLAG_SET(shuffle, false);
  GTEST_FLAG_SET(random_seed, spec.gtest_seed);
  GTEST_FLAG_SET(output, "");
  GTEST_FLAG_SET(break_on_failure, false);
  GTEST_FLAG_SET(throw_on_failure, false);
}

// A rank that was spawned, or is on another slot, has run the parameter generators again.
// Addresses, and the bytes of an object with no printer, may differ without meaning anything.
void CheckParameter(RankContext& rank) {
  const testing::TestInfo& test = *testing::UnitTest::GetInstance()->current_test_info();
  const std::string& expected = rank.spec().parameter;
  if (test.value_param() == nullptr || test.value_param() == expected) return;
  std::string problem = MovedParameter(test, ParameterDigest(expected.c_str()));
  if (problem.empty() && !Contains(expected, "0x") && !Contains(expected, "-byte object <")) {
    problem = "its parameter is " + CutMiddle(test.value_param(), 200) +
              ", and the supervisor's is " + CutMiddle(expected, 200) +
              ". Spawned ranks run the generator again, so it must give the same values each time.";
  }
  if (problem.empty()) return;
  rank.uplink().Send(SetupFailed{problem});
  life->GiveUp();
}

// A test that only the ranks know of would never be run.
void CheckNumberOfTests(RankContext& rank) {
  const int known = rank.assignment().surroundings.tests_after_mpi_init;
  const int own = testing::UnitTest::GetInstance()->total_test_count();
  if (known == 0 || own <= known) return;
  rank.uplink().Send(SetupFailed{
      "after MPI_Init() it has " + std::to_string(own) + " tests, and the supervisor only " +
      std::to_string(known) +
      ". The list of tests must not depend on MPI, or on what main() does after MPI_Init().\n"
      "To run such a program whole, use ranktest-run."});
  life->GiveUp();
}

}  // namespace

void BeginRank(Descriptor channel, LaunchKind launch) {
  life = new RankLife(std::move(channel), launch);
}

void JoinEarly() {
  const Phase before = life->context().phase();
  life->Join();
  if (life->context().phase() != before)
    life->context().EnterPhase(before == Phase::kStarting ? Phase::kProgram : before);
}

void RunRank() noexcept {
  MarkStackBottom(__builtin_frame_address(0));
  CheckNumberOfTests(life->context());
  ReplaceListeners();
  RecordThrows();
  while (true) {
    SelectOnly(life->context().spec());
    try {
      // The listener has reported whatever failed.
      std::ignore = RUN_ALL_TESTS();
    } catch (const testing::AssertionException&) {  // NOLINT(bugprone-empty-catch)
      // The listener's own, which gets this far under --gtest_catch_exceptions=0.
    }
    life->Finish();
  }
}

testing::Test* CreateTestOnRank(testing::internal::TestFactoryBase& factory) {
  RankContext& rank = life->context();
  CheckParameter(rank);
  if (!rank.spec().joins_first) life->Join();
  rank.EnterPhase(Phase::kConstructor);
  testing::Test* const test = factory.CreateTest();
  rank.EnterPhase(Phase::kSetUp);
  return test;
}

void RefuseThreadsafeDeathTest() {
  const std::string flag = GTEST_FLAG_GET(internal_run_death_test);
  if (flag.empty() || std::getenv(kInRankVariable) == nullptr) return;
  std::cerr << "ranktest: a death test of the \"threadsafe\" style cannot run on a rank, since it "
               "would run the test "
               "again without the other ranks. Use GTEST_FLAG_SET(death_test_style, \"fast\").\n";
  // The flag ends with a descriptor. "L" on it tells the parent that the statement did not die,
  // which fails the assertion whatever status it expects.
  const int status_pipe = std::stoi(flag.substr(flag.rfind('|') + 1));
  _exit(write(status_pipe, "L", 1) == 1 ? EXIT_FAILURE : 2);
}

}  // namespace ranktest::internal

namespace ranktest::detail {

[[gnu::noinline]] void EnterBody() {
  internal::RankContext& rank = internal::life->context();
  rank.EnterPhase(internal::Phase::kBody);
  if (rank.spec().debug == internal::DebugMode::kFailure)
    internal::StopAtUncaughtThrows(__builtin_dwarf_cfa(), internal::ReportAtThrow);
}
void EnterTearDown() {
  internal::StopAtUncaughtThrows(nullptr, nullptr);
  internal::body_has_thrown = std::uncaught_exceptions() > 0;
  if (!internal::body_has_thrown) internal::life->context().EnterPhase(internal::Phase::kTearDown);
}
void EnterDestructor() {
  internal::body_has_thrown = false;
  internal::life->context().EnterPhase(internal::Phase::kDestructor);
}

}  // namespace ranktest::detail
