// In a process that is an interpreter, a thread's place is that of its script, and not that of the
// machine's code.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "harness/support/stacks/frame.h"
#include "harness/support/stacks/unwind.h"

namespace ranktest::internal {

// Tells a script's frame from an address. The other bits are the interpreter's.
inline constexpr std::uintptr_t kScriptFrame = std::uintptr_t{1} << 63;

struct ScriptFrame {
  std::string_view function;
  std::string_view file;
  int line = 0;
  bool is_library = false;
};

// Both must be safe in a signal handler.
struct Interpreter {
  // Of the calling thread, innermost first. Empty if it runs no script.
  Addresses (*stack)() = nullptr;
  // Passes the frame to AppendScriptFrame().
  void (*append)(std::uintptr_t frame, std::size_t limit, std::string& out) = nullptr;
};
// Set it before a second thread starts.
inline Interpreter& TheInterpreter() {
  static Interpreter interpreter;
  return interpreter;
}

// The calling thread's stack as a report shows it: the script's, or else `native`.
Addresses StackToShow(const Addresses& native);

// As a line of a RawStack. It adds nothing rather than let `out` grow past `limit`.
void AppendScriptFrame(const ScriptFrame& frame, std::size_t limit, std::string& out);
// Nothing for a line with an address.
std::optional<Frame> ReadScriptFrame(const std::string& line);

}  // namespace ranktest::internal
