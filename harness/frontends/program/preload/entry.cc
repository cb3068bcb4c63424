// Where the emulator enters a program that makes no call to it: before the C library's functions
// that start and end one.

#include <dlfcn.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <string>

#include "harness/frontends/program/preload/program_rank.h"
#include "harness/support/stacks/unwind.h"

namespace ranktest::internal {
namespace {

using Main = int (*)(int, char**, char**);
Main programs_main = nullptr;

template <typename Function>
Function* Next(Function* /*own*/, const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name));
}

int RunMain(int argc, char** argv, char** environment) {
  MarkStackBottom(__builtin_frame_address(0));
  const int status = programs_main(argc, argv, environment);
  BeforeExit(status, "returned " + std::to_string(status) + " from main()", false);
  return status;
}

std::string ExitedWith(int status) { return "exited with status " + std::to_string(status); }

// glibc passes constructors the arguments of main(). Handlers run in the reverse of their order, so
// this one comes after the program's, and after the destructors of its libraries.
[[gnu::constructor]] void OnLoad(int /*argc*/, char** argv) {
  OnProgramLoaded(argv);
  on_exit(
      [](int status, void* /*argument*/) {
        BeforeExit(status, ExitedWith(status), true);
        AtLastMoment(status);
      },
      nullptr);
}

}  // namespace

// NOLINTBEGIN(misc-use-internal-linkage)
int StartMain(Main main, int argc, char** argv, void* init, void* fini, void* rtld_fini,
              void* stack) __asm__("__libc_start_main");
int StartMain(Main main, int argc, char** argv, void* init, void* fini, void* rtld_fini,
              void* stack) {
  programs_main = main;
  BeforeMain();
  return Next(StartMain, "__libc_start_main")(RunMain, argc, argv, init, fini, rtld_fini, stack);
}

// A failure is told before any destructor runs, since one may hang.
void Exit(int status) __asm__("exit");
void Exit(int status) {
  BeforeExit(status, ExitedWith(status), true);
  Next(Exit, "exit")(status);
}

void ExitAtOnce(int status) __asm__("_exit");
void ExitAtOnce(int status) {
  AtLastMoment(status);
  syscall(SYS_exit_group, status);
}
void ExitAtOnceInC(int status) __asm__("_Exit");
void ExitAtOnceInC(int status) { ExitAtOnce(status); }

// Programs tell by this which ranks share a node, and so which GPU is theirs.
int GetHostName(char* name, std::size_t room) __asm__("gethostname");
int GetHostName(char* name, std::size_t room) {
  const std::string node = OwnEmulatedNode();
  if (node.empty()) return Next(GetHostName, "gethostname")(name, room);
  if (node.size() >= room) return errno = ENAMETOOLONG, -1;
  name[node.copy(name, room)] = '\0';
  return 0;
}

// The linker sends the emulator's own static objects here. They are in use to the last moment.
int KeepForEver(void (*destroy)(void*), void* object, void* library) __asm__("__wrap___cxa_atexit");
int KeepForEver(void (* /*destroy*/)(void*), void* /*object*/, void* /*library*/) { return 0; }
// NOLINTEND(misc-use-internal-linkage)

}  // namespace ranktest::internal
