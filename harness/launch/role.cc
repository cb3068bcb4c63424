#include "harness/launch/role.h"

#include <cstdlib>
#include <string_view>
#include <utility>

#include "harness/os/process.h"
#include "harness/os/program.h"

namespace ranktest::internal {
namespace {

constexpr const char* kVariable = "RANKTEST_INTERNAL_ROLE";

}  // namespace

pid_t Spawn(Role role, const Surroundings& surroundings, std::vector<std::string> environment,
            const Descriptor& channel, int output) {
  environment.push_back(std::string(kVariable) + (role == Role::kKeeper ? "=keeper" : "=rank"));
  std::vector<std::string> arguments = surroundings.arguments;
  if (!arguments.empty()) arguments.erase(arguments.begin());
  return StartProgram({OwnProgram(), arguments, std::move(environment),
                       surroundings.start_dir.empty() ? "/" : surroundings.start_dir, channel.get(),
                       output});
}

Role TakeRole() {
  const char* const value = std::getenv(kVariable);
  if (value == nullptr) return Role::kSupervisor;
  const Role role = std::string_view(value) == "keeper" ? Role::kKeeper : Role::kRank;
  unsetenv(kVariable);
  return role;
}

}  // namespace ranktest::internal
