#include "harness/support/os/program.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <system_error>

#include <boost/version.hpp>
// The first version is header-only with this. The second would bring eight shared libraries, which
// each fork of a rank pays for.
#define BOOST_PROCESS_USE_STD_FS
#if BOOST_VERSION >= 108600
#include <boost/process/v1/args.hpp>
#include <boost/process/v1/child.hpp>
#include <boost/process/v1/exe.hpp>
#include <boost/process/v1/extend.hpp>
#include <boost/process/v1/posix.hpp>
#include <boost/process/v1/search_path.hpp>
#else
#include <boost/process.hpp>
#include <boost/process/extend.hpp>
#endif

#include "harness/support/os/descriptor.h"
#include "harness/support/os/process.h"

namespace ranktest::internal {

#if BOOST_VERSION >= 108600
namespace process = boost::process::v1;
#else
namespace process = boost::process;
#endif

pid_t StartProgram(const ProgramStart& start) try {
  std::vector<char*> environment;
  environment.reserve(start.environment.size() + 1);
  for (const std::string& entry : start.environment)
    environment.push_back(const_cast<char*>(entry.c_str()));
  environment.push_back(nullptr);
  const std::vector<int> inherited = NumberedEntries("/proc/self/fd");
  // Boost's own start_dir ignores a failure, and its limit_handles lists the descriptors in the
  // child, where a program with threads may not allocate.
  const auto prepare_child = [&](auto& executor) {
    executor.env = environment.data();
    for (const int fd : inherited) fcntl(fd, F_SETFD, fd > STDERR_FILENO ? FD_CLOEXEC : 0);
    if (start.before_exec) start.before_exec();
    if (chdir(start.working_dir.c_str()) == 0) return;
    executor.set_error(process::extend::get_last_error(), "chdir");
    _exit(EXIT_FAILURE);
  };
  // Left alone, Boost answers a fork that fails with a child whose id is -1.
  const auto fail = [](auto& /*executor*/, const std::error_code& error) {
    throw process::process_error(error);
  };
  process::child child(process::exe = start.program, process::args = start.arguments,
                       process::posix::fd.bind(STDIN_FILENO, start.input),
                       process::posix::fd.bind(STDOUT_FILENO, start.output),
                       process::posix::fd.bind(STDERR_FILENO, start.output),
                       process::extend::on_exec_setup = prepare_child,
                       process::extend::on_error = fail);
  child.detach();
  return child.id();
} catch (const process::process_error& error) {
  throw std::system_error(error.code(), "cannot start " + start.program);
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
  const std::filesystem::path given = name;
  const std::filesystem::path found =
      given.has_parent_path() ? process::search_path(given.filename(), {given.parent_path()})
                              : process::search_path(given);
  return found.empty() ? "" : std::filesystem::absolute(found);
}

}  // namespace ranktest::internal
