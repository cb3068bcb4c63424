// The copies between global and shared memory that a thread starts, and the barriers in shared
// memory that count them. A copy is made at once, but whoever uses its shared memory before a wait
// has a race.

#include <algorithm>
#include <cstring>

#include "harness/emulator/kernels/block.h"
#include "harness/emulator/kernels/lowering.h"
#include "harness/emulator/kernels/places.h"

namespace ranktest::internal::ptx {
namespace {

// The eight bytes of an mbarrier. PTX leaves their layout open.
struct CountingBarrier {
  U64 pending : 20;
  U64 expected : 20;
  U64 bytes : 23;  // That are still to come. Those that come early make it wrap around.
  U64 phase : 1;
};
constexpr int kPhaseBit = 63;

U64 Advanced(U64 bits, U64 arrivals, U64 bytes, U64 leaving) {
  auto barrier = std::bit_cast<CountingBarrier>(bits);
  barrier.pending -= arrivals;
  barrier.expected -= leaving;
  barrier.bytes += bytes;
  if (barrier.pending == 0 && barrier.bytes == 0) {
    barrier.phase ^= 1;
    barrier.pending = barrier.expected;
  }
  return std::bit_cast<U64>(barrier);
}

U64 Initial(const Scalars& x) { return std::bit_cast<U64>(CountingBarrier{x.b, x.b, 0, 0}); }
U64 Arrived(const Scalars& x) { return Advanced(x.a, x.b, x.c, 0); }
U64 Left(const Scalars& x) { return Advanced(x.a, x.b, x.c, x.b); }
U64 Completed(const Scalars& x) { return Advanced(x.a, 0, -x.c, 0); }
U64 Unchanged(const Scalars& x) { return x.a; }

constexpr Register kNoResult{kSinkAt, Width::kWide};

// From now on, a poll of shared memory may order the block's threads.
void NoteArrival(Warp& warp, const Instruction& /*instruction*/) { warp.block.has_fenced = true; }

void Advance(Lowering& l, std::size_t k, Space space, ScalarFunction change,
             const std::array<Register, 3>& registers) {
  l.type = kU64;
  l.Emit(NoteArrival, {});
  EmitUpdate(l, k, space, change, registers, false);
}

Register AddressIn(Lowering& l, std::size_t k, bool is_global = false) {
  const Value& value = l.Operand(k)[0];
  return l.InRegister(value,
                      is_global || (value.r && value.r->width == Width::kWide) ? kU64 : kU32);
}

// A generic address of shared memory has the offset in its lower half too.
U32 OffsetIn(const Warp& warp, Register address, U32 lane) {
  return static_cast<U32>(warp.Get(address, lane));
}

// The instruction's `mode` says which.
CopiesInFlight& CopiesOf(Warp& warp, const Instruction& instruction) {
  return instruction.mode == 0 ? warp.block.copies : warp.block.copies_out;
}

// The registers are the address in shared memory, and the bytes.
void BeginFlight(Warp& warp, const Instruction& instruction) {
  if (!warp.block.shared_by_blocks.finds_races) return;
  ForLanesOf(warp.active, [&](U32 lane) {
    CopiesOf(warp, instruction)
        .Start({&instruction, warp.first_thread + lane, OffsetIn(warp, instruction.r[0], lane),
                OffsetIn(warp, instruction.r[1], lane)});
  });
}

void CommitCopies(Warp& warp, const Instruction& instruction) {
  ForLanesOf(warp.active,
             [&](U32 lane) { CopiesOf(warp, instruction).Commit(warp.first_thread + lane); });
}

// For the other threads, it is as if this one wrote the bytes now.
void AwaitCopies(Warp& warp, const Instruction& instruction) {
  Lanes<U32> offsets{};
  ForLanesOf(warp.active, [&](U32 lane) {
    for (const auto& copy :
         CopiesOf(warp, instruction)
             .AwaitGroups(warp.first_thread + lane, OffsetIn(warp, instruction.r[0], lane))) {
      offsets[lane] = copy.offset;
      if (copy.instruction->access.writes)
        warp.block.races.Note({copy.instruction, warp.first_thread, kLaneBits[lane], false, 0},
                              offsets, kAllLanes);
    }
  });
}

void TieToBarrier(Warp& warp, const Instruction& instruction) {
  ForLanesOf(warp.active, [&](U32 lane) {
    warp.block.copies.Tie(warp.first_thread + lane, OffsetIn(warp, instruction.r[0], lane));
  });
}

// The registers are the barrier's address, and whether its phase is over.
void EndTiedCopies(Warp& warp, const Instruction& instruction) {
  std::optional<U32> last;
  ForLanesOf(warp.active & warp.Predicate(instruction.r[1]), [&](U32 lane) {
    const U32 barrier = OffsetIn(warp, instruction.r[0], lane);
    if (std::exchange(last, barrier) != barrier) warp.block.copies.PassBarrier(barrier);
  });
}

// The result says whether the phase is over that a state, or else a parity, names.
void TestPhase(Lowering& l, Space space) {
  const Register now = l.Temporary(Width::kWide);
  EmitUpdate(l, 1, space, Unchanged, {now, now, now}, true);
  const Register is_over = l.Result(Width::kPredicate);
  if (l.Takes("parity")) {
    l.Compute<bool, U64, U32>([](U64 a, U32 b) { return a >> kPhaseBit != (b & 1); }, is_over, now,
                              l.Source(2, kU32));
  } else {
    l.Compute<bool, U64, U64>([](U64 a, U64 b) { return (a ^ b) >> kPhaseBit != 0; }, is_over, now,
                              l.Source(2, kU64));
  }
  l.Emit(EndTiedCopies, {AddressIn(l, 1), is_over});
}

void UseBarrier(Lowering& l) {
  const Space space = TakeSpace(l);
  const Register none = l.Constant(0);
  l.TakesOneOf({"release", "acquire"});
  l.Takes("noComplete");
  if (l.Takes("init")) return Advance(l, 0, space, Initial, {kNoResult, l.Source(1, kU32), none});
  if (l.Takes("inval")) return;
  if (l.TakesOneOf({"test_wait", "try_wait"}) >= 0) return TestPhase(l, space);
  const int arrival = l.TakesOneOf({"arrive", "arrive_drop"});
  const bool expects = l.Takes("expect_tx");
  if (arrival < 0) {
    Demand(expects || l.Takes("complete_tx"));
    Advance(l, 0, space, expects ? Arrived : Completed, {kNoResult, none, l.Source(1, kU32)});
    return;
  }
  const Register given = l.size() > 2 ? l.Source(2, kU32) : l.Constant(1);
  Advance(l, 1, space, arrival == 0 ? Arrived : Left,
          {l.AnyResult(), expects ? l.Constant(1) : given, expects ? given : none});
}

// The registers are the two addresses and the bytes.
void CopyInBulk(Warp& warp, const Instruction& instruction) {
  constexpr U8 kPiece = 16;
  const U64 shared = WindowOf(Space::kShared);
  const bool leaves_shared = instruction.mode != 0;
  ForLanesOf(warp.active, [&](U32 lane) {
    const U64 to = warp.Get(instruction.r[0], lane) + (leaves_shared ? 0 : shared);
    const U64 from = warp.Get(instruction.r[1], lane) + (leaves_shared ? shared : 0);
    for (U64 at = 0; at < warp.Get(instruction.r[2], lane); at += kPiece) {
      char* const target = ReachForLane(warp, instruction, lane, to + at, kPiece, true);
      std::memcpy(target, ReachForLane(warp, instruction, lane, from + at, kPiece, false), kPiece);
    }
  });
}

void NumberAccesses(Lowering& l, Instruction& copy) {
  std::vector<int>& origins = l.builder.kernel.origins;
  copy.access.number = static_cast<U32>(origins.size());
  origins.insert(origins.end(), {l.Operand(1)[0].origin, l.Operand(0)[0].origin});
}

void StartBulkCopy(Lowering& l) {
  if (const int step = l.TakesOneOf({"commit_group", "wait_group", "prefetch"}); step >= 0) {
    if (step == 0) l.Emit(CommitCopies, {}).mode = 1;
    if (step == 1) l.Emit(AwaitCopies, {l.Source(0, kU32)}).mode = 1;
    l.IgnoreModifiers();
    return;
  }
  const bool leaves_shared = l.Takes("bulk_group");
  Demand(l.Takes("global") && TakeSpace(l) == Space::kShared);
  const Register to = AddressIn(l, 0, leaves_shared);
  const Register bytes = l.Source(2, kU32);
  const Register from = AddressIn(l, 1, !leaves_shared);
  Instruction& copy = l.Emit(CopyInBulk, {to, from, bytes});
  copy.mode = leaves_shared ? 1 : 0;
  NumberAccesses(l, copy);
  if (leaves_shared) l.Emit(BeginFlight, {from, bytes}).mode = 1;
  if (!l.Takes("mbarrier::complete_tx::bytes")) return;
  l.Emit(BeginFlight, {to, bytes});
  l.Emit(TieToBarrier, {AddressIn(l, 3)});
  Advance(l, 3, Space::kShared, Completed, {kNoResult, bytes, bytes});
}

// The registers are four words, the address and the bytes to read. The rest of `mode` bytes become
// 0.
void FetchWords(Warp& warp, const Instruction& instruction) {
  ForLanesOf(warp.active, [&](U32 lane) {
    std::array<U32, 4> words{};
    const U64 from = warp.Get(instruction.r[4], lane);
    const U64 known = std::min<U64>(warp.Get(instruction.r[5], lane), instruction.mode);
    const U8 step = known < instruction.mode ? 1 : instruction.mode;
    for (U64 at = 0; at < known; at += step)
      std::memcpy(reinterpret_cast<char*>(words.data()) + at,
                  ReachForLane(warp, instruction, lane, from + at, step, false), step);
    for (U32 k = 0; k < words.size(); ++k) warp.Set(instruction.r[k], lane, words[k]);
  });
}

// The fourth operand may be a count, a predicate that says to read nothing, or a policy for the
// cache.
Register BytesToRead(Lowering& l, Register all) {
  const Width width = l.size() > 3 ? l.Operand(3)[0].r.value_or(all).width : Width::kWide;
  if (width != Width::kPredicate) return width == Width::kWide ? all : l.Source(3, kU32);
  return l.Compute<U32, bool, U32>([](bool ignores, U32 bytes) { return ignores ? 0 : bytes; },
                                   l.Temporary(Width::kNarrow), l.Source(3, kPredicateType), all);
}

void StartSmallCopy(Lowering& l) {
  Demand(l.Takes("global") && TakeSpace(l) == Space::kShared && l.TakesOneOf({"ca", "cg"}) >= 0);
  const U64 bytes = l.Operand(2)[0].number.bits;
  Demand(bytes == 4 || bytes == 8 || bytes == 16);
  const Register all = l.Constant(bytes);
  std::array<Register, 4> words;
  std::ranges::generate(words, [&] { return l.Temporary(Width::kNarrow); });
  Instruction& fetch = l.Emit(FetchWords, {words[0], words[1], words[2], words[3],
                                           AddressIn(l, 1, true), BytesToRead(l, all)});
  fetch.mode = static_cast<U8>(bytes);
  NumberAccesses(l, fetch);
  EmitStore(l, l.Operand(0)[0], Space::kShared, kU32, std::span(words).first(bytes / 4));
  const MemoryAccess store = l.builder.kernel.code.back().access;
  l.Emit(BeginFlight, {AddressIn(l, 0), all}).access = store;
}

void StartCopy(Lowering& l) {
  Demand(l.Takes("async"));
  if (l.Takes("bulk")) return StartBulkCopy(l);
  if (l.Takes("mbarrier") && l.Takes("arrive")) {
    l.Emit(TieToBarrier, {AddressIn(l, 0)});
    // Without .noinc, the barrier is first told to expect this arrival.
    const Register arrivals = l.Constant(l.Takes("noinc") ? 1 : 0);
    Advance(l, 0, TakeSpace(l), Arrived, {kNoResult, arrivals, l.Constant(0)});
    return;
  }
  const bool awaits_all = l.Takes("wait_all");
  const bool commits = awaits_all || l.Takes("commit_group");
  if (commits) l.Emit(CommitCopies, {});
  if (awaits_all || l.Takes("wait_group")) {
    l.Emit(AwaitCopies, {awaits_all ? l.Constant(0) : l.Source(0, kU32)});
  } else if (!commits) {
    StartSmallCopy(l);
  }
}

constexpr auto kAsyncRows = std::to_array<OpcodeRow>({{"cp", StartCopy}, {"mbarrier", UseBarrier}});

}  // namespace

std::span<const OpcodeRow> AsyncOpcodes() { return kAsyncRows; }

}  // namespace ranktest::internal::ptx
