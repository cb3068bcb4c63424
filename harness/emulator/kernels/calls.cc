#include "harness/emulator/kernels/calls.h"

#include <algorithm>
#include <cstdio>
#include <cstring>

#include "harness/emulator/kernels/block.h"
#include "harness/emulator/kernels/places.h"

namespace ranktest::internal::ptx {
namespace {

constexpr Register kTargets = Scratch(0, Width::kNarrow);

// One thread's call of a built-in function.
class Caller {
 public:
  Caller(Warp& warp, const Instruction& instruction, U32 lane)
      : warp_(warp),
        instruction_(instruction),
        lane_(lane),
        site_(warp.kernel.calls[instruction.target]) {}

  Device& device() const { return warp_.block.shared_by_blocks.device; }
  U64 Argument(std::size_t index) const {
    U64 value = 0;
    if (index < site_.arguments.size())
      std::memcpy(&value, Bytes(site_.arguments[index]),
                  std::min<U32>(site_.arguments[index].bytes, sizeof value));
    return value;
  }
  void Return(U64 value) const {
    std::memcpy(Bytes(site_.result), &value, std::min<U32>(site_.result.bytes, sizeof value));
  }
  [[noreturn]] void Fail(Fault fault) const { warp_.Fail(instruction_, lane_, std::move(fault)); }

  template <typename T>
  T Read(U64 address) const {
    T value{};
    std::memcpy(&value, ReachForLane(warp_, instruction_, lane_, address, sizeof value, false),
                sizeof value);
    return value;
  }
  std::string ReadText(U64 address) const {
    if (address == 0) return "(null)";
    std::string text;
    while (const char c = Read<char>(address++)) text += c;
    return text;
  }

 private:
  char* Bytes(Slot slot) const {
    return warp_.Local(lane_) + warp_.Get(site_.frame, lane_) + slot.offset;
  }

