// What ctest starts for a distributed case, in place of a program that is slow to load. It has the
// case run by the program's warm process (ctest/warm_process.h), which the first case starts.
// Wherever that does not work, it becomes the program.
//
// Usage: ranktest_client KEY PROGRAM [ARGUMENT...]      (cases of one KEY share a warm process)
#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <csignal>
#include <cstdio>
#include <filesystem>
#include <optional>
#include <span>
#include <thread>

#include "harness/frontends/ctest/warm_match.h"
#include "harness/runner/launch/role.h"
#include "harness/runner/protocol/codec.h"
#include "harness/runner/protocol/send_message.h"
#include "harness/support/os/environment.h"
#include "harness/support/os/process.h"
#include "harness/support/os/program.h"
#include "harness/support/os/signals.h"
#include "harness/support/os/socket.h"

namespace ranktest::internal {

namespace {

// Process ids are unique only within their namespace.
std::string SocketName(const std::string& key) {
  return "ranktest-v1-" + std::to_string(getuid()) + "-" + std::to_string(getppid()) + "-" +
         std::to_string(std::hash<std::string>()(
             key + std::filesystem::read_symlink("/proc/self/ns/pid").string()));
}

// It is no descendant of this process, which ctest may kill with all of those.
void StartWarmProcess(const Descriptor& listener, const Descriptor& ctest, WarmRequest request) {
  const std::size_t spare = 1 + std::erase_if(request.environment, MayDifferFromWarmProcess);
  request.arguments.insert(request.arguments.end(), spare, kSpareArgument);
  request.environment.push_back(RoleVariable(Role::kWarmProcess));
  const Ends setup = MakeSocketPair();
  const Descriptor null = Own(open("/dev/null", O_WRONLY | O_CLOEXEC), "open /dev/null");
  SendDescriptor(setup.ours.get(), listener.get());
  SendDescriptor(setup.ours.get(), ctest.get());
  if (const pid_t child = Fork(); child != 0) {
    Reap(child, std::chrono::seconds(10));
    return;
  }
  try {
    // It gets none of ctest's pipes, for whose last copy ctest would wait.
    if (setsid() >= 0) {
      StartProgram({request.arguments.front(),
                    {request.arguments.begin() + 1, request.arguments.end()},
                    request.environment,
                    ".",
                    setup.theirs.get(),
                    null.get()});
    }
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the case then runs cold.
  }
  _exit(EXIT_SUCCESS);
}

// The first to take the name starts it. Until that one listens, others can neither take the name
// nor connect to it.
Descriptor ConnectToWarmProcess(const std::string& name, const Descriptor& ctest,
                                const WarmRequest& request) {
  const auto end = std::chrono::steady_clock::now() + std::chrono::seconds(2);
  while (std::chrono::steady_clock::now() < end) {
    if (const Descriptor listener = ListenAtName(name)) {
      StartWarmProcess(listener, ctest, request);
      break;
    }
    if (Descriptor server = ConnectToName(name)) return server;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return ConnectToName(name);
}

// The copy is in another session, which Ctrl-Z does not reach.
void PassSuspensionTo(pid_t pid) {
  static std::atomic<pid_t> copy;
  copy = pid;
  std::signal(SIGTSTP, [](int) {
    kill(copy, SIGTSTP);
    SuspendThisProcess();  // NOLINT(bugprone-signal-handler): it makes only system calls.
    kill(copy, SIGCONT);
  });
}

std::optional<Exited> RunWarm(const std::string& key, const WarmRequest& request) try {
  // A command that was copied from ctest's log has no ctest to end its warm process.
  const Descriptor ctest = WatchProcess(getppid());
  if (!ctest ||
      !ReadFile("/proc/" + std::to_string(getppid()) + "/comm").value_or("").starts_with("ctest"))
    return std::nullopt;
  const Descriptor server = ConnectToWarmProcess(SocketName(key), ctest, request);
  if (OwnUsersPeer(server.get()) == 0) return std::nullopt;
  const Descriptor folder = Own(open(".", O_PATH | O_CLOEXEC), "open the working folder");
  for (const int fd : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO, folder.get()}) {
    if (!SendDescriptor(server.get(), fd)) return std::nullopt;
  }
  SendMessage(server, request);
  std::array<char, 64> buffer{};
  FrameReader reader;
  const SavedSignalAction suspension(SIGTSTP);
  while (const auto answer = reader.Await([&] { return ReadSome(server.get(), buffer); })) {
    const Event event = DecodeEvent(answer->payload);
    if (const auto* exited = std::get_if<Exited>(&event)) return *exited;
    if (suspension.is_default()) PassSuspensionTo(std::get<CopyStarted>(event).pid);
  }
  return std::nullopt;
} catch (const std::exception&) {
  return std::nullopt;
}

int Run(const std::string& key, std::span<char*> command) {
  const std::optional<Exited> end =
      RunWarm(key, {{command.begin(), command.end()}, CurrentEnvironment()});
  if (!end) {
    execv(command.front(), command.data());
    std::perror(("ranktest: cannot start " + std::string(command.front())).c_str());
    return EXIT_FAILURE;
  }
  if (end->signal == 0) return end->status;
  std::signal(end->signal, SIG_DFL);
  std::raise(end->signal);
  return EXIT_FAILURE;
}

}  // namespace

}  // namespace ranktest::internal

int main(int argc, char** argv) {
  if (argc < 3) {
    std::fputs("ranktest_client is started by ctest, for ranktest_discover_tests.\n", stderr);
    return 2;
  }
  return ranktest::internal::Run(argv[1], {argv + 2, argv + argc});
}
