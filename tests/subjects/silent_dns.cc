// Runs a command on a host of its own, which has only IPv4 loopback, whose name does not resolve,
// and whose name server never answers. Prints how many queries that server got.

#include <net/if.h>
#include <netinet/in.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <cstring>
#include <fstream>
#include <string>

namespace {

bool Replace(const std::string& name, const char* contents) {
  std::ofstream(name) << contents;
  return mount(name.c_str(), ("/etc/" + name).c_str(), nullptr, MS_BIND, nullptr) == 0;
}

bool Isolate() {
  return unshare(CLONE_NEWNET | CLONE_NEWNS | CLONE_NEWUTS) == 0 &&
         mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) == 0 &&
         sethostname("nameless", 8) == 0 && Replace("hosts", "") &&
         Replace("resolv.conf", "nameserver 127.0.0.1\noptions timeout:1 attempts:1\n");
}

}  // namespace

int main(int /*argc*/, char** argv) {
  if (!Isolate()) return 77;
  std::ofstream("/proc/sys/net/ipv6/conf/all/disable_ipv6") << 1;
  const int server = socket(AF_INET, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
  ifreq loopback{};
  std::memcpy(loopback.ifr_name, "lo", 3);
  loopback.ifr_flags = IFF_UP;
  const sockaddr_in address{AF_INET, htons(53), {htonl(INADDR_LOOPBACK)}, {}};
  if (ioctl(server, SIOCSIFFLAGS, &loopback) != 0 ||
      bind(server, reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0) {
    return 1;
  }

  if (fork() == 0) _exit(execvp(argv[1], argv + 1));
  int status = 0;
  wait(&status);
  int queries = 0;
  for (std::array<char, 512> query{}; recv(server, query.data(), query.size(), 0) >= 0;) ++queries;
  std::printf("%d name look-ups\n", queries);
  return status == 0 ? 0 : 1;
}
