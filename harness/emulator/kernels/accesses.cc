// The instructions that load, store and update memory.

#include <algorithm>
#include <atomic>
#include <cstring>
#include <functional>

#include "harness/emulator/kernels/block.h"
#include "harness/emulator/kernels/lowering.h"
#include "harness/emulator/kernels/places.h"

namespace ranktest::internal::ptx {
namespace {

template <typename Use>
void ForEachPlaces(Warp& warp, const Instruction& instruction, const Use& use) {
  for (Mask left = warp.active; left != 0;) {
    Places places;
    instruction.access.locate(warp, instruction, left, places);
    use(places);
    left &= ~places.lanes;
  }
}

template <typename T, typename InRegister>
void LoadValues(Warp& warp, const Instruction& instruction) {
  ForEachPlaces(warp, instruction, [&](const Places& places) {
    if (places.is_dense && instruction.count == 1) {
      const T* const values = reinterpret_cast<const T*>(places.base + places.start);
      return warp.Write<InRegister>(instruction.r[0], places.lanes, [&](U32 lane) {
        return static_cast<InRegister>(values[lane]);
      });
    }
    for (U32 k = 0; k < instruction.count; ++k) {
      const char* const base = places.base + k * sizeof(T);
      warp.Write<InRegister>(instruction.r[k], places.lanes, [&](U32 lane) {
        return static_cast<InRegister>(*reinterpret_cast<const T*>(base + places.offsets[lane]));
      });
    }
  });
}

template <typename T>
void StoreValues(Warp& warp, const Instruction& instruction) {
  ForEachPlaces(warp, instruction, [&](const Places& places) {
    for (U32 k = 0; k < instruction.count; ++k) {
      const Held<T>* const values = warp.Values<Held<T>>(instruction.r[k]);
      if (places.is_dense && places.lanes == kAllLanes && instruction.count == 1) {
        T* const to = reinterpret_cast<T*>(places.base + places.start);
        ForAllLanes([&](U32 lane) { to[lane] = static_cast<T>(values[lane]); });
      } else if (places.is_dense && places.is_shared && instruction.count == 1) {
        T* const to = reinterpret_cast<T*>(places.base + places.start);
        ForAllLanes([&, lanes = places.lanes](U32 lane) {
          const T value = static_cast<T>(values[lane]);
          const T old = to[lane];
          to[lane] = HasLane(lanes, lane) ? value : old;
        });
      } else {
        ForLanesOf(places.lanes, [&](U32 lane) {
          reinterpret_cast<T*>(places.base + places.offsets[lane])[k] =
              static_cast<T>(values[lane]);
        });
      }
    }
  });
}

U64 AddReals(const Scalars& x);

// A subnormal float becomes a zero of its sign.
U64 Flushed(U64 bits) { return (bits & 0x7f80'0000) == 0 ? bits & 0x8000'0000 : bits; }

// One kernel runs at a time, so only the host can come between.
template <typename T>
void UpdateValues(Warp& warp, const Instruction& instruction) {
  ForEachPlaces(warp, instruction, [&](const Places& places) {
    const bool flushes =
        instruction.scalar == AddReals && instruction.type == kF32 && !places.is_shared;
    ForLanesOf(places.lanes, [&](U32 lane) {
      const auto updated = [&](T old) {
        const auto source = [&](U32 k) {
          return Extended(warp.Get(instruction.r[k], lane), instruction.type);
        };
        if (flushes)
          return static_cast<T>(
              Flushed(AddReals({instruction, Flushed(old), Flushed(source(1)), 0})));
        return static_cast<T>(instruction.scalar(
            {instruction, Extended(old, instruction.type), source(1), source(2)}));
      };
      T& value = *reinterpret_cast<T*>(places.base + places.offsets[lane]);
      T old = value;
      if (places.host_may_use) {
        while (!std::atomic_ref(value).compare_exchange_weak(old, updated(old))) continue;
      } else {
        value = updated(old);
      }
      warp.Set(instruction.r[0], lane, old);
    });
  });
}

void NoteFence(Warp& warp, const Instruction& /*instruction*/) {
  warp.block.has_fenced = true;
  warp.block.shared_by_blocks.memory.NoteFence();
  warp.block.shared_by_blocks.global_races.NoteFence();
  std::atomic_thread_fence(std::memory_order_seq_cst);
}

// Takes the modifiers that all accesses have.
MemoryAccess TakeAccess(Lowering& l, Value address, Space named, U32 bytes, bool writes) {
  const Space space = address.space.value_or(named);
  const int order = l.TakesOneOf({"release", "acq_rel", "acquire", "relaxed", "volatile", "mmio"});
  if (order == 0 || order == 1) l.Emit(NoteFence, {});
  for (const std::string_view harmless : {"weak", "relaxed", "cta", "cluster", "gpu", "sys", "nc",
                                          "ca", "cg", "cs", "lu", "wb", "wt"})
    l.Takes(harmless);
  Demand(std::has_single_bit(bytes) && bytes <= 32);
  MemoryAccess access;
  access.offset = std::exchange(address.number, {}).bits;
  const bool is_wide = space <= Space::kGlobal || (address.r && address.r->width == Width::kWide);
  access.address = l.InRegister(address, is_wide ? kU64 : kU32);
  access.locate = LocatorFor(space, access.address.width);
  access.number = static_cast<U32>(l.builder.kernel.origins.size());
  l.builder.kernel.origins.push_back(address.origin);
  if (writes && address.origin >= 0) l.builder.kernel.origins_of_writes.insert(address.origin);
  access.bytes = static_cast<U8>(bytes);
  access.writes = writes;
  // .cv bypasses the caches, to see what others write.
  access.is_strong = l.Takes("cv") || order >= 0;
  access.polls = access.is_strong && !writes;
  return access;
}

template <typename Body>
void ByStoredType(Type type, const Body& body) {
  if (type.bytes() == 1) return Either<S8, U8>(type.kind == Type::kSigned, body);
  ByWholeNumber({type.kind == Type::kSigned && type.bits < 64 ? Type::kSigned : Type::kUnsigned,
                 static_cast<U8>(8 * type.bytes())},
                body);
}

void EmitAccess(Lowering& l, Handler run, const MemoryAccess& access,
                std::span<const Register> registers) {
  Instruction& instruction = l.Emit(run, {});
  Demand(registers.size() <= instruction.r.size());
  instruction.access = access;
  instruction.count = static_cast<U8>(registers.size());
  std::ranges::copy(registers, instruction.r.begin());
}

void Load(Lowering& l) {
  l.TakesOneOf({"v2", "v4", "v8"});
  std::vector<Register> results(l.Operand(0).size());
  for (std::size_t i = 0; i < results.size(); ++i) results[i] = l.AnyResult(0, i);
  EmitLoad(l, l.Operand(1)[0], TakeSpace(l), l.type, results);
}

void Store(Lowering& l) {
  l.TakesOneOf({"v2", "v4", "v8"});
  std::vector<Register> sources;
  for (const Value& value : l.Operand(1)) sources.push_back(l.InRegister(value, l.type));
  EmitStore(l, l.Operand(0)[0], TakeSpace(l), l.type, sources);
}

U64 AddReals(const Scalars& x) {
  const Type type = x.instruction.type;
  if (type == kF32)
    return std::bit_cast<U32>(std::bit_cast<float>(static_cast<U32>(x.a)) +
                              std::bit_cast<float>(static_cast<U32>(x.b)));
  const auto half_at = [&](int shift) {
    return BitsOfReal(RealNumber(x.a >> shift, type) + RealNumber(x.b >> shift, type), type)
           << shift;
  };
  return type.is_pair ? half_at(0) | half_at(16) : half_at(0);
}

bool IsLess(const Scalars& x) {
  return WholeNumber(x.a, x.instruction.type) < WholeNumber(x.b, x.instruction.type);
}

// For atom and red.
void Update(Lowering& l) {
  const std::size_t at = l.opcode() == "atom" ? 1 : 0;
  const ScalarFunction operation = TakeOperation(l);
  const Register first = l.Source(at + 1);
  const Register second = l.size() > at + 2 ? l.Source(at + 2) : first;
  const Register result = at == 1 ? l.AnyResult() : Register{kSinkAt, Width::kWide};
  EmitUpdate(l, at, TakeSpace(l), operation, {result, first, second},
             at == 1 && l.Operand(0)[0].is_read);
}

void ConvertAddress(Lowering& l) {
  const bool leaves_window = l.Takes("to");
  const Space space = TakeSpace(l);
  const U64 window = WindowOf(l.Operand(1)[0].space.value_or(space));
  l.Compute<U64, U64, U64>(std::plus(), l.AnyResult(), l.Source(1),
                           l.Constant(leaves_window ? -window : window, Width::kWide));
}

void TestSpace(Lowering& l) {
  const U64 window = WindowOf(TakeSpace(l));
  l.Compute<bool, U64, U64>([](U64 a, U64 b) { return a >> kWindowShift == b >> kWindowShift; },
                            l.Result(Width::kPredicate), l.Source(1, kU64),
                            l.Constant(window, Width::kWide));
}

void Fence(Lowering& l) {
  l.IgnoreModifiers();
  l.Emit(NoteFence, {});
}

void Hint(Lowering& l) { l.IgnoreModifiers(); }

constexpr auto kMemoryRows = std::to_array<OpcodeRow>({
    {"ld", Load},
    {"ldu", Load},
    {"st", Store},
    {"atom", Update},
    {"red", Update},
    {"cvta", ConvertAddress},
    {"isspacep", TestSpace},
    {"membar", Fence},
    {"fence", Fence},
    {"prefetch", Hint},
    {"prefetchu", Hint},
    {"createpolicy", Hint},
    {"applypriority", Hint},
});

}  // namespace

Space TakeSpace(Lowering& l) {
  using enum Space;
  // Each cluster is one block.
  const int which = l.TakesOneOf({"global", "const", "shared", "shared::cta", "shared::cluster",
                                  "local", "param", "param::entry", "param::func"});
  if (which < 0) return kGeneric;
  const Space space = std::array{kGlobal, kGlobal,    kShared,    kShared, kShared,
                                 kLocal,  kParameter, kParameter, kLocal}
                          .at(static_cast<std::size_t>(which));
  // The parameters of a call lie in local memory.
  return space == kParameter && !l.is_in_kernel ? kLocal : space;
}

void EmitLoad(Lowering& l, const Value& address, Space space, Type type,
              std::span<const Register> results) {
  const Width width = results[0].width;
  Demand(width != Width::kPredicate &&
         std::ranges::all_of(results, [&](Register r) { return r.width == width; }));
  const MemoryAccess access =
      TakeAccess(l, address, space, type.bytes() * static_cast<U32>(results.size()), false);
  ByStoredType(type, [&]<typename T>(T) {
    EmitAccess(
        l, width == Width::kWide ? Fastest<LoadValues<T, U64>>() : Fastest<LoadValues<T, U32>>(),
        access, results);
  });
}

void EmitStore(Lowering& l, const Value& address, Space space, Type type,
               std::span<const Register> sources) {
  const MemoryAccess access =
      TakeAccess(l, address, space, type.bytes() * static_cast<U32>(sources.size()), true);
  ByStoredType(type, [&]<typename T>(T) {
    EmitAccess(l, Fastest<StoreValues<std::make_unsigned_t<T>>>(), access, sources);
  });
}

void EmitUpdate(Lowering& l, std::size_t k, Space space, ScalarFunction operation,
                const std::array<Register, 3>& registers, bool polls) {
  MemoryAccess access = TakeAccess(l, l.Operand(k)[0], space, l.type.bytes(), true);
  access.is_strong = true;
  access.polls = polls;
  ByStoredType(l.type, [&]<typename T>(T) {
    EmitAccess(l, UpdateValues<std::make_unsigned_t<T>>, access, registers);
  });
  l.builder.kernel.code.back().scalar = operation;
}

ScalarFunction TakeOperation(Lowering& l) {
  if (l.type.is_real()) {
    l.Takes("noftz");
    Demand(l.Takes("add"));
    return AddReals;
  }
  static constexpr auto kOperations = std::to_array<std::pair<std::string_view, ScalarFunction>>(
      {{"add", [](const Scalars& x) { return x.a + x.b; }},
       {"and", [](const Scalars& x) { return x.a & x.b; }},
       {"or", [](const Scalars& x) { return x.a | x.b; }},
       {"xor", [](const Scalars& x) { return x.a ^ x.b; }},
       {"min", [](const Scalars& x) { return IsLess(x) ? x.a : x.b; }},
       {"max", [](const Scalars& x) { return IsLess(x) ? x.b : x.a; }},
       {"exch", [](const Scalars& x) { return x.b; }},
       {"cas", [](const Scalars& x) { return x.a == x.b ? x.c : x.a; }},
       {"inc", [](const Scalars& x) { return x.a >= x.b ? 0 : x.a + 1; }},
       {"dec", [](const Scalars& x) { return x.a == 0 || x.a > x.b ? x.b : x.a - 1; }}});
  const auto* const found =
      std::ranges::find_if(kOperations, [&](const auto& row) { return l.Takes(row.first); });
  Demand(found != kOperations.end());
  return found->second;
}

std::span<const OpcodeRow> MemoryOpcodes() { return kMemoryRows; }

}  // namespace ranktest::internal::ptx
