#include "harness/support/stacks/unwind.h"

#include <link.h>
#include <pthread.h>
#include <unwind.h>

#include <algorithm>
#include <charconv>

#include "harness/support/stacks/script_frames.h"

namespace ranktest::internal {
namespace {

pthread_t bottom_thread;
std::uintptr_t bottom_frame = 0;
const char* program_in_stacks = "";

// Calls `visit(address, interrupted)` for each frame until it returns false. It may take the
// frame's stack pointer too.
template <typename Visit>
void Walk(Visit visit) {
  _Unwind_Backtrace(
      [](_Unwind_Context* context, void* data) {
        int interrupted = 0;
        const std::uintptr_t address = _Unwind_GetIPInfo(context, &interrupted);
        const bool past_bottom = bottom_frame != 0 &&
                                 pthread_equal(pthread_self(), bottom_thread) != 0 &&
                                 _Unwind_GetCFA(context) > bottom_frame;
        if (address == 0 || past_bottom) return _URC_END_OF_STACK;
        // A return address may belong to the line after the call.
        const std::uintptr_t own = interrupted != 0 ? address : address - 1;
        bool more = false;
        if constexpr (std::is_invocable_v<Visit, std::uintptr_t, bool>) {
          more = (*static_cast<Visit*>(data))(own, interrupted != 0);
        } else {
          more = (*static_cast<Visit*>(data))(own, interrupted != 0, _Unwind_GetCFA(context));
        }
        return more ? _URC_NO_REASON : _URC_END_OF_STACK;
      },
      &visit);
}

// Calls `visit(module, begin, end)` for each loaded segment of code until it returns false.
template <typename Visit>
void ForEachSegment(Visit visit) {
  dl_iterate_phdr(
      [](dl_phdr_info* module, std::size_t, void* data) {
        for (const auto& header : std::span(module->dlpi_phdr, module->dlpi_phnum)) {
          if (header.p_type != PT_LOAD || (header.p_flags & PF_X) == 0) continue;
          const std::uintptr_t begin = module->dlpi_addr + header.p_vaddr;
          if (!(*static_cast<Visit*>(data))(*module, begin, begin + header.p_memsz)) return 1;
        }
        return 0;
      },
      &visit);
}

// From the innermost on, so that it never looks beyond the stack that there is.
[[gnu::no_sanitize_address]] bool IsOnStack(const CallerFinder::KnownStack& stack) {
  // NOLINTNEXTLINE(readability-use-anyofallof): ASan would check the reads of a lambda.
  for (const auto& [place, address] : stack.returns) {
    if (place == nullptr || *place != address) return false;
  }
  return true;
}

bool Push(Addresses& stack, std::uintptr_t address) {
  stack.values[stack.size++] = address;
  return stack.size < stack.values.size();
}

}  // namespace

void MarkStackBottom(const void* frame) {
  bottom_thread = pthread_self();
  bottom_frame = reinterpret_cast<std::uintptr_t>(frame);
}

Addresses CurrentStack() {
  Addresses stack;
  Walk([&](std::uintptr_t address, bool) { return Push(stack, address); });
  return stack;
}

Addresses InterruptedStack() {
  Addresses stack;
  bool in_handler = true;
  Walk([&](std::uintptr_t address, bool interrupted) {
    if (interrupted && std::exchange(in_handler, false)) stack.size = 0;
    return Push(stack, address);
  });
  return stack;
}

bool IsWithin(const void* function) {
  bool found = false;
  Walk([&](std::uintptr_t address, bool) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    found = _Unwind_FindEnclosingFunction(reinterpret_cast<void*>(address)) == function;
    return !found;
  });
  return found && function != nullptr;
}

std::string_view LibraryOf(std::uintptr_t address) {
  std::string_view path;
  ForEachSegment([&](const dl_phdr_info& module, std::uintptr_t begin, std::uintptr_t end) {
    if (address < begin || address >= end) return true;
    path = module.dlpi_name;
    return false;
  });
  return path.substr(path.rfind('/') + 1);
}

void NameProgramInStacks(const char* path) { program_in_stacks = path; }

void AppendPortableStack(std::span<const std::uintptr_t> addresses, std::size_t limit,
                         std::string& out) {
  for (const std::uintptr_t address : addresses) {
    if ((address & kScriptFrame) != 0 && TheInterpreter().append != nullptr) {
      TheInterpreter().append(address, limit, out);
      continue;
    }
    ForEachSegment([&](const dl_phdr_info& module, std::uintptr_t begin, std::uintptr_t end) {
      if (address < begin || address >= end) return true;
      std::array<char, 16> digits{};
      char* const last = std::to_chars(digits.data(), digits.data() + digits.size(),
                                       address - module.dlpi_addr, 16)
                             .ptr;
      const std::string_view path =
          *module.dlpi_name == '\0' ? program_in_stacks : module.dlpi_name;
      if (out.size() + digits.size() + path.size() + 2 <= limit) {
        out.append(digits.data(), static_cast<std::size_t>(last - digits.data()));
        out.append(" ").append(path).append("\n");
      }
      return false;
    });
  }
}

std::string PortableStack(std::span<const std::uintptr_t> addresses) {
  std::string stack;
  AppendPortableStack(addresses, stack.max_size(), stack);
  return stack;
}

CallerFinder::CallerFinder(bool (*skip_module)(std::string_view path)) {
  ForEachSegment([&](const dl_phdr_info& module, std::uintptr_t begin, std::uintptr_t end) {
    if (skip_module(module.dlpi_name)) skipped_.emplace_back(begin, end);
    return true;
  });
}

const std::vector<std::uintptr_t>& CallerFinder::Find(std::size_t count, KnownStacks& known) const {
  constexpr std::size_t kMostOfOneDepth = 32;
  constexpr std::size_t kMostDepths = 4096;
  if (TheInterpreter().stack != nullptr) {
    if (const Addresses script = TheInterpreter().stack(); script.size > 0) {
      known[nullptr].resize(1);
      std::vector<std::uintptr_t>& found = known[nullptr].front().found;
      found.assign(script.view().begin(), script.view().end());
      return found;
    }
  }
  const void* const own_frame = __builtin_frame_address(0);
  if (known.size() > kMostDepths) known.clear();
  std::deque<KnownStack>& stacks = known[own_frame];
  for (const KnownStack& stack : stacks) {
    if (stack.count == count && IsOnStack(stack)) return stack.found;
  }
  if (stacks.size() == kMostOfOneDepth) stacks.pop_back();
  KnownStack& stack = stacks.emplace_front(KnownStack{count, {}, {}});
  Walk([&](std::uintptr_t address, bool interrupted, std::uintptr_t stack_pointer) {
    // x86-64 has it there. On another processor, no stack is known again.
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    const auto* const place = reinterpret_cast<const std::uintptr_t*>(stack_pointer) - 1;
    if (place > own_frame || interrupted)
      stack.returns.emplace_back(interrupted ? nullptr : place, address + 1);
    const auto holds = [&](const auto& range) {
      return range.first <= address && address < range.second;
    };
    if (std::ranges::none_of(skipped_, holds)) stack.found.push_back(address);
    return stack.found.size() < count;
  });
  return stack.found;
}

}  // namespace ranktest::internal