  Warp& warp_;
  const Instruction& instruction_;
  U32 lane_;
  const CallSite& site_;
};

template <typename T>
std::string Formatted(const std::string& format, T value) {
  constexpr int kLongest = 1 << 16;
  std::string text(static_cast<std::size_t>(
                       std::clamp(std::snprintf(nullptr, 0, format.c_str(), value), 0, kLongest)),
                   '\0');
  std::ignore = std::snprintf(text.data(), text.size() + 1, format.c_str(), value);
  return text;
}

// vprintf(format, arguments). Those lie one after the other, each aligned to its size.
void Print(const Caller& caller) {
  const std::string format = caller.ReadText(caller.Argument(0));
  U64 next = caller.Argument(1);
  U64 taken = 0;
  const auto take = [&]<typename T>(T) {
    next = (next + sizeof(T) - 1) / sizeof(T) * sizeof(T) + sizeof(T);
    ++taken;
    return caller.Read<T>(next - sizeof(T));
  };
  std::string text;
  for (std::size_t at = 0; at < format.size();) {
    const std::size_t last = format[at] == '%'
                                 ? format.find_first_not_of("-+ #0123456789.*hlzjt", at + 1)
                                 : std::string::npos;
    if (last == std::string::npos) {
      text += format[at++];
      continue;
    }
    const std::string_view given = std::string_view(format).substr(at, last - at);
    const char kind = format[last];
    at = last + 1;
    std::string start;
    for (const char c : given.substr(0, given.find_first_of("hlzjt")))
      start += c == '*' ? std::to_string(take(S32())) : std::string(1, c);
    if (kind == 's') {
      text += Formatted(start + kind, caller.ReadText(take(U64())).c_str());
    } else if (std::strchr("eEfFgGaA", kind) != nullptr) {
      text += Formatted(start + kind, take(0.0));
    } else if (kind == 'p') {
      text += Formatted(start + kind, gpu::AsPointer(take(U64())));
    } else if (std::strchr("cdiouxX", kind) == nullptr) {
      text += kind;
    } else if (given.find_first_of("lzjt") != std::string_view::npos && kind != 'c') {
      text += Formatted(start + 'l' + kind, take(U64()));
    } else {
      text += Formatted(
          start + std::string(static_cast<std::size_t>(std::ranges::count(given, 'h')), 'h') + kind,
          take(U32()));
    }
  }
  caller.device().Print(text);
  caller.Return(taken);
}

// __assertfail(condition, file, line, function, ...)
void FailAssertion(const Caller& caller) {
  const std::string file = caller.ReadText(caller.Argument(1));
  caller.Fail({Fault::Kind::kAssertion,
               "failed assert(" + caller.ReadText(caller.Argument(0)) + ")",
               "That is at " + file.substr(file.rfind('/') + 1) + ":" +
                   std::to_string(caller.Argument(2)) + "."});
}

void Allocate(const Caller& caller) { caller.Return(caller.device().Allocate(caller.Argument(0))); }

void Free(const Caller& caller) {
  if (caller.Argument(0) != 0 && !caller.device().Free(caller.Argument(0)))
    caller.Fail({Fault::Kind::kIllegalAddress,
                 "called free() with a pointer that malloc() has not given it",
                 "Free each block once."});
}

template <void (*kFunction)(const Caller&)>
void ForEachCaller(Warp& warp, const Instruction& instruction) {
  ForLanesOf(warp.active, [&](U32 lane) { kFunction(Caller(warp, instruction, lane)); });
}

}  // namespace

void CallRoutine(Warp& warp, const Instruction& instruction) {
  // What a GPU allows each thread.
  constexpr U64 kLargestStack = 512 << 10;
  const Kernel& kernel = warp.kernel;
  const CallSite& site = kernel.calls[instruction.target];
  ForLanesOf(warp.active, [&](U32 lane) {
    const U64 address = warp.Get(instruction.r[0], lane);
    const auto callee = std::ranges::lower_bound(kernel.routines, address, {}, &Routine::address);
    if (callee == kernel.routines.end() || callee->address != address) {
      warp.Fail(
          instruction, lane,
          {Fault::Kind::kOther, "called a pointer that leads to no function of its device code",
           "The host's pointers to functions, and its objects with virtual ones, mean nothing on a "
           "GPU."});
    }
    const U64 own_frame = warp.Get(site.frame, lane);
    const U64 frame = own_frame + site.frame_bytes;
    if (frame + callee->frame_bytes > kLargestStack)
      warp.Fail(
          instruction, lane,
          {Fault::Kind::kIllegalAddress, "overflowed its stack", "A thread has at most 512 KiB."});
    warp.ReserveLocal(static_cast<U32>(frame + callee->frame_bytes));
    for (std::size_t i = 0; i < std::min(site.arguments.size(), callee->parameters.size()); ++i) {
      std::memcpy(warp.Local(lane) + frame + callee->parameters[i].offset,
                  warp.Local(lane) + own_frame + site.arguments[i].offset,
                  std::min(site.arguments[i].bytes, callee->parameters[i].bytes));
    }
    const U64 depth = warp.Get(callee->depth, lane);
    if (depth > 0) {
      warp.saved.resize(kLanes);
      for (const Register r : callee->saved) warp.saved[lane].push_back(warp.Get(r, lane));
    }
    warp.Set(callee->depth, lane, depth + 1);
    warp.Set(callee->frame, lane, frame);
    warp.Set(callee->link, lane, static_cast<U64>(&instruction + 1 - kernel.code.data()));
    warp.Set(kTargets, lane, callee->start);
  });
}

void FetchResult(Warp& warp, const Instruction& instruction) {
  const CallSite& site = warp.kernel.calls[instruction.target];
  ForLanesOf(warp.active, [&](U32 lane) {
    const U64 frame = warp.Get(site.frame, lane);
    warp.ReserveLocal(static_cast<U32>(frame + site.frame_bytes + site.result.bytes));
    std::memcpy(warp.Local(lane) + frame + site.result.offset,
                warp.Local(lane) + frame + site.frame_bytes, site.result.bytes);
  });
}

void ReturnFromRoutine(Warp& warp, const Instruction& instruction) {
  const Routine& routine = warp.kernel.routines[instruction.target];
  ForLanesOf(warp.active, [&](U32 lane) {
    warp.Set(kTargets, lane, warp.Get(routine.link, lane));
    const U64 depth = warp.Get(routine.depth, lane) - 1;
    warp.Set(routine.depth, lane, depth);
    for (std::size_t i = depth > 0 ? routine.saved.size() : 0; i-- > 0; warp.saved[lane].pop_back())
      warp.Set(routine.saved[i], lane, warp.saved[lane].back());
  });
}

void JumpByTable(Warp& warp, const Instruction& instruction) {
  const std::vector<U32>& table = warp.kernel.jump_tables[instruction.target];
  ForLanesOf(warp.active, [&](U32 lane) {
    const U64 index = warp.Get(instruction.r[0], lane);
    if (index >= table.size())
      warp.Fail(instruction, lane,
                {Fault::Kind::kOther, "jumped past the end of a table",
                 "A switch has got a value that cannot be."});
    warp.Set(kTargets, lane, table[index]);
  });
}

Handler BuiltInFunction(std::string_view name) {
  if (name == "vprintf") return ForEachCaller<Print>;
  if (name == "__assertfail") return ForEachCaller<FailAssertion>;
  if (name == "malloc") return ForEachCaller<Allocate>;
  return name == "free" ? ForEachCaller<Free> : nullptr;
}

}  // namespace ranktest::internal::ptx
