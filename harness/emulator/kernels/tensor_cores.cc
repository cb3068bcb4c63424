// The instructions of the tensor cores, up to sm_80. Their accesses become plain loads and stores,
// and so get the same checks.

#include <algorithm>
#include <charconv>

#include "harness/emulator/kernels/fragments.h"
#include "harness/emulator/kernels/lowering.h"

namespace ranktest::internal::ptx {
namespace {

using Role = Fragment::Role;

void RequireWholeWarp(Warp& warp, const Instruction& instruction) {
  if (warp.active == kAllLanes) return;
  warp.Fail(instruction, FirstLane(warp.active),
            {Fault::Kind::kOther, "used the tensor cores without the rest of its warp",
             "All 32 threads of a warp must run the same wmma, mma or ldmatrix."});
}

void EmitMeeting(Lowering& l) {
  l.Takes("sync");
  l.Takes("aligned");
  l.Emit(nullptr, {l.Constant(kAllLanes)}).flow = Flow::kWarpSync;
  l.Emit(RequireWholeWarp, {});
}

// In their order, with those that are narrower than a byte.
std::vector<Type> TakeTypes(Lowering& l) {
  std::vector<Type> types;
  for (const std::string_view name : l.statement.modifiers) {
    Type type = TypeNamed(name);
    if (name == "s4" || name == "u4") type = {name == "s4" ? Type::kSigned : Type::kUnsigned, 4};
    if (name == "b1") type = {Type::kUnsigned, 1};
    if (type.kind == Type::kNone) continue;
    l.Takes(name);
    types.push_back(type);
  }
  return types;
}

// From such as "m16n8k16".
std::array<U32, 3> TakeShape(Lowering& l) {
  for (const std::string_view name : l.statement.modifiers) {
    std::array<U32, 3> sizes{};
    const char* at = name.data();
    const char* const end = at + name.size();
    for (std::size_t i = 0; i < sizes.size() && at != end && *at == "mnk"[i]; ++i)
      at = std::from_chars(at + 1, end, sizes.at(i)).ptr;
    if (sizes[2] > 0 && l.Takes(name)) return sizes;
  }
  throw NotEmulated();
}

// Its registers are those of operand `k`.
Fragment FragmentIn(Lowering& l, std::size_t k, bool is_result, Role role, Type type,
                    std::array<U32, 3> shape) {
  const auto [m, n, depth] = shape;
  Fragment fragment{role, type, role == Role::kSecondFactor ? n : m,
                    role == Role::kSum ? n : depth};
  const U32 tile_width = role == Role::kSum ? 8 : 4 * ElementsPerRegister(fragment);
  Demand(fragment.rows % 8 == 0 && fragment.rows <= 32 && fragment.columns % tile_width == 0 &&
         fragment.columns <= 256 && RegistersNeeded(fragment) > 0 &&
         l.Operand(k).size() >= RegistersNeeded(fragment));
  const Type held = type.bits < 32 ? kU32 : type;
  for (std::size_t i = 0; i < l.Operand(k).size(); ++i)
    fragment.registers.push_back(is_result ? l.Result(held.width(), k, i)
                                           : l.InRegister(l.Operand(k)[i], held));
  return fragment;
}

void MultiplyMatrices(Lowering& l) {
  std::vector<Type> types = TakeTypes(l);
  // For factors of half, wmma names only the types of the sums.
  if (types.size() == 2) types.insert(types.begin() + 1, 2, TypeNamed("f16"));
  Demand(types.size() == 4 && types[0].bits >= 16 && types[3].bits >= 16);
  const auto shape = TakeShape(l);
  // Those say how the factors were loaded.
  for (const std::string_view harmless : {"row", "col", "rn", "popc", "and"}) l.Takes(harmless);
  const MatrixProduct product{FragmentIn(l, 0, true, Role::kSum, types[0], shape),
                              FragmentIn(l, 1, false, Role::kFirstFactor, types[1], shape),
                              FragmentIn(l, 2, false, Role::kSecondFactor, types[2], shape),
                              FragmentIn(l, 3, false, Role::kSum, types[3], shape),
                              !types[0].is_real() && l.Takes("satfinite"),
                              l.Takes("xor")};
  EmitMeeting(l);
  std::vector<MatrixProduct>& products = l.builder.kernel.products;
  l.Emit(Fastest<MultiplyFragments>(), {}).target = static_cast<U32>(products.size());
  products.push_back(product);
}

// ---- wmma.load and wmma.store ----

struct ElementInMemory {
  ElementPlace place;
  bool is_by_rows;
};

// The registers are the result, the matrix's address and its stride. `mode` has an element's bits.
void FindElement(Warp& warp, const Instruction& instruction) {
  const auto element = std::bit_cast<ElementInMemory>(instruction.target);
  const U64* const starts = warp.Values<U64>(instruction.r[1]);
  const U32* const strides = warp.Values<U32>(instruction.r[2]);
  warp.Write<U64>(instruction.r[0], kAllLanes, [&](U32 lane) {
    const U64 row = element.place.Row(lane);
    const U64 column = element.place.Column(lane);
    return starts[lane] +
           (element.is_by_rows ? row * strides[lane] + column : column * strides[lane] + row) *
               instruction.mode / 8;
  });
}

void TransferFragment(Lowering& l, bool loads) {
  const int which = l.TakesOneOf({"a", "b", "c", "d"});
  const int layout = l.TakesOneOf({"row", "col"});
  const std::vector<Type> types = TakeTypes(l);
  Demand(which >= 0 && layout >= 0 && types.size() == 1);
  const Fragment fragment = FragmentIn(
      l, loads ? 0 : 1, loads, static_cast<Role>(std::min(which, 2)), types[0], TakeShape(l));
  const bool is_by_rows = (layout == 0) != (fragment.role == Role::kSecondFactor);
  // Where the elements of a register are neighbours in memory, they move together.
  const U32 per_register = ElementsPerRegister(fragment);
  const U32 parts = is_by_rows ? 1 : per_register;
  const Type moved{Type::kUnsigned, static_cast<U8>(fragment.type.bits * per_register / parts)};
  Demand(moved.bits >= 8);

  EmitMeeting(l);
  const Space space = TakeSpace(l);
  const Value& given = l.Operand(loads ? 1 : 0)[0];
  const Register start = l.Move(l.Temporary(Width::kWide), l.InRegister(given, kU64));
  const Register stride = l.Move(
      l.Temporary(Width::kNarrow),
      l.size() > 2 ? l.Source(2, kU32) : l.Constant(is_by_rows ? fragment.columns : fragment.rows));
  const Register place = l.Temporary(Width::kWide);
  const Value address{.r = place, .space = given.space, .origin = given.origin};
  const Register piece = l.Temporary(Width::kNarrow);
  const U32 needed = RegistersNeeded(fragment);
  for (U32 n = 0; n < needed * per_register; n += per_register / parts) {
    Instruction& find = l.Emit(Fastest<FindElement>(), {place, start, stride});
    find.target = std::bit_cast<U32>(ElementInMemory{PlaceOfElement(fragment, n), is_by_rows});
    find.mode = fragment.type.bits;
    const Register whole = fragment.registers[n / per_register];
    const U32 shift = n % per_register * fragment.type.bits;
    const std::array own{shift == 0 ? whole : piece};
    if (loads) {
      EmitLoad(l, address, space, moved, own);
      if (shift > 0)
        l.Compute<U32, U32, U32, U32>([](U32 low, U32 high, U32 by) { return low | high << by; },
                                      whole, whole, piece, l.Constant(shift));
    } else {
      if (shift > 0)
        l.Compute<U32, U32, U32>([](U32 all, U32 by) { return all >> by; }, piece, whole,
                                 l.Constant(shift));
      EmitStore(l, address, space, moved, own);
    }
  }
  for (std::size_t i = needed; loads && i < fragment.registers.size(); ++i)
    l.Move(fragment.registers[i], fragment.registers[i % needed]);
  // The program cannot know which lane has used which element.
  EmitMeeting(l);
}

// ---- ldmatrix and movmatrix, on tiles of 8 by 8 halves ----

// Only the first `mode` lanes give the address of a row. The others take theirs.
void RepeatRows(Warp& warp, const Instruction& instruction) {
  const U64* const addresses = warp.Values<U64>(instruction.r[1]);
  warp.Write<U64>(instruction.r[0], kAllLanes,
                  [&](U32 lane) { return addresses[lane % instruction.mode]; });
}

// `word_at` gets a row, and the number of a pair in it.
template <typename WordAt>
void WriteTile(const Warp& warp, Register r, bool transposes, const WordAt& word_at) {
  Lanes<U32> words;
  for (U32 lane = 0; lane < kLanes; ++lane) {
    const auto half = [&](U32 row) {
      return word_at(row, lane / 8) >> (lane / 4 % 2 * 16) & 0xffff;
    };
    words[lane] = transposes ? half(lane % 4 * 2) | half(lane % 4 * 2 + 1) << 16
                             : word_at(lane / 4, lane % 4);
  }
  std::ranges::copy(words, warp.Values<U32>(r));
}

// Each lane has a row in the four registers that follow the result. `target` is the tile.
void SpreadRows(Warp& warp, const Instruction& instruction) {
  WriteTile(warp, instruction.r[0], instruction.mode != 0, [&](U32 row, U32 pair) {
    return warp.Values<U32>(instruction.r[1 + pair])[8 * instruction.target + row];
  });
}

void TransposeTile(Warp& warp, const Instruction& instruction) {
  WriteTile(warp, instruction.r[0], true,
            [&](U32 row, U32 pair) { return warp.Values<U32>(instruction.r[1])[4 * row + pair]; });
}

void LoadTiles(Lowering& l) {
  const std::size_t tiles = l.Operand(0).size();
  Demand(l.Takes("m8n8") && l.TakesOneOf({"x1", "x2", "x4"}) >= 0 && l.type.bits == 16 &&
         tiles <= 4);
  const bool transposes = l.Takes("trans");
  EmitMeeting(l);
  const Value& given = l.Operand(1)[0];
  const Register start =
      l.InRegister(given, given.r && given.r->width == Width::kNarrow ? kU32 : kU64);
  const Register rows = l.Temporary(Width::kWide);
  l.Emit(RepeatRows, {rows, l.Move(l.Temporary(Width::kWide), start)}).mode =
      static_cast<U8>(8 * tiles);
  std::array<Register, 4> row;
  std::ranges::generate(row, [&] { return l.Temporary(Width::kNarrow); });
  EmitLoad(l, {.r = rows, .space = given.space}, TakeSpace(l), kU32, row);
  for (U32 tile = 0; tile < tiles; ++tile) {
    Instruction& spread =
        l.Emit(SpreadRows, {l.Result(Width::kNarrow, 0, tile), row[0], row[1], row[2], row[3]});
    spread.mode = transposes ? 1 : 0;
    spread.target = tile;
  }
  EmitMeeting(l);
}

constexpr auto kTensorCoreRows = std::to_array<OpcodeRow>({
    {"wmma",
     [](Lowering& l) {
       const int which = l.TakesOneOf({"mma", "load", "store"});
       Demand(which >= 0);
       which == 0 ? MultiplyMatrices(l) : TransferFragment(l, which == 1);
     }},
    {"mma", MultiplyMatrices},
    {"ldmatrix", LoadTiles},
    {"movmatrix",
     [](Lowering& l) {
       Demand(l.Takes("m8n8") && l.Takes("trans"));
       EmitMeeting(l);
       l.Emit(TransposeTile, {l.Result(Width::kNarrow), l.Source(1, kU32)});
     }},
});

}  // namespace

std::span<const OpcodeRow> TensorCoreOpcodes() { return kTensorCoreRows; }

}  // namespace ranktest::internal::ptx
