#include "harness/runner/launch/role.h"

#include <unistd.h>

#include <csignal>
#include <cstdlib>

#include "harness/support/base/text.h"
#include "harness/support/os/environment.h"
#include "harness/support/os/process.h"
#include "harness/support/os/program.h"
#include "harness/support/os/signals.h"

namespace ranktest::internal {

namespace {

// `command` is what goes before the program.
pid_t Spawn(Role role, std::vector<std::string> command, const Surroundings& surroundings,
            std::vector<std::string> environment, const Descriptor& channel, int output) {
  environment.push_back(RoleVariable(role));
  command.push_back(OwnProgram());
  if (!surroundings.arguments.empty())
    command.insert(command.end(), surroundings.arguments.begin() + 1, surroundings.arguments.end());
  return StartProgram({command.front(),
                       {command.begin() + 1, command.end()},
                       std::move(environment),
                       surroundings.start_dir.empty() ? "/" : surroundings.start_dir,
                       channel.get(),
                       output});
}

}  // namespace

pid_t SpawnForkServer(const Surroundings& surroundings, const Descriptor& channel) {
  return Spawn(Role::kForkServer, {}, surroundings, surroundings.environment, channel,
               STDERR_FILENO);
}

std::vector<std::string> WrapperOf(const Assignment& assignment) {
  std::vector<std::string> wrapper;
  if (IsWrapped(assignment.surroundings, assignment.rank))
    wrapper = assignment.surroundings.wrapper;
  for (std::string& word : wrapper)
    word = ReplaceAll(word, "{rank}", std::to_string(assignment.rank));
  return wrapper;
}

pid_t SpawnRank(const Assignment& assignment, const Descriptor& channel, int output) {
  return Spawn(assignment.surroundings.tests_after_mpi_init > 0 ? Role::kRankFromMain : Role::kRank,
               WrapperOf(assignment), assignment.surroundings, RankEnvironment(assignment), channel,
               output);
}

void SetRankApart() {
  SignalOnParentDeath(SIGKILL);
  LeaveProcessGroup();
  UnblockAllSignals();
}

Role TakeRole() {
  const char* const value = std::getenv(kRoleVariable);
  if (value == nullptr) return Role::kSupervisor;
  const std::string entry = kRoleVariable + ("=" + std::string(value));
  unsetenv(kRoleVariable);
  for (const Role role :
       {Role::kForkServer, Role::kRank, Role::kWarmProcess, Role::kRankFromMain}) {
    if (entry == RoleVariable(role)) return role;
  }
  return Role::kSupervisor;
}

}  // namespace ranktest::internal
