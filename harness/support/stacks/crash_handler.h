// Catches the signals of a crash, so that the rank can say where it was.
#pragma once

#include <csignal>
#include <cstdint>
#include <string_view>

#include "harness/support/stacks/unwind.h"

namespace ranktest::internal {

// Of an uncaught exception's text.
inline constexpr std::size_t kMaxExceptionBytes = std::size_t{32} << 10;

struct CrashReport {
  int signal;
  bool fatal;         // False if a handler that was there before gets the signal next.
  bool to_sanitizer;  // That handler is a sanitizer's, which will write its report and exit.
  const Addresses& stack;
  std::string_view exception;  // If an uncaught one led to the crash.
  bool near_null = false;      // It used an address in the first page.
};

#ifdef __x86_64__
inline constexpr bool kTellsWritesFromReads = true;
#else
inline constexpr bool kTellsWritesFromReads = false;  // Each fault then counts as a read.
#endif

// Whether a thread can be stepped over one instruction. A debugger would take that for its own.
bool CanStep();

// A SIGSEGV.
struct Fault {
  const void* address;
  bool write;
  const void* instruction;  // This and the next only where threads can be stepped.
  bool is_atomic;
};
enum class AfterFault : std::uint8_t { kCrash, kRetry, kStep };

// It sees each fault before anyone else.
struct FaultHandler {
  AfterFault (*explain)(const Fault&) = nullptr;
  void (*after_step)() = nullptr;
};

// `report` runs in the signal handler. Afterwards the process stays, with that thread halted,
// until it is killed: its peers then keep their connections, and their stacks show where they
// were. It dies as usual if a core dump is wanted. A handler that was there before is called next,
// and may recover. Children that the process forks, such as death tests, report nothing.
void InstallCrashHandler(void (*report)(const CrashReport&), FaultHandler on_fault, bool debugged);

// The signals that a FaultHandler needs.
inline bool IsFaultSignal(int signal) { return signal == SIGSEGV || signal == SIGTRAP; }
// For a stand-in of sigaction(). If the crash handler has this signal, the action becomes the one
// that it calls next, and the result is true.
bool PutBehindCrashHandler(int signal, const struct sigaction* action, struct sigaction* old);

// Reports signal 0 if the last report was not fatal, and its thread has since left the other
// handler, also by siglongjmp(). Call it now and then.
void ReportRecovery();

}  // namespace ranktest::internal
