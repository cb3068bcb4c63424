#include "harness/runner/launch/program_link.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <sstream>

#include "harness/runner/launch/role.h"
#include "harness/runner/protocol/send_message.h"
#include "harness/support/os/program.h"

namespace ranktest::internal {
namespace {

constexpr const char* kLinkVariable = "RANKTEST_INTERNAL_LINK";

std::uint64_t InodeOf(int descriptor) {
  struct stat status{};
  return fstat(descriptor, &status) == 0 ? status.st_ino : 0;
}

}  // namespace

pid_t SpawnProgram(const Assignment& assignment, const Descriptor& channel, int output) {
  // Scripts use the low numbers by name.
  constexpr int kLowestNumber = 100;
  const Surroundings& around = assignment.surroundings;
  const Descriptor inherited = Own(fcntl(channel.get(), F_DUPFD_CLOEXEC, kLowestNumber), "dup");
  const Descriptor null = Own(open("/dev/null", O_RDONLY | O_CLOEXEC), "open /dev/null");
  std::filesystem::create_directories(assignment.folder);
  std::vector<std::string> environment = RankEnvironment(assignment);
  std::ostringstream link;
  link << kLinkVariable << '=' << inherited.get() << ' ' << InodeOf(inherited.get()) << ' '
       << getpid() << ' ' << assignment.folder << "/claim" << assignment.rank;
  environment.push_back(link.str());
  std::vector<std::string> command = WrapperOf(assignment);
  for (const auto* words : {&around.interpreter, &around.program})
    command.insert(command.end(), words->begin(), words->end());
  return StartProgram(
      {Contains(command.front(), "/") ? command.front() : FindProgram(command.front()),
       {command.begin() + 1, command.end()},
       std::move(environment),
       around.start_dir,
       assignment.rank == 0 && around.input >= 0 ? around.input : null.get(),
       output,
       [&] {
         fcntl(inherited.get(), F_SETFD, 0);
         SetRankApart();
       }});
}

std::optional<ProgramLink> ProgramLink::Find() {
  const char* const value = std::getenv(kLinkVariable);
  std::istringstream words(value == nullptr ? "" : value);
  ProgramLink link;
  words >> link.channel >> link.inode >> link.rank_parent >> std::ws;
  return std::getline(words, link.claim_file, '\0') ? std::optional(link) : std::nullopt;
}

bool ProgramLink::IsOutermost() const { return getppid() == rank_parent && getpgrp() == getpid(); }

bool ProgramLink::IsOpen() const { return InodeOf(channel) == inode; }

bool ProgramLink::Claim() const {
  if (mkdir(claim_file.c_str(), S_IRWXU) != 0) return false;
  fcntl(channel, F_SETFD, FD_CLOEXEC);
  return true;
}

void ProgramLink::Refuse(const std::string& reason) const {
  if (IsOpen()) {
    SendMessage(Descriptor(channel), Event(SetupFailed{reason}));
  } else {
    std::fprintf(stderr, "ranktest: %s\n", reason.c_str());
    // The outermost process then cannot finish in the rank's place, and so the case cannot pass.
    Claim();
  }
  _exit(2);
}

}  // namespace ranktest::internal
