#include "harness/libraries/torch/c10d/numeric_names.h"

#include <dlfcn.h>
#include <netdb.h>

#include <atomic>

namespace ranktest::internal {
namespace {

std::atomic<int> scopes{0};

}  // namespace

NumericNames::NumericNames() { ++scopes; }
NumericNames::~NumericNames() { --scopes; }

}  // namespace ranktest::internal

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
extern "C" [[gnu::weak, gnu::visibility("default")]] int getnameinfo(
    const sockaddr* address, socklen_t address_size, char* host, socklen_t host_size, char* service,
    socklen_t service_size, int flags) {
  static const auto next =
      reinterpret_cast<decltype(&getnameinfo)>(dlsym(RTLD_NEXT, "getnameinfo"));
  if (ranktest::internal::scopes > 0) flags = (flags | NI_NUMERICHOST) & ~NI_NAMEREQD;
  return next(address, address_size, host, host_size, service, service_size, flags);
}
