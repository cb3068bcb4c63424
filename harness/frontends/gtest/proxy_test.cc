#include "harness/frontends/gtest/proxy_test.h"

#include <iostream>
#include <utility>

#include "harness/runner/report/github.h"

namespace ranktest::internal {

namespace {

class ProxyTest : public testing::Test {
 public:
  explicit ProxyTest(std::function<void(const testing::TestInfo&)> body) : body_(std::move(body)) {}

 private:
  void TestBody() override { body_(*testing::UnitTest::GetInstance()->current_test_info()); }

  std::function<void(const testing::TestInfo&)> body_;
};

}  // namespace

testing::Test* CreateProxyTest(std::function<void(const testing::TestInfo&)> body) {
  return new ProxyTest(std::move(body));
}

void Replay(Outcome outcome, const Part& part) {
  using testing::TestPartResult;
  const auto type =
      outcome == Outcome::kSkipped ? TestPartResult::kSkip : TestPartResult::kNonFatalFailure;
  testing::internal::AssertHelper(type, part.file.c_str(), part.line, part.message.c_str()) =
      testing::Message();
}

void Replay(const std::string& case_name, const CaseReport& report,
            const std::string& github_workspace) {
  const bool on_github = !github_workspace.empty();
  // First, since --gtest_throw_on_failure leaves at the first failure.
  for (const auto& [key, value] : report.properties) testing::Test::RecordProperty(key, value);
  std::cout << (on_github ? WithoutWorkflowCommands(report.notes) : report.notes);
  if (on_github && report.outcome == Outcome::kFailed)
    std::cout << Annotation(case_name, report.parts.front(), github_workspace);
  std::cout.flush();
  for (Part part : report.parts) {
    if (on_github) part.message = WithoutWorkflowCommands(part.message);
    Replay(report.outcome, part);
  }
}

}  // namespace ranktest::internal
