#include "harness/support/os/socket.h"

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

  if (geteuid() != 0) GTEST_SKIP() << "only root can become another user";
  constexpr uid_t kNobody = 65534;
  const pid_t child = fork();
  if (child == 0) _exit(setuid(kNobody) == 0 && SendAll(ConnectToName(name).get(), "x") ? 0 : 1);
  int status = -1;
  waitpid(child, &status, 0);
  ASSERT_EQ(status, 0);
  const Descriptor other = Accept(listener.get());
  ASSERT_EQ(BytesWaiting(other.get()), 1);
  EXPECT_EQ(OwnUsersPeer(other.get()), 0);
}

}  // namespace
}  // namespace ranktest::internal
