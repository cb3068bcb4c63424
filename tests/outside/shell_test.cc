// ranktest-shell and the Jupyter kernel. They share one cache, which the first of them fills.

#include <sys/stat.h>

#include <csignal>
#include <fstream>

#include <nlohmann/json.hpp>

#include "harness/support/os/program.h"
#include "tests/tools/subject.h"

namespace outside::shell {
namespace {

using ranktest::internal::ScratchDir;
using testing::HasSubstr;
using testing::Not;

// InstalledPackage gives the suite ShellOnGpus the shell that it has installed, and a cache beside
// that. So libtorch's headers are compiled once for both.
const char* const kInstalled = std::getenv("INSTALLED_SHELL");
const std::string kShell = kInstalled != nullptr ? kInstalled : RANKTEST_SHELL;
const Words kCache{"RANKTEST_CACHE_DIR=" +
                   (kInstalled != nullptr ? kShell + ".cache" : SHELL_CACHE)};

Result RunCells(const std::string& cells, const Words& flags = {}) {
  const ScratchDir folder;
  std::ofstream(folder.path() / "cells") << cells;
  Words command{kShell, folder.path() / "cells"};
  command.insert(command.end(), flags.begin(), flags.end());
  return Execute(command, kCache);
}

TEST(Shell, KeepsWhatCellsDefine) {
  const Result result = RunCells(R"(#include <map>
#define TEN 10
int x = TEN; auto add = [&](int y) { return x + y; };
int Count()
{
  static int calls = 0;
  return ++calls + x;
}
struct Box { int a = Count(); };
/* Two
   lines. */
x = 20;
std::map<int, int>{{add(1), Box().a}, {0, Count()}}
std::string x = "again"; struct Box { double b = 0.5; };
Box box; auto [p, q] = std::pair(1, 2); constexpr int kSize = 1;
if (ranktest::Rank() == 0) std::cout << x;
else x = "other";
std::tuple(x, box.b, q, std::array<int, kSize>{add(0)})
%ranks 1
int own = 7;
%ranks 1 own
)");
  EXPECT_EQ(result.status, 0);
  ExpectInOrder(result.output,
                {"[ranks 0-1] { (0, 22), (21, 21) }\n", "[rank 0] again\n",
                 "[rank 0] (\"again\", 0.5, 2, { 20 })\n", "[rank 1] (\"other\"", "[rank 1] 7\n"});
}

TEST(Shell, GoesOnAfterErrorsAndSaysWhatWasLost) {
  const Result result =
      RunCells(R"(int x = 1; int Get() { return x; } int Two(int x = 2) { return x; }
unknown(x);
int x = std::stoi("no number");
ASSERT_EQ(x,
          ranktest::Rank());
%ranks 0 int own = 1;
own
%nothing
Get() + 40
if (ranktest::Rank() == 0) ranktest::Group()->barrier()->wait();
if (ranktest::Rank() == 1) std::abort();
Two() + 40
)");
  EXPECT_EQ(result.status, 1);
  ExpectInOrder(
      result.output,
      {"cell 2:1:1: error", "cell 3:1: Failure", "stoi", "cell 4:", "On rank 0",
       "own exists only on rank 0", "no command %nothing", "[ranks 0-1] 41", "Deadlock: rank 0",
       "Lost with the old ones: Get, own, x.", "rank 1 died of SIGABRT", "[ranks 0-1] 42"});
}

TEST(ShellOnGpus, FindsARaceAndLoadsALibrary) {
  const Result result = RunCells("%load " SHELL_LIBRARY " " SOURCE_DIR R"(/tests/subjects
#include "shell_library.h"
#include <c10/cuda/CUDAGuard.h>
std::vector<at::Tensor> list{Triple(torch::ones({1}, torch::kCUDA))};
ranktest::Group()->allreduce(list)->wait();
list[0].item<int>()
%calls
{ c10::cuda::CUDAStreamGuard side(c10::cuda::getStreamFromPool()); list[0].add_(1); torch::cuda::synchronize(); }
list[0].add_(1);
{ c10::cuda::CUDAStreamGuard side(c10::cuda::getStreamFromPool()); list[0].mul_(2); }
%restart
Triple(torch::ones({1})).item<int>()
)",
                                 {"--gpu", "-n3"});
  ExpectInOrder(result.output, {"[ranks 0-2] 9", "allreduce float32[1]  cell 5:1",
                                "cell 10:1: Failure\nRace:", "cell 9:1",
                                "Lost with the old ones: list.", "[ranks 0-2] 3"});
  EXPECT_EQ(Occurrences(result.output, "Failure"), 1) << result.output;
}

TEST(ShellOnGpus, EachCellThatRepeatsAFailureShowsIt) {
  const Result result = RunCells(R"(#include <c10/cuda/CUDAGuard.h>
void Check(int x) { EXPECT_SAME_ON_ALL_RANKS(x); }
void Go(int x) {
  Check(x);
  std::vector<at::Tensor> list{torch::ones({1}, torch::dtype(torch::kInt).device(Device()))};
  Group()->allreduce(list, {c10d::ReduceOp::BAND})->wait();
  list[0].add_(1);
  c10::cuda::CUDAStreamGuard side(c10::cuda::getStreamFromPool());
  list[0].add_(1);
}
Go(Rank());
Check(1);
Go(5 * Rank());
)",
                                 {"--gpu"});
  EXPECT_EQ(result.status, 1);
  for (const char* kind : {"Divergence: ", "Portability: ", "two streams use"})
    EXPECT_EQ(Occurrences(result.output, kind), 2) << kind << result.output;
}

