// What the harness takes for granted of libtorch and of how it is linked, though nobody promises
// it.

#include <arpa/inet.h>
#include <dlfcn.h>
#include <netdb.h>

#include <array>

#include <ranktest/torch.h>

#include "harness/libraries/torch/backend_adapter.h"
#include "harness/libraries/torch/c10d/numeric_names.h"

namespace assumptions {
namespace {

TEST(Assumption, LibrariesCallTheProgramsOwnGetnameinfo) {
  const auto found = reinterpret_cast<decltype(&getnameinfo)>(dlsym(RTLD_DEFAULT, "getnameinfo"));
  sockaddr_in loopback{};
  loopback.sin_family = AF_INET;
  loopback.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
  std::array<char, NI_MAXHOST> host{};
  const ranktest::internal::NumericNames numeric;
  found(reinterpret_cast<sockaddr*>(&loopback), sizeof loopback, host.data(), host.size(), nullptr,
        0, NI_NAMEREQD);
  EXPECT_STREQ(host.data(), "127.0.0.1")
      << "A TCPStore would ask the name server. harness/libraries/torch/c10d/numeric_names.cc "
         "relies on the "
         "linker exporting its getnameinfo().";
}

#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"  // Wrongly, in libtorch's addCallback().
#endif

TEST(Assumption, AFutureKeepsItsCallbacksInAMember) {
  const auto future = c10::make_intrusive<c10::ivalue::Future>(c10::NoneType::get());
  EXPECT_FALSE(ranktest::internal::HasCallbacks(*future));
  future->addCallback([](c10::ivalue::Future&) {});
  EXPECT_TRUE(ranktest::internal::HasCallbacks(*future))
      << "HasCallbacks() in harness/libraries/torch/backend_adapter.cc reads Future::callbacks_.";
}

}  // namespace
}  // namespace assumptions
