#include "harness/runner/supervisor/live_line.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <string_view>

namespace ranktest::internal {

void LiveLine::Show(const std::string& text) {
  const char* const kind = std::getenv("TERM");
  winsize size{};
  if (text == shown_ || kind == nullptr || std::string_view(kind) == "dumb" ||
      ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) != 0)
    return;
  shown_ = text;
  // A line that wraps could not be erased.
  std::printf("\r\033[K%.*s", (size.ws_col > 0 ? size.ws_col : 80) - 1, text.c_str());
  std::fflush(stdout);
}

}  // namespace ranktest::internal
