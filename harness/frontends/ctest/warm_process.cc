#include "harness/frontends/ctest/warm_process.h"

#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdlib>
#include <list>
#include <optional>

#include "harness/frontends/ctest/warm_match.h"
#include "harness/runner/protocol/codec.h"
#include "harness/runner/protocol/send_message.h"
#include "harness/support/os/early_exit.h"
#include "harness/support/os/environment.h"
#include "harness/support/os/instrumentation.h"
#include "harness/support/os/loaded_files.h"
#include "harness/support/os/openmp.h"
#include "harness/support/os/process.h"
#include "harness/support/os/socket.h"
#include "harness/support/os/tuning.h"
#include "harness/support/stacks/threads.h"

namespace ranktest::internal {

namespace {

// So that a long run of ctest does not gather a warm process for every binary.
constexpr std::chrono::seconds kIdleLife{10};

struct Order {
  std::array<Descriptor, 4> descriptors;  // The standard streams, and the working folder.
  WarmRequest request;
};

struct Copy {
  pid_t pid = 0;
  Descriptor ended;
  Descriptor client;
};

std::optional<Order> ReadOrder(int client) try {
  Order order;
  for (Descriptor& descriptor : order.descriptors) {
    descriptor = ReceiveDescriptor(client);
    if (!descriptor) return std::nullopt;
  }
  std::array<char, 16384> buffer{};
  FrameReader reader;
  const auto frame = reader.Await([&] { return ReadSome(client, buffer); });
  if (!frame) return std::nullopt;
  order.request = DecodeWarmRequest(frame->payload);
  return order;
} catch (const std::exception&) {
  return std::nullopt;
}

void ExitAsCopy(int status) {
  FlushStreams();
  WriteCoverage();
  CheckForLeaks();
  _exit(status);
}

void BecomeCopy(const Order& order, pid_t client, std::span<char*> argv) {
  SignalOnParentDeath(SIGKILL);
  // The kernel does not suspend the warm process's group, which no shell could resume.
  LeaveProcessGroup();
  TakeAffinityOf(client);
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    dup2(order.descriptors.at(static_cast<std::size_t>(stream)).get(), stream);
  }
  if (fchdir(order.descriptors.back().get()) != 0) _exit(EXIT_FAILURE);
  ReplaceEnvironment(order.request.environment);
  static auto* const arguments = new std::vector<std::string>(order.request.arguments);
  for (std::size_t i = 0; i < argv.size(); ++i) argv[i] = arguments->at(i).data();
  EndExitWith(ExitAsCopy);
}

class WarmProcess {
 public:
  WarmProcess(const Descriptor& setup, std::span<char*> argv)
      : listener_(ReceiveDescriptor(setup.get())),
        ctest_ended_(ReceiveDescriptor(setup.get())),
        argv_(argv),
        own_{{argv.begin(), argv.end()}, CurrentEnvironment()},
        files_(argv.front()) {}

  // True in a copy.
  bool Run() {
    while (listener_ || !copies_.empty()) {
      std::vector<int> watched{ctest_ended_.get(), listener_.get()};
      for (const Copy& copy : copies_)
        watched.insert(watched.end(), {copy.ended.get(), copy.client.get()});
      const std::set<int> ready = WaitForAny(watched, kIdleLife);
      if (ready.contains(ctest_ended_.get()) || (ready.empty() && copies_.empty())) break;
      // A client that goes was killed, for its timeout or by the user.
      copies_.remove_if([&](const Copy& copy) {
        const bool over = ready.contains(copy.ended.get()) || ready.contains(copy.client.get());
        if (over) End(copy);
        return over;
      });
      if (ready.contains(listener_.get()) && Admit(Accept(listener_.get()))) return true;
    }
    for (const Copy& copy : copies_) End(copy);
    return false;
  }

 private:
  // True in a copy.
  bool Admit(Descriptor client) {
    const pid_t client_pid = OwnUsersPeer(client.get());
    // A library's threads would be missing in a copy. ThreadSanitizer starts one in each copy,
    // which could then not fork its ranks.
    if (client_pid == 0 || ThreadIds().size() > 1 || UnderThreadSanitizer()) return false;
    std::optional<Order> order = ReadOrder(client.get());
    if (!order) return false;
    if (files_.Changed()) {
      // The next case starts a new warm process.
      listener_ = {};
      return false;
    }
    auto arguments = ArgumentsForCopy(own_, order->request);
    if (!arguments) return false;
    order->request.arguments = std::move(*arguments);
    if (++served_ == 3) CollapseHeap();
    const pid_t pid = fork();
    if (pid == 0) BecomeCopy(*order, client_pid, argv_);
    if (pid <= 0) return pid == 0;
    SendMessage(client, Event(CopyStarted{pid}));
    copies_.push_back({pid, WatchProcess(pid), std::move(client)});
    return false;
  }

  static void End(const Copy& copy) {
    kill(copy.pid, SIGKILL);
    int status = 0;
    if (waitpid(copy.pid, &status, 0) != copy.pid) return;
    RemoveOpenMpMarker(copy.pid);
    SendMessage(copy.client, Event(WIFEXITED(status) ? Exited{WEXITSTATUS(status), 0}
                                                     : Exited{0, WTERMSIG(status)}));
  }

  Descriptor listener_;
  Descriptor ctest_ended_;
  std::span<char*> argv_;
  WarmRequest own_;
  LoadedFiles files_;
  std::list<Copy> copies_;
  int served_ = 0;
};

}  // namespace

void ServeCtest(Descriptor setup, std::span<char*> argv) {
  PrepareEarlyExits();
  if (WarmProcess(std::exchange(setup, {}), argv).Run()) return;
  RemoveOpenMpMarker(getpid());
  _exit(EXIT_SUCCESS);
}

}  // namespace ranktest::internal