TEST(ShellOnGpus, TheStatusTellsOfWhatIsLeftOpen) {
  const std::string list = "std::vector<at::Tensor> v{torch::ones({4}, Device())};\n";
  const std::map<std::string, Words> open{
      {list + "if (Rank() == 0) Group()->allreduce(v)->wait();", {"cell 2:1", "Deadlock: rank 0"}},
      {"if (Rank() == 0) EXPECT_SAME_ON_ALL_RANKS(1);\n%restart",
       {"cell 1:1", "only rank 0 reached"}},
      {"#include <nccl.h>\nncclGroupStart();", {"cell 2:1", "never ended"}}};
  for (const auto& [cells, words] : open) {
    const Result result = RunCells(cells, {"--gpu"});
    EXPECT_EQ(result.status, 1) << cells;
    ExpectInOrder(result.output, words);
  }
  // The first transfer between two ranks blocks until both have begun it, and later ones do not.
  const Result closed = RunCells(
      list +
          "(Rank() == 0 ? Group()->send(v, 1, 0) : Group()->recv(v, 0, 0))->wait();\n"
          "%ranks 0 Group()->send(v, 1, 0)->wait();\n%ranks 1 Group()->recv(v, 0, 0)->wait();",
      {"--gpu"});
  EXPECT_EQ(closed.status, 0) << closed.output;
}

TEST(Shell, ShowsWhatTheManualSays) {
  const std::string output =
      RunCells(Contents(SOURCE_DIR "/examples/shell/session.txt"), {"-n", "4"}).output;
  EXPECT_THAT(Contents(SOURCE_DIR "/docs/shell.md"),
              HasSubstr(output.substr(output.find("[ranks"))));
}

TEST(Shell, ThePromptComesBackAfterCtrlC) {
  Process shell({kShell}, kCache, Streams::kTerminal);
  shell.AwaitOutput("cell 1> ");
  shell.Type("int x = 6; std::cout << x * 7 << std::endl; while (true) usleep(1000);\n");
  shell.AwaitOutput("] 42", 2);
  shell.Type("\003");
  ExpectInOrder(shell.AwaitOutput("cell 2> "), {"Interrupted", "The next cell gets fresh ranks"});
  shell.Type("(1 +\n");
  shell.AwaitOutput(" ... ");
  shell.Type("99)\n");
  EXPECT_THAT(shell.AwaitOutput("cell 3> "), HasSubstr("[ranks 0-1] 100"));
  shell.Type("std::cout << 7 * 8 << std::endl; pause();\n");
  shell.AwaitOutput("] 56", 2);
  kill(shell.pid(), SIGINT);
  shell.AwaitOutput("cell 4> ");
  shell.Type("\004");
  EXPECT_EQ(shell.Finish().status, 0);
}

TEST(Shell, CtrlCInTheCompilerLeavesNoFile) {
  Process shell({kShell}, kCache, Streams::kTerminal);
  shell.AwaitOutput("cell 1> ");
  // Only the assembler reads this, and it waits for a writer.
  const ScratchDir folder;
  const std::string pipe = folder.path() / "pipe";
  ASSERT_EQ(mkfifo(pipe.c_str(), 0600), 0);
  shell.Type(R"(if (true) { asm(".incbin \")" + pipe + "\\\"\"); }\n");
  const std::ofstream writer(pipe);
  shell.Type("\003");
  shell.AwaitOutput("cell 2> ");
  shell.Type("\004");
  shell.AwaitExit();
  EXPECT_TRUE(std::filesystem::is_empty(shell.tmpdir()));
  shell.Finish();
}

TEST(Shell, RefusesBadArguments) {
  for (const Words& arguments : {Words{"-n", "0"}, Words{"--gpus"}, Words{"/no/such/file"}}) {
    Words command{kShell};
    command.insert(command.end(), arguments.begin(), arguments.end());
    const Result result = Execute(command, kCache);
    EXPECT_EQ(result.status, 2);
    EXPECT_THAT(result.output, HasSubstr(arguments.back()));
  }
}

#ifdef RANKTEST_KERNEL
class Jupyter : public testing::Test {
 protected:
  void SetUp() override {
    if (ranktest::internal::FindProgram("jupyter-nbconvert").empty())
      GTEST_SKIP() << "there is no nbconvert";
    ASSERT_EQ(Execute({RANKTEST_KERNEL, "--install"}, variables).status, 0);
  }

  const ScratchDir folder;
  const Words variables{kCache[0], "JUPYTER_DATA_DIR=" + folder.path().string(),
                        "IPYTHONDIR=" + folder.path().string()};
};

TEST_F(Jupyter, RunsTheExampleNotebook) {
  const std::string example = SOURCE_DIR "/examples/shell/ddp.ipynb";
  const Result result = Execute(
      {"jupyter-nbconvert", "--execute", "--to=notebook", "--output-dir", folder.path(), example},
      variables);
  ASSERT_EQ(result.status, 0) << result.output;
  const auto notebook = nlohmann::json::parse(Contents(folder.path() / "ddp.ipynb"));
  std::string outputs;
  for (const auto& cell : notebook.at("cells"))
    outputs += cell.value("outputs", nlohmann::json()).dump();
  ExpectInOrder(outputs, {"[ranks 0-3] ", "Divergence", "Deadlock"});
  EXPECT_THAT(outputs, Not(HasSubstr("error:")));
}

TEST_F(Jupyter, IsInterruptedAndRestarted) {
  const Result result =
      Execute({"python3", SOURCE_DIR "/tests/scripts/interrupt_kernel.py"}, variables);
  EXPECT_EQ(result.status, 0) << result.output;
}
#endif

}  // namespace
}  // namespace outside::shell
