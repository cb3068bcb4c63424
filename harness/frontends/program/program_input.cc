#include "harness/frontends/program/program_input.h"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <thread>

#include "harness/support/os/signals.h"

namespace ranktest::internal {

// A rank has a process group of its own, which may not read the terminal.
ProgramInput::ProgramInput(bool may_read_terminal) {
  if (isatty(STDIN_FILENO) == 0) {
    ends_.theirs = Descriptor(fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, STDERR_FILENO + 1));
    start_ = lseek(STDIN_FILENO, 0, SEEK_CUR);
  } else if (may_read_terminal) {
    ends_ = MakeSocketPair();
  }
}

void ProgramInput::StartForwarding() {
  if (!ends_.ours) return;
  // With SIGTTIN blocked, a read in the background fails, and does not stop the run.
  const SignalsBlocked blocked;
  std::thread([rank = std::move(ends_.ours)] {
    std::array<char, 4096> buffer{};
    while (true) {
      // A read that has begun would take a line from a rank that has since got the terminal.
      if (!WaitReadable(STDIN_FILENO, std::chrono::hours(1))) continue;
      const ssize_t count = read(STDIN_FILENO, buffer.data(), buffer.size());
      if (count < 0 && tcgetpgrp(STDIN_FILENO) > 0) {
        std::this_thread::sleep_for(std::chrono::milliseconds(200));
      } else if (count <= 0 ||
                 !SendAll(rank.get(), {buffer.data(), static_cast<std::size_t>(count)})) {
        return;
      }
    }
  }).detach();
}

void ProgramInput::Rewind() const {
  if (start_ >= 0) lseek(STDIN_FILENO, start_, SEEK_SET);
}

}  // namespace ranktest::internal
