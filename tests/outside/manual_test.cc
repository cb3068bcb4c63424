// Keeps the manual true. Its reports are snapshots: after a change to a message, run these tests
// with UPDATE_MANUAL=1 and read the difference.

#include <cstdlib>
#include <fstream>
#include <regex>

#include "harness/support/base/text.h"
#include "tests/tools/subject.h"

namespace outside {
namespace {

namespace fs = std::filesystem;

std::vector<fs::path> Pages() {
  std::vector<fs::path> pages{SOURCE_DIR "/README.md"};
  for (const auto& entry : fs::directory_iterator(SOURCE_DIR "/docs")) {
    if (entry.path().extension() == ".md") pages.push_back(entry.path());
  }
  return pages;
}

// Calls `visit(name, body)` for each fenced block after "<!-- kind: name -->". It may change the
// body.
int VisitBlocks(const std::string& kind,
                const std::function<void(const std::string&, std::string&)>& visit) {
  int count = 0;
  const std::string marker = "<!-- " + kind + ": ";
  for (const fs::path& page : Pages()) {
    std::string text = Contents(page);
    for (std::size_t at = text.find(marker); at != std::string::npos;
         at = text.find(marker, at + 1), ++count) {
      const std::size_t name = at + marker.size();
      const std::size_t start = text.find('\n', text.find("```", name)) + 1;
      std::string body = text.substr(start, text.find("```", start) - start);
      const std::size_t size = body.size();
      visit(text.substr(name, text.find(" -->", name) - name), body);
      text.replace(start, size, body);
    }
    if (text != Contents(page)) std::ofstream(page) << text;
  }
  return count;
}

std::string WithoutIndents(const std::string& text) {
  return std::regex_replace("\n" + text, std::regex("\n +"), "\n");
}

TEST(Manual, EverySnippetIsFromAFileThatIsRun) {
  const int marked = VisitBlocks("from", [](const std::string& file, std::string& body) {
    EXPECT_THAT(WithoutIndents(Contents(SOURCE_DIR "/" + file)),
                testing::HasSubstr(WithoutIndents(body)));
  });
  int all = 0;
  for (const fs::path& page : Pages())
    all += Occurrences(Contents(page), "```cpp") + Occurrences(Contents(page), "```cmake") +
           Occurrences(Contents(page), "```python");
  EXPECT_EQ(marked, all);
}

TEST(Manual, ListsExactlyTheFlagsOfTheHelp) {
  const auto flags = [](const std::string& text, const std::string& pattern) {
    const std::regex flag(pattern);
    return std::set<std::string>(std::sregex_token_iterator(text.begin(), text.end(), flag, 1), {});
  };
  const Result help = Execute({TORCH_SUBJECT, "--ranktest_help"});
  EXPECT_EQ(help.status, 0);
  EXPECT_EQ(flags(Contents(SOURCE_DIR "/docs/reference.md"), "\n\\| `--ranktest_([a-z_]+)"),
            flags(help.output, "\n  --ranktest_([a-z_]+)"));
}

#ifdef GALLERY
TEST(Manual, TheTutorialsTestsPassButForItsBug) {
  EXPECT_THAT(VerdictsOf(Execute({AVERAGING_TESTS})),
              testing::ElementsAre(
                  testing::Pair("Team.Averages/ws2", "passed"),
                  testing::Pair("Team.Averages/ws4", "passed"),
                  testing::Pair("Team.AveragesInAHurry/ws2", testing::StartsWith("race"))));
  for (const char* way : {"--ranktest_launch=fork", "--ranktest_launch=spawn", "--ranktest_reuse"})
    ExpectAllPassed(Execute({TORCHRUN_TESTS, way, "--gtest_repeat=2"}), 2);
}
TEST(Manual, ShowsTheRealReports) {
#ifdef __clang__
  GTEST_SKIP() << "The manual's stacks are those of g++, which inlines and names otherwise.";
#endif
  const int reports = VisitBlocks("report", [](const std::string& name, std::string& body) {
    std::string program = name.starts_with("Training.") ? FAILING_DEMO : GALLERY;
    if (name.starts_with("Overlap.") || name.starts_with("Gradients.")) program = OVERLAP_DEMO;
    if (name.starts_with("Gradients.") && !WITH_NVCC) return;
    if (name == "Bug.NoRecordStream") program = GPU_GALLERY;
    if (name.starts_with("Team.")) program = AVERAGING_TESTS;
    if (name.starts_with("Raw.")) program = CUDA_SUBJECT;
    if (name.starts_with("Checkpoint.")) program = RACE_DEMO;
    const std::string explore = program == RACE_DEMO ? "20" : "0";
    // The scale gives a late rank the time to be heard, however busy the machine is.
    const std::string scale = name.ends_with("Timeout") ? "1" : "10";
    const std::string output =
        Execute({program, "--gtest_filter=" + name, "--ranktest_timeout_scale=" + scale,
                 "--ranktest_explore=" + explore})
            .output;
    const std::size_t start = output.find("[ RUN");
    std::string report =
        output.substr(start, output.find(" (", output.find("[  FAILED  ]", start)) - start) + "\n";
    report = std::regex_replace(
        report, std::regex("(Rerun|Debug): .*/(gallery|[a-z]+_(demo|subject|tests))'? "),
        "$1: ./$2 ");
    report = std::regex_replace(report, std::regex(" --ranktest_timeout_scale=[0-9]+"), "");
    report = std::regex_replace(
        report, std::regex("[^ \n]*(examples/(gallery/|nccl/|tutorial/)?|tests/subjects/)"), "");
    report = std::regex_replace(report, std::regex("\n+\\[  FAILED"), "\n[  FAILED");
    if (!body.starts_with("[ RUN")) {
      report.erase(report.find("\nDebug: "));
      report.erase(0, report.find('\n') + 1);
    }
    if (std::getenv("UPDATE_MANUAL") != nullptr) body = report;
    // binutils' addr2line may leave out the class of a function into which another was inlined.
    const std::regex test_class(WITH_LLVM_ADDR2LINE ? "$^" : R"(\w+::(?=TestBody|Run ))");
    EXPECT_EQ(std::regex_replace(body, test_class, ""), std::regex_replace(report, test_class, ""));
  });
  EXPECT_GT(reports, 10);
}
#endif

}  // namespace
}  // namespace outside
