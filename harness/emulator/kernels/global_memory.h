// The allocations that one launch uses, and which of their bytes each line has used.
#pragma once

#include <map>
#include <set>
#include <tuple>
#include <vector>

#include "harness/emulator/kernels/launch.h"
#include "harness/emulator/kernels/marks.h"

namespace ranktest::internal::ptx {

class GlobalMemory {
 public:
  // The allocation that an instruction has used last.
  struct Window {
    U64 begin = 0;
    U64 bytes = 0;
    char* data = nullptr;
    Marks* marks = nullptr;
    const std::shared_ptr<gpu::Allocation>* allocation = nullptr;
    bool host_may_use = false;
    // By this launch, as far as is known by now. Only then can its threads race on it.
    const bool* is_written = nullptr;
  };

  GlobalMemory(const Kernel& kernel, const Launch& launch, Device& device)
      : kernel_(kernel), launch_(launch), device_(device), windows_(kernel.origins.size()) {}

  const Window& LastWindow(const MemoryAccess& access) const { return windows_[access.number]; }
  // It holds the address. Throws a Fault.
  const Window& WindowAt(const Instruction& instruction, U64 address) {
    Window& window = windows_[instruction.access.number];
    if (address - window.begin >= window.bytes) Move(window, instruction, address);
    return window;
  }
  // Throws the Fault for an access that begins in the window and does not fit.
  [[noreturn]] static void FailPastTheEnd(const MemoryAccess& access,
                                          const gpu::Allocation& allocation, U64 address);

  // Another launch that polls may see this one's progress before its end. What comes before a fence
  // is then in order for it, and so are the reads before any strong write.
  void NoteFence();
  void NoteStrongWrite() { last_strong_write_ = ++events_; }
  // Tells the device of a word that the host may be polling, unless it has just done so.
  void BeforeFlag(const Instruction& instruction, const Window& window, U64 address);
  void BeforePoll(const Window& window, U64 begin, U64 end);

  // What has been used since the last call. Unless the launch `has_ended`, all of it is early.
  gpu::Operands TakeUses(bool has_ended);

 private:
  struct Use {
    std::shared_ptr<gpu::Allocation> allocation;
    Marks marks;
    U64 first_event;
  };
  struct Known {
    std::shared_ptr<gpu::Allocation> allocation;
    gpu::Loans loans;
    bool is_written;
  };
  // The allocation, the line, and whether it writes and is strong.
  using Key = std::tuple<U64, U32, bool, bool>;

  U64 PointerAt(int origin) const;
  void Move(Window& window, const Instruction& instruction, U64 address);
  void CheckOrigin(const Window& window, const MemoryAccess& access, U64 address);

  const Kernel& kernel_;
  const Launch& launch_;
  Device& device_;
  std::vector<Window> windows_;
  // By their ends.
  std::map<U64, Known> allocations_;
  std::map<Key, Use> uses_;
  U64 events_ = 0;
  U64 last_fence_ = 0;
  U64 last_strong_write_ = 0;
  std::set<U64> flags_since_fence_;
  int flags_ = 0;
};

// Such as "read 4 bytes".
std::string Describe(const MemoryAccess& access);

}  // namespace ranktest::internal::ptx
