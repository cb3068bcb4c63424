// Takes the calling thread's stack as addresses, in ways that are safe in a signal handler.
#pragma once

#include <dlfcn.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

namespace ranktest::internal {

struct Addresses {
  std::array<std::uintptr_t, 96> values{};
  std::size_t size = 0;

  std::span<const std::uintptr_t> view() const { return {values.data(), size}; }
};

// From here on, this thread's stacks end at the caller of this function: what lies further out is
// how the process became a rank.
void MarkStackBottom(const void* frame);

Addresses CurrentStack();
// In a signal handler: the stack of the code that the signal interrupted.
Addresses InterruptedStack();

// Whether the calling thread is within that function.
bool IsWithin(const void* function);
// The same for the exported function of this mangled name. It is inline, since dlsym() finds only
// what its caller's library could link.
[[gnu::always_inline]] inline bool IsCalledFrom(const char* symbol) {
  return IsWithin(dlsym(RTLD_DEFAULT, symbol));
}

// The file name, without its folder, of the library that holds this code. Empty for the program.
std::string_view LibraryOf(std::uintptr_t address);

// For a process whose stacks another program reads. The text must last.
void NameProgramInStacks(const char* path);

// Appends one line per address, "<hexadecimal offset> <module's path>", which means the same in
// any process. The program has an empty path, unless it was named. Stops rather than let `out` grow
// past `limit`.
void AppendPortableStack(std::span<const std::uintptr_t> addresses, std::size_t limit,
                         std::string& out);
std::string PortableStack(std::span<const std::uintptr_t> addresses);

// Takes the innermost frames that lie outside some modules, without unwinding any further.
class CallerFinder {
 public:
  explicit CallerFinder(bool (*skip_module)(std::string_view path));

  // Unwinding takes microseconds. A stack that has been seen before is known by its depth and by
  // the return addresses that lie in it.
  struct KnownStack {
    std::size_t count;
    std::vector<std::pair<const std::uintptr_t*, std::uintptr_t>> returns;
    std::vector<std::uintptr_t> found;
  };
  using KnownStacks = std::unordered_map<const void*, std::deque<KnownStack>>;

  // In a script, its frames instead. The result lasts until the next call with `known`.
  const std::vector<std::uintptr_t>& Find(std::size_t count, KnownStacks& known) const;

 private:
  std::vector<std::pair<std::uintptr_t, std::uintptr_t>> skipped_;
};

// Making one touches a page of every library, so forked ranks inherit it. It skips the libraries
// that tests stand on, as far as they were loaded at the first call.
const CallerFinder& SharedCallerFinder();

}  // namespace ranktest::internal
