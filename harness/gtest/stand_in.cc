#include "harness/gtest/stand_in.h"

#include <csignal>
#include <iostream>
#include <utility>

#include "harness/gtest/catalog.h"
#include "harness/gtest/test_options.h"
#include "harness/os/process.h"

namespace ranktest::internal {
namespace {

void Replay(const CaseReport& report) {
  using testing::TestPartResult;
  // First, since --gtest_throw_on_failure leaves at the first failure.
  for (const auto& [key, value] : report.properties) testing::Test::RecordProperty(key, value);
  std::cout << report.notes << std::flush;
  const auto type = report.outcome == Outcome::kSkipped ? TestPartResult::kSkip
                                                        : TestPartResult::kNonFatalFailure;
  for (const Part& part : report.parts) {
    testing::internal::AssertHelper(type, part.file.c_str(), part.line, part.message.c_str()) =
        testing::Message();
  }
}

class StandIn : public testing::Test {
 public:
  StandIn(Supervisor& supervisor, CaseSpec spec)
      : supervisor_(supervisor), spec_(std::move(spec)) {}

 private:
  void TestBody() override {
    const testing::UnitTest& unit = *testing::UnitTest::GetInstance();
    const testing::TestInfo& test = *unit.current_test_info();
    spec_.name = FullName(test);
    spec_.parameter = test.value_param() != nullptr ? test.value_param() : "";
    spec_.gtest_seed = unit.random_seed();
    if (const std::string reason = ReasonToSkip(spec_); !reason.empty()) {
      Replay({Outcome::kSkipped, {{spec_.file, spec_.line, reason}}, {}, ""});
      return;
    }
    Replay(supervisor_.Run(spec_));

    if (const int signal = supervisor_.TakeInterruption()) {
      std::cerr << "ranktest: " << SignalName(signal) << " ends the run, at " << spec_.name
                << ".\n";
      FlushStreams();
      std::raise(signal);
    }
  }

  Supervisor& supervisor_;
  CaseSpec spec_;
};

}  // namespace

testing::Test* CreateStandIn(Supervisor& supervisor, CaseSpec spec) {
  return new StandIn(supervisor, std::move(spec));
}

}  // namespace ranktest::internal
