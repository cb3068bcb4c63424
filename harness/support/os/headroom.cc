#include "harness/support/os/headroom.h"

#include <sys/eventfd.h>

#include <cerrno>
#include <future>
#include <thread>
#include <vector>

#include "harness/support/os/descriptor.h"

namespace ranktest::internal {

std::error_code TryToTake(int descriptors, int threads) try {
  std::vector<Descriptor> taken;
  while (descriptors-- > 0) {
    if (!taken.emplace_back(eventfd(0, EFD_CLOEXEC))) return {errno, std::generic_category()};
  }
  std::vector<std::jthread> started;
  // Its end lets the threads end, before they are joined.
  std::promise<void> alive;
  const std::shared_future<void> end = alive.get_future();
  while (threads-- > 0) started.emplace_back([end] { end.wait(); });
  return {};
} catch (const std::system_error& error) {
  return error.code();
} catch (const std::bad_alloc&) {
  return std::make_error_code(std::errc::not_enough_memory);
}

}  // namespace ranktest::internal
