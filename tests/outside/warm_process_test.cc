// The warm process, seen through a ctest whose tests are written out here.
#include <csignal>
#include <filesystem>
#include <fstream>
#include <regex>

#include <gmock/gmock.h>

#include "tests/tools/subject.h"

namespace outside {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;

class ThroughClient : public testing::Test {
 protected:
  ThroughClient() { fs::copy_file(FEATURE_SUBJECT, program_); }

  void Add(const std::string& filter, const std::string& properties = "") {
    AddCommand("[[" RANKTEST_CLIENT "]] key [[" + program_ + "]] --gtest_filter=" + filter +
                   " --ranktest_ctest_case --ranktest_output=all",
               properties);
  }

  void AddCommand(const std::string& command, const std::string& properties = "") {
    const std::string name = "t" + std::to_string(++tests_);
    std::ofstream(folder_.path() / "CTestTestfile.cmake", std::ios::app)
        << "add_test(" << name << " " << command << ")\nset_tests_properties(" << name
        << " PROPERTIES COST -" << tests_ << " " << properties << ")\n";
  }

  Words Ctest() const { return {CTEST, "--test-dir", folder_.path(), "-V"}; }

  // For each case, "cold" or its warm process's process id.
  static Words Servers(const Result& result) {
    EXPECT_EQ(result.status, 0) << result.output;
    const std::regex shown("\\] (cold|warm [0-9]+)");
    return {std::sregex_token_iterator(result.output.begin(), result.output.end(), shown, 1), {}};
  }

  ranktest::internal::ScratchDir folder_;
  std::string program_ = folder_.path() / "program";
  int tests_ = 0;
};

TEST_F(ThroughClient, RanksAreForkedAlsoUnderThreadSanitizer) {
  Add("Warm.Shows/ws1/0");
  const Result result = Execute(Ctest());
  EXPECT_THAT(Servers(result), testing::ElementsAre(HasSubstr(UNDER_TSAN ? "cold" : "warm")));
  EXPECT_THAT(result.output, testing::Not(HasSubstr("spawned instead")));
}

class WarmProcess : public ThroughClient {
  void SetUp() override {
    if (UNDER_TSAN) GTEST_SKIP() << "Cases run cold under ThreadSanitizer.";
  }
};

TEST_F(WarmProcess, DiscoveredCasesShareOneUnlessCold) {
  const auto servers = [&](const std::string& call) {
    std::ofstream(folder_.path() / "CTestTestfile.cmake")
        << "include([[" DISCOVERY_DIR "/feature_subject_ranktest_" << call << ".cmake]])\n";
    return Servers(
        Execute({CTEST, "--test-dir", folder_.path(), "-V", "-j3", "--repeat", "until-fail:2"},
                {"RANKTEST_OUTPUT=all"}));
  };
  const Words warm = servers("1");
  ASSERT_EQ(warm.size(), 6);
  EXPECT_THAT(warm, testing::Each(testing::AllOf(HasSubstr("warm"), warm[0])));
  EXPECT_EQ(servers("2"), Words(6, "cold"));
}

TEST_F(WarmProcess, EachCaseHasItsOwnFolderVariablesAndReport) {
  fs::create_directory(folder_.path() / "other");
  Add("Warm.Shows/ws1/0", "ENVIRONMENT RANKTEST_OWN_VALUE=first");
  Add("Warm.Shows/ws1/1",
      "WORKING_DIRECTORY other ENVIRONMENT [[RANKTEST_OWN_VALUE=second;GTEST_OUTPUT=xml:own.xml]]");
  Add("Warm.Shows/ws1/2", "ENVIRONMENT OMP_NUM_THREADS=2");
  Add("Mending.Broken", "WILL_FAIL ON");
  const Result result = Execute(Ctest());
  const Words servers = Servers(result);
  ASSERT_EQ(servers.size(), 3);
  EXPECT_THAT(servers, testing::ElementsAre(HasSubstr("warm"), servers[0], "cold"));
  ExpectInOrder(result.output, {"with first", "in other with second"});
  EXPECT_THAT(Contents(folder_.path() / "other/own.xml"), HasSubstr("Shows/ws1/1"));
}

TEST_F(WarmProcess, ARebuiltProgramIsNotServedStale) {
  Add("Warm.Shows/ws1/0");
  AddCommand("cp --remove-destination [[" FEATURE_SUBJECT "]] program");
  Add("Warm.Shows/ws1/1");
  Add("Warm.Shows/ws1/2");
  const Words servers = Servers(Execute(Ctest()));
  ASSERT_EQ(servers.size(), 3);
  EXPECT_THAT(servers,
              testing::ElementsAre(HasSubstr("warm"), "cold",
                                   testing::AllOf(HasSubstr("warm"), testing::Ne(servers[0]))));
}

TEST_F(WarmProcess, ACaseRunsColdIfItsWarmProcessDies) {
  Add("Warmed.Waits", "ENVIRONMENT MARKS=" + folder_.path().string());
  Process ctest(Ctest());
  std::smatch server;
  const std::string output = ctest.AwaitOutput(" with ");
  ASSERT_TRUE(std::regex_search(output, server, std::regex("warm ([0-9]+)")));
  kill(std::stoi(server[1]), SIGKILL);
  ctest.AwaitOutput("] cold");
  std::ofstream(folder_.path() / "go") << "x";
  EXPECT_EQ(ctest.Finish().status, 0);
}

TEST_F(WarmProcess, CtestsTimeoutEndsTheCaseAlone) {
  Add("SideBySide.NeverEnds", "TIMEOUT 1");
  Add("Warm.Shows/ws1/0");
  ExpectInOrder(Execute(Ctest()).output, {"***Timeout", "] warm", "Passed"});
}

TEST_F(WarmProcess, NothingOutlivesAKilledCtest) {
  Add("Warmed.Waits", "ENVIRONMENT MARKS=" + folder_.path().string());
  Process ctest(Ctest());
  ctest.AwaitOutput("] warm");
  kill(ctest.pid(), SIGKILL);
  EXPECT_EQ(ctest.Finish().signal, SIGKILL);
}

}  // namespace
}  // namespace outside
