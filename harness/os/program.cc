#include "harness/os/program.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <sstream>

#include "harness/os/descriptor.h"
#include "harness/os/process.h"

namespace ranktest::internal {
namespace {

std::vector<char*> Pointers(std::vector<std::string>& words) {
  std::vector<char*> pointers(words.size() + 1);
  std::ranges::transform(words, pointers.begin(), [](std::string& word) { return word.data(); });
  return pointers;
}

}  // namespace

// Boost.Process would bring eight shared libraries, which each fork of a rank pays for. And
// posix_spawn cannot change the folder before glibc 2.29, which many clusters lack.
pid_t StartProgram(const ProgramStart& start) {
  std::vector<std::string> command = start.arguments;
  command.insert(command.begin(), start.program);
  std::vector<std::string> environment = start.environment;
  const std::vector<char*> argv = Pointers(command);
  const std::vector<char*> envp = Pointers(environment);
  Ends failure = MakePipe();
  const std::vector<int> inherited = NumberedEntries("/proc/self/fd");
  const pid_t pid = fork();
  if (pid < 0) ThrowErrno("start " + start.program);
  if (pid == 0) {
    for (const int fd : inherited) fcntl(fd, F_SETFD, fd > STDERR_FILENO ? FD_CLOEXEC : 0);
    if (dup2(start.input, STDIN_FILENO) >= 0 && dup2(start.output, STDOUT_FILENO) >= 0 &&
        dup2(start.output, STDERR_FILENO) >= 0 && chdir(start.working_dir.c_str()) == 0)
      execve(argv[0], argv.data(), envp.data());
    const auto error = static_cast<char>(errno);
    _exit(write(failure.theirs.get(), &error, 1) == 1 ? EXIT_FAILURE : 127);
  }
  failure.theirs = {};
  std::array<char, 1> error{};
  if (ReadSome(failure.ours.get(), error).empty()) return pid;
  Reap(pid, {});
  errno = static_cast<unsigned char>(error[0]);
  ThrowErrno("start " + start.program);
}

std::string OutputOf(const std::string& program, const std::vector<std::string>& arguments,
                     std::chrono::milliseconds patience) {
  using Clock = std::chrono::steady_clock;
  const auto deadline = Clock::now() + patience;
  const auto left = [&] {
    return std::chrono::ceil<std::chrono::milliseconds>(
        std::max(deadline - Clock::now(), Clock::duration::zero()));
  };
  const Descriptor null = Own(open("/dev/null", O_RDONLY | O_CLOEXEC), "open /dev/null");
  Ends pipe = MakePipe();
  // An empty environment: no translated messages, and no debuginfod server to be asked.
  const pid_t pid =
      StartProgram({program, arguments, {"LC_ALL=C"}, "/", null.get(), pipe.theirs.get()});
  pipe.theirs = {};
  std::string output;
  std::array<char, 4096> buffer{};
  while (WaitReadable(pipe.ours.get(), left())) {
    const std::string_view bytes = ReadSome(pipe.ours.get(), buffer);
    if (bytes.empty()) break;
    output += bytes;
  }
  Reap(pid, left());
  return output;
}

std::string FindProgram(const std::string& name) {
  const auto is_program = [](const std::filesystem::path& file) {
    return access(file.c_str(), X_OK) == 0 && !is_directory(file);
  };
  if (name.find('/') != std::string::npos)
    return is_program(name) ? std::filesystem::absolute(name).string() : "";
  const char* const path = std::getenv("PATH");
  std::istringstream folders(path == nullptr ? "/usr/bin" : path);
  for (std::string folder; std::getline(folders, folder, ':');) {
    const auto file = std::filesystem::path(folder) / name;
    if (is_program(file)) return std::filesystem::absolute(file);
  }
  return "";
}

}  // namespace ranktest::internal
