// What the harness takes for granted of GoogleTest and the C library, though neither promises it.
// If a new version of one breaks many tests, the one that fails here says where to look.

#include <cstdio>
#include <filesystem>
#include <string>

#include <ranktest/ranktest.h>

#include "harness/support/os/process.h"

namespace assumptions {
namespace {

const testing::UnitTest& Unit() { return *testing::UnitTest::GetInstance(); }

const testing::TestSuite* FindSuite(const std::string& name) {
  for (int i = 0; i < Unit().total_test_suite_count(); ++i) {
    if (Unit().GetTestSuite(i)->name() == name) return Unit().GetTestSuite(i);
  }
  return nullptr;
}

TEST(Assumption, AHiddenSuitesGeneratorRunsWithinInitGoogleTest) {
  EXPECT_NE(FindSuite("AssumptionOnRanks"), nullptr)
      << "No distributed case was registered. InitHook in harness/frontends/gtest/hook.cc relies "
         "on "
         "InitGoogleTest() calling the generator of a parameterised suite.";
  for (const char* name : {"RanktestInitHook", "GoogleTestVerification"}) {
    EXPECT_EQ(FindSuite(name), nullptr) << "InitHook in harness/frontends/gtest/hook.cc relies on "
                                           "MarkAsIgnored to keep its suite hidden.";
  }
}

DIST_TEST(AssumptionOnRanks, RunAllTestsCanBeCalledFromAListener) {
  EXPECT_EQ(Unit().test_to_run_count(), 1) << "RunRank() in harness/frontends/gtest/rank_run.cc "
                                              "relies on a nested RUN_ALL_TESTS() applying the "
                                              "filter anew.";
  EXPECT_EQ(testing::UnitTest::GetInstance()->listeners().default_result_printer(), nullptr)
      << "ReplaceListeners() in harness/frontends/gtest/rank_run.cc relies on TestEventListeners "
         "holding all "
         "listeners, so that a new one can be built in its place.";
}

TEST(Assumption, TheCLibraryListsItsOpenStreams) {
  std::FILE* const file = std::tmpfile();
  ASSERT_NE(file, nullptr);
  const std::string path = "/proc/self/fd/" + std::to_string(fileno(file));
  std::fputs("unflushed", file);
  ASSERT_EQ(std::filesystem::file_size(path), 0);
  ranktest::internal::FlushStreams();
  EXPECT_EQ(std::filesystem::file_size(path), 9)
      << "FlushStreams() in harness/support/os/process.cc relies on glibc's _IO_iter functions.";
  std::fclose(file);
}

}  // namespace
}  // namespace assumptions
