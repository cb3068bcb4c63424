#include "harness/frontends/shell/cell_compiler.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <fstream>

#include "harness/support/base/text.h"
#include "harness/support/os/descriptor.h"
#include "harness/support/os/environment.h"
#include "harness/support/os/program.h"
#include "harness/support/os/scratch_dir.h"

namespace ranktest::internal {
namespace {

namespace fs = std::filesystem;

// Returns what it printed if it failed, and otherwise nothing.
std::string RunClang(const std::string& clang, const std::vector<std::string>& arguments,
                     const std::function<void()>& each_second) {
  // When it is interrupted, it leaves the object file that it would have linked.
  const ScratchDir folder;
  std::vector<std::string> environment = CurrentEnvironment();
  std::erase_if(environment, [](const std::string& entry) { return entry.starts_with("TMPDIR="); });
  environment.push_back("TMPDIR=" + folder.path().string());
  const Descriptor null = Own(open("/dev/null", O_RDONLY | O_CLOEXEC), "open /dev/null");
  Ends pipe = MakePipe();
  const pid_t pid = StartProgram(
      {clang, arguments, environment, fs::current_path(), null.get(), pipe.theirs.get()});
  pipe.theirs = {};
  std::string output;
  std::array<char, 4096> buffer{};
  for (std::string_view bytes = " "; !bytes.empty(); output += bytes) {
    while (!WaitReadable(pipe.ours.get(), std::chrono::seconds(1))) each_second();
    bytes = ReadSome(pipe.ours.get(), buffer);
  }
  int status = 0;
  while (waitpid(pid, &status, 0) < 0 && errno == EINTR) {
  }
  if (WIFSIGNALED(status)) return "The compiler was interrupted.\n";
  return status == 0 ? "" : output + (output.empty() ? "The compiler has failed.\n" : "");
}

std::string StateOf(const std::string& file) {
  struct stat status{};
  return stat(file.c_str(), &status) != 0
             ? "-"
             : std::to_string(status.st_mtime) + "," + std::to_string(status.st_size);
}

}  // namespace

fs::path ShellCacheDir() {
  Variables variables = ByName(CurrentEnvironment());
  if (!variables["RANKTEST_CACHE_DIR"].empty())
    return fs::absolute(variables["RANKTEST_CACHE_DIR"]) / "shell";
  return fs::absolute(variables["XDG_CACHE_HOME"].empty() ? variables["HOME"] + "/.cache"
                                                          : variables["XDG_CACHE_HOME"]) /
         "ranktest/shell";
}

// The file has clang, the folder of ranktest's headers, and then a flag on each line.
CellCompiler::CellCompiler(const fs::path& home, bool with_gpu) {
  std::vector<std::string> lines = Split(ReadFile(home / "cell_flags.txt").value_or(""), '\n');
  std::erase(lines, "");
  if (lines.size() < 2)
    throw std::runtime_error("cannot read " + (home / "cell_flags.txt").string() + ".");
  clang_ = lines[0];
  const fs::path headers = fs::weakly_canonical(home / lines[1]);
  header_ = headers / "ranktest/detail/cell.h";
  if (with_gpu) flags_ = {"-DUSE_C10D_NCCL", "-I" + (headers / "ranktest/emulated").string()};
  flags_.push_back("-I" + headers.string());
  for (auto line = lines.begin() + 2; line != lines.end(); ++line)
    flags_.push_back(ReplaceAll(*line, "<home>", home.string()));
  const std::size_t key = std::hash<std::string>()(clang_ + StateOf(clang_) + Join(flags_, "\n"));
  unit_ = ShellCacheDir() / ("v1-" + std::to_string(key) + ".pcm");
}

std::string CellCompiler::Stamp(const fs::path& list) const {
  std::string states;
  for (const std::string& line : Split(ReadFile(list).value_or(""), '\n')) states += StateOf(line);
  return std::to_string(std::hash<std::string>()(states + StateOf(unit_)));
}

void CellCompiler::Prepare(const Progress& progress) {
  const std::string list = unit_.string() + ".headers";
  const std::string stamp = unit_.string() + ".stamp";
  if (fs::exists(unit_) && ReadFile(stamp) == Stamp(list)) return;
  progress("Compiling libtorch's headers into " + unit_.parent_path().string() +
           ", once. It takes about half a minute");
  fs::create_directories(unit_.parent_path());
  // Another shell may be doing the same.
  const ScratchDir scratch(unit_.parent_path());
  std::vector<std::string> arguments = flags_;
  arguments.insert(arguments.end(), {"-fmodule-header=user", header_, "-o", scratch.path() / "unit",
                                     "-Xclang", "-sys-header-deps", "-Xclang",
                                     "-header-include-file", "-Xclang", scratch.path() / "list"});
  const std::string errors = RunClang(clang_, arguments, [&] { progress("."); });
  progress("\n");
  if (!errors.empty()) throw std::runtime_error("cannot compile " + header_ + ":\n" + errors);
  std::ofstream(scratch.path() / "list", std::ios::app) << header_;
  fs::rename(scratch.path() / "unit", unit_);
  fs::rename(scratch.path() / "list", list);
  std::ofstream(stamp) << Stamp(list);
}

void CellCompiler::AddIncludeFolder(const fs::path& folder) {
  own_flags_.push_back("-I" + folder.string());
}

std::vector<std::string> CellCompiler::flags() const {
  std::vector<std::string> all = flags_;
  all.insert(all.end(), own_flags_.begin(), own_flags_.end());
  all.insert(all.end(), {"-iquote", fs::current_path(), "-fmodule-file=" + unit_.string()});
  return all;
}

std::string CellCompiler::Compile(const std::string& source, const fs::path& library) const {
  const fs::path file = fs::path(library).replace_extension(".cc");
  if (!(std::ofstream(file) << source << std::flush))
    throw std::runtime_error("cannot write " + file.string() + ".");
  std::vector<std::string> arguments = flags();
  // The ranks have all the libraries already. After -g1, -gdwarf-4 would turn on full debug
  // information, which doubles a cell's time.
  arguments.insert(arguments.end(),
                   {"-gdwarf-4", "-g1", "-fdebug-compilation-dir=.", "-ferror-limit=5", "-shared",
                    "-nodefaultlibs", file, "-o", library});
  return RunClang(clang_, arguments, [] {});
}

}  // namespace ranktest::internal
