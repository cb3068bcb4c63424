#include "harness/runner/rank/broken_pipe.h"

#include <algorithm>
#include <array>
#include <csignal>
#include <string_view>

#include "harness/runner/rank/emulator.h"
#include "harness/support/base/text.h"
#include "harness/support/stacks/unwind.h"

namespace ranktest::internal {
namespace {

bool OnlyPassesWritesOn(std::string_view library) {
  constexpr auto kPrefixes = std::to_array<std::string_view>(
      {"libc.", "libc-", "libpthread", "libasan", "libtsan", "libclang_rt"});
  return StartsWithAny(library, kPrefixes);
}

void OnBrokenPipe(int signal) {
  const Addresses stack = InterruptedStack();
  const auto frames = stack.view();
  const auto writer = std::ranges::find_if_not(frames, OnlyPassesWritesOn, LibraryOf);
  // The emulator's stand-in for the C library may lie between.
  const auto is_gloos = [](std::uintptr_t frame) {
    return LibraryOf(frame).starts_with("libtorch") || LibraryOf(frame).starts_with("libgloo");
  };
  const std::ptrdiff_t depth = InstalledEmulator() != nullptr ? 2 : 1;
  if (std::any_of(writer, writer + std::min(depth, frames.end() - writer), is_gloos)) return;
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
