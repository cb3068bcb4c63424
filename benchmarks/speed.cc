// Times whole programs against their baselines, in alternation, and prints the medians.
//
// Usage: speed [PART...]      With no part it runs all, and `speed help` lists them.

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <fstream>
#include <numeric>

#include "harness/support/base/text.h"
#include "harness/support/os/program.h"
#include "tests/tools/subject.h"

namespace {

using outside::Words;
using ranktest::internal::ScratchDir;

outside::Result Run(const Words& command, const Words& variables = {}) {
  outside::Result result = outside::Execute(command, variables);
  if (result.status != 0) throw std::runtime_error(command[0] + " failed:\n" + result.output);
  return result;
}

double Seconds(const Words& command) {
  const auto start = std::chrono::steady_clock::now();
  Run(command, {"GTEST_OUTPUT="});
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

double Median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

struct Contender {
  const char* name;
  Words command;
};

// With the least and the greatest ratio of a round.
void Show(const char* name, const std::vector<double>& times, const std::vector<double>& baseline) {
  std::vector<double> ratios(times.size());
  std::ranges::transform(times, baseline, ratios.begin(), std::divides());
  std::printf("%-48s %7.3f s  ratio %.2f (%.2f to %.2f)\n", name, Median(times),
              Median(times) / Median(baseline), std::ranges::min(ratios), std::ranges::max(ratios));
}

// The first is the baseline.
void Compare(const std::vector<Contender>& contenders, int rounds) {
  std::vector<std::vector<double>> times(contenders.size());
  for (int round = 0; round < rounds; ++round) {
    for (std::size_t i = 0; i < contenders.size(); ++i)
      times[i].push_back(Seconds(contenders[i].command));
  }
  for (std::size_t i = 0; i < contenders.size(); ++i) Show(contenders[i].name, times[i], times[0]);
}

void CompareWithPlainLoop() {
  const std::string hundred = "--gtest_filter=Hundred/*";
  Compare({{"100 cases in the plain loop", {PLAIN_LOOP}},
           {"  on fresh ranks", {SMALL_CASES, hundred}},
           {"  with ncclAllReduce and no libtorch", {SMALL_CUDA_CASES}},
           {"  with reuse", {SMALL_CASES, hundred, "--ranktest_reuse"}},
           {"  the same calls in one case, with check=off",
            {SMALL_CASES, "--gtest_filter=One.*", "--ranktest_check=off"}},
           {"  start-up and exit, with no case", {SMALL_CASES, "--gtest_filter=-*"}},
           {"  with jobs=2", {SMALL_CASES, hundred, "--ranktest_jobs=2"}}},
          5);
}

void CompareUnderCtest() {
  const ScratchDir folder;
  const auto ctest = [&](const std::string& discovery) {
    const auto own = folder.path() / discovery;
    std::filesystem::create_directory(own);
    std::ofstream(own / "CTestTestfile.cmake")
        << "include([[" BENCHMARK_DIR "/small_cases_ranktest_" << discovery << ".cmake]])\n";
    return Words{CTEST, "--test-dir", own, "-L", "distributed", "--no-tests=error"};
  };
  Compare({{"100 cases under ctest, the binary once per case", ctest("2")},
           {"  from the warm process", ctest("1")}},
          1);
}

void CompareChecks() {
  const std::string filter = "--gtest_filter=Long.*";
  Compare({{"2,000 allreduces with check=off", {SMALL_CASES, filter, "--ranktest_check=off"}},
           {"  with the checks", {SMALL_CASES, filter}}},
          5);
}

// Without start-up, which GoogleTest spends on registering them.
void CompareCrowds() {
  const std::string filter = "--gtest_filter=Crowd.Allreduce/ws4/?:Crowd.Allreduce/ws4/??";
  std::map<int, std::vector<double>> times;
  for (int round = 0; round < 5; ++round) {
    for (const int crowd : {500, 50'000}) {
      std::vector<double> seconds;
      const outside::Result result = Run({SMALL_CASES, filter}, {"CROWD=" + std::to_string(crowd)});
      for (const auto& [name, one] : result.cases) {
        if (!name.ends_with("/0")) seconds.push_back(one.seconds);
      }
      times[crowd].push_back(std::reduce(seconds.begin(), seconds.end()) /
                             static_cast<double>(seconds.size()));
    }
  }
  Show("a case among 500", times[500], times[500]);
  Show("  among 50,000", times[50'000], times[500]);
}

void CompareWithEmulatedGpu() {
  const std::string hundred = "--gtest_filter=Hundred/*";
  Compare({{"100 cases on the CPU", {SMALL_CASES, hundred}},
           {"  on the emulated GPU", {SMALL_GPU_CASES, hundred}}},
          5);
}

void CompareWithMpirun() {
#ifdef MPI_ALLREDUCE
  const ScratchDir folder;
  const std::string empty = folder.path() / "empty";
  std::ofstream(empty + ".c")
      << "#include <mpi.h>\nint main() { MPI_Init(0, 0); return MPI_Finalize(); }\n";
  Run({"mpicc.openmpi", empty + ".c", "-o", empty}, {"PATH=/usr/bin:/bin"});
  Compare({{"an empty MPI program of four ranks, under mpirun",
            {"mpirun.openmpi", "--allow-run-as-root", "--oversubscribe", "--mca",
             "oob_tcp_if_include", "lo", "--mca", "btl", "self,vader", "-n", "4", empty}},
           {"  with NCCL and an allreduce, under ranktest-run",
            {RANKTEST_RUN, "-n", "4", MPI_ALLREDUCE}}},
          5);
#endif
}

void MeasureShell() {
#ifdef RANKTEST_SHELL
  const ScratchDir folder;
  const auto shell = [&](int cells) {
    const auto file = folder.path() / std::to_string(cells);
    std::ofstream out(file);
    for (int cell = 0; cell < cells; ++cell)
      out << "auto t" << cell << " = torch::ones({4}) * ranktest::Rank();\n";
    return Words{RANKTEST_SHELL, "-n", "4", file};
  };
  Run(shell(0));
  Compare({{"a second start of the shell", shell(0)}, {"  and 20 cells with tensors", shell(20)}},
          5);
#endif
}

void CompareSchedules() {
  const std::string one = "--gtest_filter=Hundred/*/0";
  Compare(
      {{"100 plain runs of one case", {SMALL_CASES, one, "--gtest_repeat=100"}},
       {"  5 times 20 schedules", {SMALL_CASES, one, "--gtest_repeat=5", "--ranktest_explore=20"}}},
      5);
}

void CompareCallsInFlight() {
  for (const std::string kind : {"Allreduces", "PolledReceives"}) {
    const auto seconds = [&](const std::string& calls) {
      std::vector<double> rounds(3);
      for (double& round : rounds) {
        round = Run({SMALL_CASES, "--ranktest_nccl_rules=off",
                     ("--gtest_filter=InFlight." + kind).append("/ws2/").append(calls)})
                    .only()
                    .seconds;
      }
      return Median(rounds);
    };
    const double few = seconds("4000");
    const double many = seconds("40000");
    std::printf("%s in flight: 4,000 in %.2f s, 40,000 in %.2f s, ratio %.1f\n", kind.c_str(), few,
                many, many / few);
  }
}

void CompareDevices() {
  for (const std::string width : {"16", "512"}) {
    const std::string filter = "--gtest_filter=Width/*/" + width;
    const std::string name = "an MLP of width " + width + " on the CPU";
    Compare({{name.c_str(), {GPU_WORK, filter, "--ranktest_backend=gloo"}},
             {"  on the emulated GPU", {GPU_WORK, filter}}},
            3);
  }
}

void CompareFrontEnds() {
  Compare({{"5,000 allreduces through Group()", {GPU_WORK, "--gtest_filter=*.ThroughTheGroup"}},
           {"  through ncclAllReduce", {GPU_WORK, "--gtest_filter=*.Raw"}}},
          5);
}

void MeasureGrowth() {
  for (const std::string kind :
       {"Slices", "PinnedCopies", "HostFunctions", "Streams", "Communicators"}) {
    std::map<std::string, std::vector<double>> seconds;
    std::map<std::string, std::string> threads;
    for (int round = 0; round < 5; ++round) {
      for (const std::string times : {"1", "10"}) {
        const outside::Case one =
            Run({GPU_WORK, ("--gtest_filter=Times/Growth." + kind).append("/*/").append(times)})
                .only();
        seconds[times].push_back(std::stod(one.properties.at("seconds")));
        threads[times] = one.properties.at("threads");
      }
    }
    Show((kind + ", ten times as many").c_str(), seconds["10"], seconds["1"]);
    std::printf("  %s threads, against %s\n", threads["10"].c_str(), threads["1"].c_str());
  }
}

void MeasureSizes() {
  for (int size = 2; size <= 128; size *= 2) {
    std::vector<double> seconds;
    std::vector<double> kib;
    for (int round = 0; round < 3; ++round) {
      const outside::Case one = Run({SMALL_CASES, "--gtest_filter=Sized.*",
                                     "--ranktest_world_sizes=" + std::to_string(size)})
                                    .only();
      seconds.push_back(one.seconds);
      kib.push_back(std::stod(one.properties.at("private_kib")));
    }
    std::printf("%3d ranks: %6.0f ms for a first case, %4.1f MiB of its own per rank\n", size,
                1000 * Median(seconds), Median(kib) / 1024);
  }
}

void CompareHeaders() {
  const ScratchDir folder;
  const auto compile = [&](const std::string& name, const std::string& text) {
    const auto file = folder.path() / (name + ".cc");
    std::ofstream(file) << text;
    const std::string flags = "@" BENCHMARK_DIR "/compile_flags.txt";
    return Words{COMPILER, flags, "-c", file, "-o/dev/null"};
  };
  const std::string test = "#include <ranktest/ranktest.h>\nDIST_TEST(A, B) { SUCCEED(); }\n";
  Compare({{"compiling one test with <gtest/gtest.h>",
            compile("plain", "#include <gtest/gtest.h>\nTEST(A, B) { SUCCEED(); }\n")},
           {"  with <ranktest/ranktest.h>", compile("core", test)},
           {"  and <ranktest/torch.h>", compile("torch", "#include <ranktest/torch.h>\n" + test)}},
          1);
}

// A project of one test, which is built, and then edited and built again.
void ComparePrecompiledWith(const std::string& compiler) {
  const ScratchDir folder;
  const auto source = folder.path() / "one_test.cc";
  std::filesystem::copy_file(SOURCE_DIR "/examples/allreduce_test.cc", source);
  const auto empty = folder.path() / "empty.cc";
  std::ofstream(empty).flush();
  std::ofstream(folder.path() / "CMakeLists.txt") << R"(cmake_minimum_required(VERSION 3.25)
project(edit CXX)
find_package(ranktest REQUIRED)
add_library(plain OBJECT one_test.cc)
add_library(precompiled OBJECT one_test.cc)
add_library(empty OBJECT empty.cc)
foreach(name IN ITEMS plain precompiled empty)
  target_link_libraries(${name} PRIVATE ranktest::ranktest)
  target_compile_options(${name} PRIVATE -g1)
endforeach()
ranktest_precompile(precompiled empty)
)";
  const std::string build = folder.path() / "build";
  Run({CMAKE, "--install", std::string(BENCHMARK_DIR) + "/..", "--prefix",
       folder.path() / "prefix"});
  Run({CMAKE, "-S", folder.path(), "-B", build, "-DCMAKE_CXX_COMPILER=" + compiler,
       "-DCMAKE_CXX_COMPILER_LAUNCHER=",
       "-DCMAKE_PREFIX_PATH=" + (folder.path() / "prefix").string()});
  Run({CMAKE, "--build", build, "--target", "precompiled"});
  std::map<std::string, std::vector<double>> times;
  for (int round = 0; round < 5; ++round) {
    for (const auto& file : {source, empty}) std::ofstream(file, std::ios::app) << "// An edit.\n";
    for (const std::string name : {"plain", "precompiled", "empty"})
      times[name].push_back(Seconds({CMAKE, "--build", build, "--target", name}));
  }
  std::printf("%s:\n", compiler.c_str());
  Show("recompiling one test", times["plain"], times["plain"]);
  Show("  with ranktest_precompile", times["precompiled"], times["plain"]);
  Show("  an empty file, with ranktest_precompile", times["empty"], times["plain"]);
}

void ComparePrecompiled() {
  ComparePrecompiledWith(COMPILER);
  const std::string clang = ranktest::internal::FindProgram("clang++");
  if (!clang.empty() && clang != COMPILER) ComparePrecompiledWith(clang);
}

}  // namespace

int main(int argc, char** argv) try {
  const std::map<std::string, void (*)()> parts{{"loop", CompareWithPlainLoop},
                                                {"ctest", CompareUnderCtest},
                                                {"checks", CompareChecks},
                                                {"flight", CompareCallsInFlight},
                                                {"sizes", MeasureSizes},
                                                {"compile", CompareHeaders},
                                                {"precompile", ComparePrecompiled},
                                                {"gpu", CompareDevices},
                                                {"gpu_cases", CompareWithEmulatedGpu},
                                                {"raw", CompareFrontEnds},
                                                {"growth", MeasureGrowth},
                                                {"explore", CompareSchedules},
                                                {"crowd", CompareCrowds},
                                                {"program", CompareWithMpirun},
                                                {"shell", MeasureShell}};
  Words all;
  for (const auto& [name, part] : parts) all.push_back(name);
  for (const std::string& name : argc > 1 ? Words(argv + 1, argv + argc) : all) {
    if (!parts.contains(name))
      throw std::runtime_error("Usage: speed [" + ranktest::internal::Join(all, "] [") + "]");
    parts.at(name)();
    std::fflush(stdout);
  }
} catch (const std::exception& error) {
  std::puts(error.what());
  return 1;
}
