// The instructions in which threads meet: barriers, and what the lanes of a warp do together. The
// latter have two results first, and the mask of their partners last.

#include "harness/emulator/kernels/block.h"
#include "harness/emulator/kernels/lowering.h"

namespace ranktest::internal::ptx {
namespace {

// The formula of PTX's manual. A lane whose source is out of range gets its own value.
void ShuffleValues(Warp& warp, const Instruction& instruction) {
  const U32* const steps = warp.Values<U32>(instruction.r[3]);
  const U32* const limits = warp.Values<U32>(instruction.r[4]);
  const U32 mode = instruction.mode;
  Lanes<U32> sources;
  const Mask in_range = LanesWhere([&](U32 lane) {
    const U32 step = steps[lane] % kLanes;
    const U32 segment = limits[lane] >> 8 & 31;
    const auto bound = static_cast<S32>((lane & segment) | (limits[lane] & 31 & ~segment));
    const U32 along = mode == 0 ? lane - step : lane + step;
    const U32 across = mode == 2 ? lane ^ step : (lane & segment) | (step & ~segment);
    const auto source = static_cast<S32>(mode < 2 ? along : across);
    const bool is_in_range = mode == 0 ? source >= bound : source <= bound;
    sources[lane] = is_in_range ? static_cast<U32>(source) : lane;
    return is_in_range;
  });
  Lanes<U32> values;
  std::copy_n(warp.Values<U32>(instruction.r[2]), kLanes, values.begin());
  warp.Write<U32>(instruction.r[0], warp.active,
                  [&](U32 lane) { return values[sources[lane] % kLanes]; });
  warp.WritePredicate(instruction.r[1], in_range);
}

// Gives each lane a result for its group of partners. If that `is_same_for_all`, it is made once.
template <typename ResultFor>
void ForGroups(Warp& warp, const Instruction& instruction, bool is_same_for_all,
               const ResultFor& result_for) {
  Lanes<U64> results;
  Mask last_group = 0;
  U64 last_result = 0;
  ForLanesOf(warp.active, [&](U32 lane) {
    const Mask group = (warp.Values<U32>(instruction.r[3])[lane] | kLaneBits[lane]) & warp.active;
    if (std::exchange(last_group, group) != group || !is_same_for_all)
      last_result = result_for(group, lane);
    results[lane] = last_result;
  });
  ForLanesOf(warp.active, [&](U32 lane) {
    warp.Set(instruction.r[0], lane, results[lane]);
    warp.Set(instruction.r[1], lane, results[lane]);
  });
}

void CountVotes(Warp& warp, const Instruction& instruction) {
  ForGroups(warp, instruction, true, [&](Mask group, U32 /*lane*/) {
    const Mask yes = warp.Predicate(instruction.r[2]) & group;
    return std::array<U64, 4>{yes, yes != 0, yes == group, yes == 0 || yes == group}.at(
        instruction.mode);
  });
}

void MatchValues(Warp& warp, const Instruction& instruction) {
  ForGroups(warp, instruction, false, [&](Mask group, U32 lane) {
    const U64 own = warp.Get(instruction.r[2], lane);
    const Mask same =
        group & LanesWhere([&](U32 other) { return warp.Get(instruction.r[2], other) == own; });
    return instruction.mode == 0 || same == group ? same : 0;
  });
}

void ReduceValues(Warp& warp, const Instruction& instruction) {
  ForGroups(warp, instruction, true, [&](Mask group, U32 /*lane*/) {
    const auto value = [&](U32 lane) {
      return Extended(warp.Get(instruction.r[2], lane), instruction.type);
    };
    U64 result = value(FirstLane(group));
    ForLanesOf(group & (group - 1), [&](U32 lane) {
      result = Extended(instruction.scalar({instruction, result, value(lane)}), instruction.type);
    });
    return result;
  });
}

void ElectOne(Warp& warp, const Instruction& instruction) {
  ForGroups(warp, instruction, true, [](Mask group, U32 /*lane*/) { return FirstLane(group); });
  const U32* const elected = warp.Values<U32>(instruction.r[0]);
  warp.WritePredicate(instruction.r[1],
                      LanesWhere([&](U32 lane) { return elected[lane] == lane; }));
}

Instruction& EmitWarpSync(Lowering& l, Handler run, int mode,
                          std::initializer_list<Register> registers) {
  Demand(l.Takes("sync") && mode >= 0);
  Instruction& instruction = l.Emit(run, registers);
  instruction.flow = Flow::kWarpSync;
  instruction.mode = static_cast<U8>(mode);
  return instruction;
}

Instruction& EmitForGroups(Lowering& l, Handler run, int mode, Type of_source) {
  const Width width = l.opcode() == "vote" ? l.type.width() : Width::kNarrow;
  return EmitWarpSync(l, run, mode,
                      {l.Result(width), l.Result(Width::kPredicate, 0, 1), l.Source(1, of_source),
                       l.Source(2, kU32)});
}

void Shuffle(Lowering& l) {
  EmitWarpSync(l, Fastest<ShuffleValues>(), l.TakesOneOf({"up", "down", "bfly", "idx"}),
               {l.Result(Width::kNarrow), l.Result(Width::kPredicate, 0, 1), l.Source(1, kU32),
                l.Source(2, kU32), l.Source(3, kU32), l.Source(4, kU32)});
}

void Barrier(Lowering& l) {
  if (l.Takes("warp")) {
    EmitWarpSync(l, nullptr, 0, {l.Source(0, kU32)});
    return;
  }
  l.Takes("cta");
  const bool is_aligned = l.Takes("aligned") || l.opcode() == "bar";
  const bool reduces = l.Takes("red");
  const int mode = l.TakesOneOf({"sync", "arrive", "popc", "and", "or"});
  Demand(mode >= 0 && reduces == (mode >= static_cast<int>(BarrierMode::kCount)));
  const std::size_t first = reduces ? 1 : 0;
  const bool has_count = l.size() == (reduces ? 4 : 2);
  Instruction& barrier =
      l.Emit(nullptr, {reduces ? l.AnyResult() : kPredicateSink, l.Source(first, kU32),
                       has_count ? l.Source(first + 1, kU32) : l.Constant(0),
                       reduces ? l.Source(l.size() - 1, kPredicateType) : kTrue});
  barrier.flow = Flow::kBarrier;
  barrier.mode = static_cast<U8>(mode);
  barrier.target = is_aligned ? 1 : 0;
}

void GiveActiveLanes(Warp& warp, const Instruction& instruction) {
  warp.Write<U32>(instruction.r[0], warp.active,
                  [lanes = warp.active](U32 /*lane*/) { return lanes; });
}

void Trap(Warp& warp, const Instruction& instruction) {
  warp.Fail(instruction, FirstLane(warp.active),
            {Fault::Kind::kOther, "trapped",
             "It has called __trap(). A grid's sync() does so unless the launch is cooperative."});
}

constexpr auto kSyncRows = std::to_array<OpcodeRow>({
    {"shfl", Shuffle},
    {"vote",
     [](Lowering& l) {
       EmitForGroups(l, CountVotes, l.TakesOneOf({"ballot", "any", "all", "uni"}), kPredicateType);
     }},
    {"match",
     [](Lowering& l) { EmitForGroups(l, MatchValues, l.TakesOneOf({"any", "all"}), l.type); }},
    {"redux",
     [](Lowering& l) { EmitForGroups(l, ReduceValues, 0, l.type).scalar = TakeOperation(l); }},
    {"elect",
     [](Lowering& l) {
       EmitWarpSync(
           l, ElectOne, 0,
           {l.Result(Width::kNarrow), l.Result(Width::kPredicate, 0, 1), kTrue, l.Source(1, kU32)});
     }},
    {"activemask", [](Lowering& l) { l.Emit(GiveActiveLanes, {l.Result(Width::kNarrow)}); }},
    {"bar", Barrier},
    {"barrier", Barrier},
    {"exit", [](Lowering& l) { l.Emit(nullptr, {}).flow = Flow::kExit; }},
    {"trap", [](Lowering& l) { l.Emit(Trap, {}); }},
    // Each launch begins only when the one before has ended.
    {"griddepcontrol", [](Lowering& l) { l.IgnoreModifiers(); }},
    {"nanosleep", [](Lowering& /*l*/) {}},
});

}  // namespace

std::span<const OpcodeRow> SyncOpcodes() { return kSyncRows; }

}  // namespace ranktest::internal::ptx
