#include "harness/os/program.h"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <filesystem>

#include <boost/asio/io_context.hpp>
#include <boost/process/v2/environment.hpp>
#include <boost/process/v2/process.hpp>
#include <boost/process/v2/start_dir.hpp>
#include <boost/process/v2/stdio.hpp>
#ifdef BOOST_PROCESS_V2_SEPARATE_COMPILATION
#include <boost/process/v2/src.hpp>
#endif

#include "harness/os/descriptor.h"
#include "harness/os/process.h"

namespace ranktest::internal {

namespace process = boost::process::v2;

pid_t StartProgram(const ProgramStart& start) {
  try {
    boost::asio::io_context context;
    process::process child(context, start.program, start.arguments,
                           process::process_stdio{start.input, start.output, start.output},
                           process::process_environment(start.environment),
                           process::process_start_dir(start.working_dir));
    const pid_t pid = child.id();
    child.detach();
    return pid;
  } catch (const boost::system::system_error& error) {
    throw std::runtime_error("cannot start " + start.program + ": " + error.code().message());
  }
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
  if (name.find('/') == std::string::npos)
    return process::environment::find_executable(name).string();
  return access(name.c_str(), X_OK) == 0 ? std::filesystem::absolute(name).string() : "";
}

}  // namespace ranktest::internal
