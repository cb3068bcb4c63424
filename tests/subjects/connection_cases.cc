// Cases about the connections of ranks with a group: the program's own, and the harness's.

#include <netinet/in.h>
#include <sys/socket.h>

#include <fstream>

#include <ranktest/torch.h>

#include "harness/support/os/network.h"
#include "harness/support/os/process.h"
#include "harness/support/os/socket.h"

namespace connections {
namespace {

namespace internal = ranktest::internal;
using namespace std::chrono_literals;

// Forked ranks of all stages share it.
const internal::Port kCollector = internal::Listen(internal::kLoopback);

DIST_TEST(OwnSocket, DeliversWhatWasSentBeforeTheRankExits, Stages(1, 1)) {
  const auto note = ranktest::SharedDir() / "sent";
  std::vector<char> bytes(1 << 16);
  std::size_t sent = 0;
  if (ranktest::Stage() == 0) {
    const int fd = internal::Connect(internal::kLoopback, kCollector.number, 1min).Release();
    for (ssize_t n = 0; (n = send(fd, bytes.data(), bytes.size(), MSG_DONTWAIT)) > 0;)
      sent += static_cast<std::size_t>(n);
    std::ofstream(note) << sent;
    return;
  }
  std::ifstream(note) >> sent;
  ASSERT_GT(sent, bytes.size());
  const internal::Descriptor peer = internal::Accept(kCollector.socket.get());
  std::size_t received = 0;
  while (const std::size_t n = internal::ReadSome(peer.get(), bytes).size()) received += n;
  EXPECT_EQ(received, sent);
}

// As /proc/net/tcp writes both ends.
DIST_TEST(Shows, Connections, WorldSizes(3), Rendezvous("tcp")) {
  for (const int fd : internal::NumberedEntries("/proc/self/fd")) {
    sockaddr_in own{};
    socklen_t size = sizeof own;
    if (internal::PeerPort(fd) == 0) continue;
    getsockname(fd, reinterpret_cast<sockaddr*>(&own), &size);
    std::printf("connection 0100007F:%04X 0100007F:%04X\n", ntohs(own.sin_port),
                static_cast<unsigned>(internal::PeerPort(fd)));
  }
}

}  // namespace
}  // namespace connections
