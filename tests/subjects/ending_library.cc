// A shared library of the program's, with a static object that may go wrong when it is destroyed.

#include <cstdlib>

namespace {

struct AtExit {
  bool aborts = false;
  ~AtExit() {
    if (aborts) std::abort();
  }
} at_exit;

}  // namespace

// NOLINTNEXTLINE(misc-use-internal-linkage): own_main.cc calls it.
void AbortAtExit() { at_exit.aborts = true; }
