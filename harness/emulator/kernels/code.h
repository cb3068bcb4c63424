// A kernel as it runs: its own instructions and those of all that it calls, in one list.
//
// A warp holds all its registers in one file, and each register has a value for each of 32 lanes.
// So most instructions are a loop that the compiler vectorises. Numbers, parameters and the likes
// of %tid are registers too, which a launch fills beforehand.
#pragma once

#include <array>
#include <bit>
#include <deque>
#include <set>
#include <string>
#include <vector>

#include "harness/emulator/kernels/module.h"

namespace ranktest::internal::ptx {

inline constexpr int kLanes = 32;
// A bit for each lane. A predicate is held so.
using Mask = U32;
inline constexpr Mask kAllLanes = UINT32_MAX;

// The generic address of a byte of these spaces is its own plus the window. No pointer of the
// program's has such top bits.
inline constexpr int kWindowShift = 56;
constexpr U64 WindowOf(Space space) {
  return space > Space::kGlobal ? U64{static_cast<U8>(space)} << kWindowShift : 0;
}

struct Register {
  U32 at = 0;  // In the file.
  Width width = Width::kNarrow;

  bool operator==(const Register&) const = default;
};

// Each file begins with these. Any may be written to the sink, and the scratch registers serve
// within one instruction.
inline constexpr Register kTrue{0, Width::kPredicate};
inline constexpr Register kCarry{4, Width::kPredicate};
inline constexpr Register kPredicateSink{8, Width::kPredicate};
inline constexpr U32 kSinkAt = 256;
inline constexpr U32 kScratchRegisters = 8;
constexpr Register Scratch(U32 number, Width width) {
  return {kSinkAt + 256 * (number + 1), width};
}
inline constexpr U32 kFixedBytes = Scratch(kScratchRegisters, Width::kWide).at;

class Warp;
struct Instruction;
struct Places;
using Handler = void (*)(Warp&, const Instruction&);
// Checks and notes an access, for the first of the lanes and for those that use the same memory.
using Locator = void (*)(Warp&, const Instruction&, Mask lanes, Places&);

// One lane's operands, each extended as the instruction's source type says.
struct Scalars {
  const Instruction& instruction;
  U64 a;
  U64 b;
  U64 c = 0;
  U64 d = 0;
};
using ScalarFunction = U64 (*)(const Scalars&);

enum class Flow : U8 {
  kNext,
  kBranch,
  kJump,  // Its handler leaves a target for each lane in the first scratch register.
  kExit,
  kWarpSync,  // It runs once the lanes have come that its last register names.
  kBarrier,
};

struct MemoryAccess {
  Locator locate = nullptr;
  Register address{};
  U64 offset = 0;
  U32 number = 0;  // Among those of the kernel.
  U8 bytes = 0;
  bool writes = false;
  // It is volatile or atomic, and so races with no other such access.
  bool is_strong = false;
  // It is strong, and the thread looks at what it has read. So the thread may be waiting.
  bool polls = false;
};

struct Instruction {
  Handler run = nullptr;
  Register guard = kTrue;
  Mask guard_flip = 0;
  Flow flow = Flow::kNext;
  U8 count = 0;  // Of the registers that it uses. The results come first.
  U8 mode = 0;
  Type type{};
  Type source_type{};
  U32 target = 0;  // Of a branch. For others it is an index into a table of the kernel's.
  std::array<Register, 8> r{};
  MemoryAccess access{};
  ScalarFunction scalar = nullptr;
  Handler inner = nullptr;
  U32 line = 0;  // Among the kernel's.
};

// A register that no instruction writes.
struct Preset {
  enum class Kind : U8 {
    kNumber,
    kParameter,    // At the offset `value`.
    kVariable,     // Its address plus `value`. For shared memory, that is the dynamic part's.
    kThreadIndex,  // For these four, `value` is the axis.
    kBlockIndex,
    kBlockSize,
    kGridSize,
    kLane,
    kWarp,
    kLaneMask,  // `value` has a bit each for the lanes below, the own one and those above.
    kDynamicSharedBytes,
    kGridBarrier,  // The address of its bytes, shifted right by `value`.
  };

  Kind kind;
  U64 value = 0;
  Type type = kU32;
  const Variable* variable = nullptr;

  bool operator==(const Preset&) const = default;
};

// A part of a thread's frame in local memory, or of the kernel's parameters.
struct Slot {
  U32 offset;
  U32 bytes;
};

// A function that is called. Its registers have fixed places, and are saved only if it recurses.
struct Routine {
  U64 address = 0;
  U32 start = 0;
  Register link{};
  Register frame{};
  Register depth{};
  U32 frame_bytes = 0;
  std::vector<Slot> parameters{};
  std::vector<Register> saved{};
};

struct CallSite {
  Register frame;  // The caller's. That of the callee follows it, and begins with the result.
  U32 frame_bytes;
  std::vector<Slot> arguments{};
  Slot result{};
};

// A matrix that is spread over the registers of a warp. The second factor counts as transposed.
struct Fragment {
  enum class Role : U8 { kFirstFactor, kSecondFactor, kSum };

  Role role;
  Type type;
  U32 rows;
  U32 columns;
  std::vector<Register> registers{};
};

// d = a * b + c, by tensor cores.
struct MatrixProduct {
  Fragment d, a, b, c;
  bool saturates;
  bool counts_differences;  // Of bits, in place of their products.
};

struct Kernel {
  std::vector<Instruction> code;
  U32 start = 0;
  std::vector<std::pair<Register, Preset>> presets;
  // Their results follow from presets that all blocks share. So they run once, and not for each
  // block.
  std::vector<Instruction> prologue;
  std::vector<Slot> parameters;
  U32 file_bytes = kFixedBytes;
  U32 parameter_bytes = 0;
  U32 shared_bytes = 0;
  U32 frame_bytes = 0;
  // For each access, the offset of the parameter that its address comes from, or -1.
  std::vector<int> origins;
  std::set<int> origins_of_writes;  // Without the -1.

  std::vector<Routine> routines;  // By their addresses.
  std::vector<CallSite> calls;
  std::vector<std::vector<U32>> jump_tables;
  std::vector<MatrixProduct> products;
  // These fail only if they are reached.
  std::vector<std::string> not_emulated;
  // Such as "jacobi.cu:104". The first is empty.
  std::deque<std::string> lines{""};
};

}  // namespace ranktest::internal::ptx
