#include "harness/runner/rank/broken_pipe.h"

#include <algorithm>
#include <array>
#include <csignal>
#include <string_view>

#include "harness/support/stacks/unwind.h"

namespace ranktest::internal {
namespace {

bool OnlyPassesWritesOn(std::string_view library) {
  constexpr auto kPrefixes = std::to_array<std::string_view>(
      {"libc.", "libc-", "libpthread", "libasan", "libtsan", "libclang_rt"});
  return std::ranges::any_of(kPrefixes, [&](auto prefix) { return library.starts_with(prefix); });
}

void OnBrokenPipe(int signal) {
  const Addresses stack = InterruptedStack();
  const auto frames = stack.view();
  const auto writer = std::ranges::find_if_not(frames, OnlyPassesWritesOn, LibraryOf);
  if (writer != frames.end() && LibraryOf(*writer).starts_with("libtorch")) return;
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

}  // namespace

void SurviveBackendsBrokenPipes() {
  struct sigaction action{};
  if (sigaction(SIGPIPE, nullptr, &action) != 0 || action.sa_handler != SIG_DFL) return;
  action.sa_handler = OnBrokenPipe;
  action.sa_flags = SA_RESTART;
  sigaction(SIGPIPE, &action, nullptr);
}

}  // namespace ranktest::internal
