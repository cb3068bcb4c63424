// Catches the signals of a crash, so that the rank can say where it was.
#pragma once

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

// It gets the address that a SIGSEGV could not reach, and whether that was to be written. If it
// returns true, the access is tried again.
using FaultHandler = bool (*)(const void* address, bool write);

// `report` runs in the signal handler. Afterwards the process stays, with that thread halted,
// until it is killed: its peers then keep their connections, and their stacks show where they
// were. It dies as usual if a core dump is wanted. A handler that was there before is called next,
// and may recover. Children that the process forks, such as death tests, report nothing.
void InstallCrashHandler(void (*report)(const CrashReport&), FaultHandler on_fault, bool debugged);

// Reports signal 0 if the last report was not fatal, and its thread has since left the other
// handler, also by siglongjmp(). Call it now and then.
void ReportRecovery();

}  // namespace ranktest::internal
