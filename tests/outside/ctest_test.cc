// ranktest_discover_tests, seen through ctest. The folders under tests/discovery register the
// subjects in ways that only these tests run.

#include <fstream>

#include <nlohmann/json.hpp>

#include "harness/support/base/text.h"
#include "tests/tools/subject.h"

namespace outside {
namespace {

using nlohmann::json;
using ranktest::internal::ScratchDir;
using testing::HasSubstr;

class Ctest : public testing::Test {
 protected:
  // In a folder of its own, since ctest writes its logs beside the tests.
  // `scripts` has spaces between their names.
  Result RunCtest(const std::string& scripts, const Words& arguments,
                  const Words& variables = {}) const {
    std::ofstream file(folder_.path() / "CTestTestfile.cmake");
    for (const std::string& script : ranktest::internal::Split(scripts, ' '))
      file << "include([[" DISCOVERY_DIR "/" << script << ".cmake]])\n";
    file.close();
    Words command{CTEST, "--test-dir", folder_.path()};
    command.insert(command.end(), arguments.begin(), arguments.end());
    return Execute(command, variables);
  }

  // Each test's properties, and its command as "COMMAND".
  json List(const std::string& script, Words arguments = {}, const Words& variables = {}) const {
    arguments.emplace_back("--show-only=json-v1");
    const json listing = json::parse(RunCtest(script, arguments, variables).output);
    json tests = json::object();
    for (const json& test : listing.at("tests")) {
      json& entry = tests[test.at("name").get<std::string>()];
      entry["COMMAND"] = test.value("command", json());
      for (const json& property : test.at("properties"))
        entry[property.at("name").get<std::string>()] = property.at("value");
    }
    return tests;
  }

  std::string Shown(const std::string& name) const {
    const std::string output = RunCtest("core_subject_ranktest_1", {"-R", "^" + name + "$"}).output;
    const std::size_t start = output.find("1/1 Test");
    return start == std::string::npos ? output
                                      : output.substr(start, output.find('\n', start) - start);
  }

