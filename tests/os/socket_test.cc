#include "harness/os/socket.h"

#include <sys/wait.h>
#include <unistd.h>

#include <gtest/gtest.h>

namespace ranktest::internal {
namespace {

TEST(NamedSocket, TellsAnotherUsersProcessFromOurOwn) {
  const std::string name = "ranktest-test-" + std::to_string(getpid());
  const Descriptor listener = ListenAtName(name);
  const Descriptor own = ConnectToName(name);
  EXPECT_EQ(OwnUsersPeer(Accept(listener.get()).get()), getpid());

  constexpr uid_t kNobody = 65534;
  const pid_t child = fork();
  if (child == 0)
    _exit(geteuid() != kNobody && setuid(kNobody) == 0 && ConnectToName(name) ? 0 : 1);
  int status = 0;
  waitpid(child, &status, 0);
  if (status != 0) GTEST_SKIP() << "only root can become another user";
  EXPECT_EQ(OwnUsersPeer(Accept(listener.get()).get()), 0);
}

}  // namespace
}  // namespace ranktest::internal
