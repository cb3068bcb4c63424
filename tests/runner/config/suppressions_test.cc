#include "harness/runner/config/suppressions.h"

#include <gmock/gmock.h>

#include "harness/runner/config/settings.h"

namespace ranktest::internal {
namespace {

std::string SuppressionsIn(const std::string& text) try {
  std::vector<std::string> lines;
  for (const Suppression& one : ParseSuppressions(text))
    lines.push_back(one.cause + "|" + one.pattern + "|" + std::to_string(one.line));
  return Join(lines, " ");
} catch (const UsageError& error) {
  return error.what();
}

TEST(Suppressions, AreTheSameHoweverTheyAreTyped) {
  for (const char* text :
       {"race:src/jacobi.cu:274\nmisuse:lib::Step\n", "race:src/jacobi.cu:274\rmisuse:lib::Step",
        "\xef\xbb\xbfRACE : src\\Jacobi.CU : 274 \r\n\r\n\tMisuse:\xc2\xa0lib::step()\r\n",
        "# Theirs.\nrace:./src/jacobi.cu:274  # Reported.\n \nmisuse:lib::Step"})
    EXPECT_EQ(SuppressionsIn(text), "race|src/jacobi.cu|274 misuse|lib::step|0") << text;
}

TEST(Suppressions, ABadLineIsAnErrorWithItsNumber) {
  using testing::ContainsRegex;
  for (const char* line : {"jacobi.cu:274", "rase:jacobi.cu", "race", "race: ", "race:a.cu:x",
                           "race:a.cu:0", "race:a.cu:3:7", "race::4"})
    EXPECT_THAT(SuppressionsIn("race:a\r\n\r\n" + std::string(line)), ContainsRegex("^Line 3 is "))
        << line;
  EXPECT_THAT(SuppressionsIn("deadlock:a.cu"), ContainsRegex("deadlock cannot be suppressed"));
  EXPECT_THAT(SuppressionsIn(std::string("r\0a\0", 4)), ContainsRegex("not in UTF-8"));
}

TEST(Suppressions, MatchWholeNamesFromTheEnd) {
  const auto lines = ParseSuppressions("race:src/a.cu:7\nrace:step\nrace:third_party/*");
  EXPECT_TRUE(lines[0].MatchesFile("/home/Src/A.cu", 7));
  EXPECT_FALSE(lines[0].MatchesFile("/home/src/a.cu", 70));
  EXPECT_FALSE(lines[0].MatchesFile("/home/mysrc/a.cu", 7));
  EXPECT_TRUE(lines[1].MatchesFunction("lib::Step"));
  EXPECT_FALSE(lines[1].MatchesFunction("lib::NextStep"));
  EXPECT_FALSE(lines[1].MatchesFunction("Step::Run"));
  EXPECT_TRUE(lines[2].MatchesFile("/p/third_party/x/y.cu", 1));
}

}  // namespace
}  // namespace ranktest::internal
