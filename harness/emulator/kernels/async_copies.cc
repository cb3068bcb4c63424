// The copies between global and shared memory that a thread starts, and the barriers in shared
// memory that count them. A copy is made at once, so nobody ever has to wait for it.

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

// The registers are the two addresses, the bytes to write and those to read. The rest become 0.
void CopyBytes(Warp& warp, const Instruction& instruction) {
  const U64 shared = WindowOf(Space::kShared);
  const bool leaves_shared = instruction.mode != 0;
  ForLanesOf(warp.active, [&](U32 lane) {
    const U64 to = warp.Get(instruction.r[0], lane) + (leaves_shared ? 0 : shared);
    const U64 from = warp.Get(instruction.r[1], lane) + (leaves_shared ? shared : 0);
    const U64 bytes = warp.Get(instruction.r[2], lane);
    const U64 known = warp.Get(instruction.r[3], lane);
    const auto piece = static_cast<U8>(std::min<U64>(std::bit_floor(bytes), 16));
    const U8 step = known < bytes ? 1 : piece;
    for (U64 at = 0; at < bytes; at += piece) {
      char* const target = ReachForLane(warp, instruction, lane, to + at, piece, true);
      std::memset(target, 0, piece);
      for (U64 i = 0; i < piece && at + i < known; i += step)
        std::memcpy(target + i, ReachForLane(warp, instruction, lane, from + at + i, step, false),
                    step);
    }
  });
}

void StartCopy(Lowering& l) {
  Demand(l.Takes("async"));
  const bool is_bulk = l.Takes("bulk");
  if (l.TakesOneOf({"commit_group", "wait_group", "wait_all", "prefetch"}) >= 0)
    return l.IgnoreModifiers();
  if (l.Takes("mbarrier") && l.Takes("arrive")) {
    // Without .noinc, the barrier is first told to expect this arrival.
    const Register arrivals = l.Constant(l.Takes("noinc") ? 1 : 0);
    Advance(l, 0, TakeSpace(l), Arrived, {kNoResult, arrivals, l.Constant(0)});
    return;
  }
  const bool leaves_shared = l.Takes("bulk_group");
  Demand(l.Takes("global") && TakeSpace(l) == Space::kShared);
  l.TakesOneOf({"ca", "cg"});
  const auto address = [&](std::size_t k) {
    const Value& value = l.Operand(k)[0];
    const bool is_global = (k == 0) == leaves_shared;
    return l.InRegister(value,
                        is_global || (value.r && value.r->width == Width::kWide) ? kU64 : kU32);
  };
  const Register bytes = l.Source(2, kU32);
  const bool may_read_less = !is_bulk && l.size() > 3;
  // A predicate or a policy for the cache in that place is not emulated.
  Demand(!may_read_less || l.Operand(3)[0].r.value_or(bytes).width == Width::kNarrow);
  Instruction& copy =
      l.Emit(CopyBytes, {address(0), address(1), bytes, may_read_less ? l.Source(3, kU32) : bytes});
  copy.mode = leaves_shared ? 1 : 0;
  std::vector<int>& origins = l.builder.kernel.origins;
  copy.access.number = static_cast<U32>(origins.size());
  origins.insert(origins.end(), {l.Operand(1)[0].origin, l.Operand(0)[0].origin});
  if (l.Takes("mbarrier::complete_tx::bytes"))
    Advance(l, 3, Space::kShared, Completed, {kNoResult, bytes, bytes});
}

constexpr auto kAsyncRows = std::to_array<OpcodeRow>({{"cp", StartCopy}, {"mbarrier", UseBarrier}});

}  // namespace

std::span<const OpcodeRow> AsyncOpcodes() { return kAsyncRows; }

}  // namespace ranktest::internal::ptx