  ScratchDir folder_;
};

TEST_F(Ctest, DistributedCasesGetLabelsProcessorsAndALongerTimeout) {
  json tests =
      List("core_subject_ranktest_1", {}, {"RANKTEST_WORLD_SIZES=3", "RANKTEST_TIMEOUT_SCALE=10"});
  EXPECT_EQ(tests["Verdict.Passes/ws3"]["LABELS"],
            json({"distributed", "quick", "two words", "ws3"}));
  EXPECT_EQ(tests["Verdict.Passes/ws3"]["PROCESSORS"], 3);
  EXPECT_GT(tests["Verdict.Passes/ws3"]["TIMEOUT"], 600);
  EXPECT_EQ(tests["Small/Values.Each/ws2/1"]["LABELS"], json({"distributed", "ws2"}));
  EXPECT_EQ(tests["Typed/1.Each/ws3"]["PROCESSORS"], 3);
  EXPECT_EQ(tests["Names.DISABLED_Off/ws3"]["DISABLED"], true);
  EXPECT_TRUE(tests.contains("Names.Plain") && !tests["Names.Plain"].contains("LABELS"));
}

TEST_F(Ctest, RetriesLengthenTheTimeoutAndAnExclusiveCaseIsSerial) {
  json tests = List("feature_subject_ranktest_3", {}, {"RANKTEST_RETRIES=9"});
  EXPECT_GT(tests["Kept.Last/ws2"]["TIMEOUT"], 600);
  EXPECT_FALSE(tests["Kept.Last/ws2"].contains("RUN_SERIAL"));
  EXPECT_EQ(tests["Kept.Alone/ws2"]["RUN_SERIAL"], true);
}

TEST_F(Ctest, ASecondCallHasItsOwnArguments) {
  json tests = List("core_subject_ranktest_2");
  ASSERT_EQ(tests.size(), 1) << tests;
  json& test = tests["tcp.Names.Default/ws5"];
  EXPECT_EQ(test["LABELS"], json({"a", "b", "distributed", "ws5"}));
  EXPECT_EQ(test["ENVIRONMENT"], json({"RANKTEST_WORLD_SIZES=5", "OTHER=x y"}));
  EXPECT_EQ(test["COST"], 7);
  EXPECT_EQ(test["WORKING_DIRECTORY"], SOURCE_DIR);
  EXPECT_THAT(test["COMMAND"].get<Words>(), testing::Contains("--ranktest_store=tcp"));

  const std::filesystem::path xml = DISCOVERY_DIR "/xml/tcp.Names.Default-ws5.xml";
  std::filesystem::remove(xml);
  EXPECT_EQ(RunCtest("core_subject_ranktest_2", {"-L", "distributed"}).status, 0);
  EXPECT_THAT(Contents(xml), HasSubstr("Default/ws5"));
}

TEST_F(Ctest, OnlyACleanSkipIsShownAsSkipped) {
  EXPECT_THAT(Shown("Verdict.Passes/ws2"), HasSubstr("Passed"));
  for (const char* name : {"Verdict.AllSkip/ws2", "Plain.Skips"})
    EXPECT_THAT(Shown(name), HasSubstr("Skipped"));
  for (const char* name :
       {"Verdict.OneSkipsOneFails/ws2", "Verdict.OneSkips/ws2", "Verdict.ExitsWithSkipStatus/ws2",
        "SuiteFails.Everywhere/ws2", "Plain.ExitsWithZero", "Plain.ExitsWithSkipStatus"}) {
    EXPECT_THAT(Shown(name), HasSubstr("Failed"));
  }
  EXPECT_THAT(RunCtest("own_main_subject_ranktest_1", {}, {"MAIN=skipping environment"}).output,
              HasSubstr("Skipped"));
}

TEST_F(Ctest, ShardingSplitsTheCasesAndEachStillRuns) {
  const Result result = RunCtest("core_subject_ranktest_1", {"-R", "^Small/", "-V"},
                                 {"GTEST_TOTAL_SHARDS=2", "GTEST_SHARD_INDEX=1"});
  EXPECT_EQ(Occurrences(result.output, "[       OK ]"), 2) << result.output;
}

TEST_F(Ctest, NamesThatAFilterCannotSpellEachRunOnce) {
  const Result result = RunCtest("core_subject_ranktest_1", {"-R", "^Alike/", "-V"});
  EXPECT_EQ(Occurrences(result.output, "[       OK ]"), 5) << result.output;
}

TEST_F(Ctest, ParametersThatChangeTheirOrderAreRefused) {
  const Words arguments{"-R", "^Unsteady/|^Pid/", "--output-on-failure"};
  const Result result = RunCtest("core_subject_ranktest_1", arguments, {"UNSTEADY=1"});
  EXPECT_THAT(result.output, HasSubstr("4 tests failed out of 7"));
  EXPECT_EQ(Occurrences(result.output, "come in another order in each process"), 4);
  EXPECT_EQ(RunCtest("core_subject_ranktest_1", arguments).status, 0);
}

TEST_F(Ctest, ABinaryThatStartsSlowlyIsDiscovered) {
  EXPECT_TRUE(List("own_main_subject_ranktest_1", {}, {"MAIN=slow"}).contains("Own.Passes/ws2"));
}

TEST_F(Ctest, ABinaryThatCannotListItsTestsIsOneFailingTest) {
  const Result result = RunCtest("own_main_subject_ranktest_1 core_subject_ranktest_2",
                                 {"-L", "distributed", "--output-on-failure"}, {"MAIN=store"});
  EXPECT_NE(result.status, 0);
  ExpectInOrder(result.output, {"own_main_subject_NOT_LISTED", "Failed", "Did you mean tcp?"});
  ExpectInOrder(result.output, {"tcp.Names.Default/ws5", "Passed", "1 tests failed out of 2"});
}

TEST_F(Ctest, AMissingBinaryFailsTheRun) {
  const Result missing = RunCtest("never_built_ranktest_1", {"-L", "distributed"});
  EXPECT_NE(missing.status, 0);
  EXPECT_THAT(missing.output, HasSubstr("never_built_NOT_BUILT"));
}

TEST_F(Ctest, CasesThatMayUseGpusDoNotShareThem) {
  const Words on_gpus{"RANKTEST_BACKEND=auto"};
  EXPECT_FALSE(List("core_subject_ranktest_1")["Names.Default/ws2"].contains("RESOURCE_LOCK"));
  EXPECT_EQ(List("core_subject_ranktest_1", {}, on_gpus)["Names.Default/ws2"]["RESOURCE_LOCK"],
            json({"ranktest_gpus"}));

  const std::string spec = folder_.path() / "gpus.json";
  std::ofstream(spec) << R"({"version": {"major": 1, "minor": 0},
                             "local": [{"gpus": [{"id": "3", "slots": 4}, {"id": "5", "slots": 4}]}]})";
  json tests = List("core_subject_ranktest_1", {"--resource-spec-file", spec}, on_gpus);
  EXPECT_EQ(tests["Names.Default/ws2"]["RESOURCE_GROUPS"].size(), 2);
  EXPECT_FALSE(tests["Names.Sized/ws3"].contains("RESOURCE_GROUPS"));
  tests = List("core_subject_ranktest_1", {"--resource-spec-file", spec},
               {on_gpus[0], "RANKTEST_SHARE_GPUS=1"});
  EXPECT_EQ(tests["Names.Sized/ws3"]["RESOURCE_GROUPS"].size(), 2);
  const Result result =
      RunCtest("core_subject_ranktest_1",
               {"--resource-spec-file", spec, "-V", "-R", "ShowsEnvironment|Sized/ws3"},
               {on_gpus[0], "RANKTEST_OUTPUT=all"});
  EXPECT_EQ(result.status, 0) << result.output;
  EXPECT_THAT(result.output, testing::ContainsRegex("CUDA_VISIBLE_DEVICES=(3,5|5,3)"));
}

}  // namespace
}  // namespace outside
