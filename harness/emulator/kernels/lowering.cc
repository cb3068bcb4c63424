#include "harness/emulator/kernels/lowering.h"

#include <algorithm>
#include <cfenv>
#include <functional>

namespace ranktest::internal::ptx {
namespace {

void ForEachActiveLane(Warp& warp, const Instruction& instruction) {
  ForLanesOf(warp.active, [&](U32 lane) {
    const auto source = [&](U32 k) {
      return k < instruction.count
                 ? Extended(warp.Get(instruction.r[k], lane), instruction.source_type)
                 : 0;
    };
    warp.Set(instruction.r[0], lane,
             Extended(instruction.scalar({instruction, source(1), source(2), source(3), source(4)}),
                      instruction.type));
  });
}

void CombinePredicates(Warp& warp, const Instruction& instruction) {
  Mask result = 0;
  ForLanesOf(instruction.mode, [&](U32 row) {
    const auto as_in_row = [&](U32 k) {
      return warp.Predicate(instruction.r[k]) ^ ((row >> (3 - k) & 1) - 1);
    };
    result |= as_in_row(1) & as_in_row(2) & as_in_row(3);
  });
  warp.WritePredicate(instruction.r[0], result);
}

void WithRounding(Warp& warp, const Instruction& instruction) {
  std::fesetround(
      std::array{FE_TONEAREST, FE_TOWARDZERO, FE_DOWNWARD, FE_UPWARD}.at(instruction.mode));
  instruction.inner(warp, instruction);
  std::fesetround(FE_TONEAREST);
}

}  // namespace

bool OnlyComputes(const Statement& statement) {
  const bool has_carry =
      statement.Has("cc") ||
      std::ranges::count(std::array{"addc", "subc", "madc"}, statement.opcode) > 0;
  const auto is_in = [&](std::span<const OpcodeRow> table) {
    return std::ranges::count(table, statement.opcode, &OpcodeRow::opcode) > 0;
  };
  return !has_carry && (statement.opcode == "cvta" || is_in(ConversionOpcodes()) ||
                        is_in(WholeNumberOpcodes()) || is_in(RealNumberOpcodes()));
}

Lowering::Lowering(Builder& builder, const Statement& statement, std::vector<Values> operands,
                   const Instruction& pattern, bool is_in_kernel)
    : builder(builder),
      statement(statement),
      is_in_kernel(is_in_kernel),
      opcode_(statement.opcode),
      operands_(std::move(operands)),
      pattern_(pattern) {
  for (const std::string_view modifier : statement.modifiers) {
    const Type named = TypeNamed(modifier);
    if (named.kind == Type::kNone) {
      // Hints for the caches.
      if (!modifier.starts_with("L1::") && !modifier.starts_with("L2::"))
        modifiers_.push_back(modifier);
      continue;
    }
    has_two_types = type.kind != Type::kNone;
    if (!has_two_types) type = named;
    source_type = named;
  }
}

Lowering::~Lowering() {  // NOLINT(bugprone-exception-escape): nothing could be done about it.
  for (const Register r : temporaries_) builder.GiveBack(r);
}

void Lowering::Run() {
  for (const auto table :
       {ConversionOpcodes(), MemoryOpcodes(), SyncOpcodes(), AsyncOpcodes(), TensorCoreOpcodes(),
        type.is_real() ? RealNumberOpcodes() : WholeNumberOpcodes()}) {
    const auto row = std::ranges::find(table, opcode_, &OpcodeRow::opcode);
    if (row == table.end()) continue;
    row->lower(*this);
    Demand(modifiers_.empty());
    return;
  }
  throw NotEmulated();
}

bool Lowering::Has(std::string_view modifier) const {
  return std::ranges::count(modifiers_, modifier) > 0;
}

bool Lowering::Takes(std::string_view modifier) { return std::erase(modifiers_, modifier) > 0; }

int Lowering::TakesOneOf(std::initializer_list<std::string_view> modifiers) {
  const auto* const found =
      std::ranges::find_if(modifiers, [this](std::string_view one) { return Takes(one); });
  return found == modifiers.end() ? -1 : static_cast<int>(found - modifiers.begin());
}

std::optional<Rounding> Lowering::TakeRounding() {
  const int which = TakesOneOf({"rn", "rz", "rm", "rp"});
  return which < 0 ? std::nullopt : std::optional(static_cast<Rounding>(which));
}

const Values& Lowering::Operand(std::size_t k) const {
  Demand(k < operands_.size() && !operands_[k].empty());
  return operands_[k];
}

// One with no register is the sink "_".
Register Lowering::Result(Width width, std::size_t k, std::size_t element) const {
  const Register sink = width == Width::kPredicate ? kPredicateSink : Register{kSinkAt, width};
  const Register r = element < Operand(k).size() ? Operand(k)[element].r.value_or(sink) : sink;
  Demand(r.width == width);
  return r;
}

Register Lowering::AnyResult(std::size_t k, std::size_t element) const {
  Demand(element < Operand(k).size());
  return Operand(k)[element].r.value_or(Result(type.width(), k, Operand(k).size()));
}

Register Lowering::InRegister(const Value& value, Type wanted) {
  Demand(wanted.kind != Type::kNone);
  const Width width = wanted.width();
  if (value.preset) {
    Preset preset = *value.preset;
    if (preset.kind == Preset::Kind::kVariable) preset.value += value.number.bits;
    // All others are 32 bits wide.
    const Register r = builder.PresetRegister(
        preset, preset.kind == Preset::Kind::kVariable ? width : Width::kNarrow);
    return r.width == width ? r : Move(Temporary(width), r);
  }
  if (!value.r) return Constant(value.number.As(wanted), width);
  Register r = value.r->width == width ? *value.r : Move(Temporary(width), *value.r);
  if (value.is_negated) r = Logic(0x0f, Temporary(Width::kPredicate), r);
  if (value.number.bits != 0)
    BySize(wanted, [&]<typename T>(T) {
      r = Compute<T, T, T>(std::plus(), Temporary(width), r, Constant(value.number.bits, width));
    });
  return r;
}

Register Lowering::Source(std::size_t k, Type wanted) {
  Demand(Operand(k).size() == 1);
  return InRegister(Operand(k)[0], wanted);
}

Register Lowering::Temporary(Width width) {
  return temporaries_.emplace_back(builder.Borrow(width));
}

Instruction& Lowering::Emit(Handler run, std::initializer_list<Register> registers) {
  Instruction& instruction = builder.kernel.code.emplace_back(pattern_);
  instruction.run = run;
  instruction.type = type;
  instruction.source_type = source_type;
  instruction.count = static_cast<U8>(registers.size());
  std::ranges::copy(registers, instruction.r.begin());
  return instruction;
}

Instruction& Lowering::EmitScalar(ScalarFunction function,
                                  std::initializer_list<Register> registers) {
  Demand(type.kind != Type::kNone);
  Instruction& instruction = Emit(ForEachActiveLane, registers);
  instruction.scalar = function;
  return instruction;
}

Instruction& Lowering::EmitScalar(ScalarFunction function) {
  const auto source = [this](std::size_t k) { return k < size() ? Source(k) : Register(); };
  Demand(size() <= 5);
  Instruction& instruction =
      EmitScalar(function, {AnyResult(), source(1), source(2), source(3), source(4)});
  instruction.count = static_cast<U8>(size());
  return instruction;
}

Register Lowering::Move(Register to, Register from) {
  BySize(to.width == Width::kWide ? kU64 : kU32, [&]<typename To>(To) {
    BySize(from.width == Width::kWide ? kU64 : kU32,
           [&]<typename From>(From) { this->Compute<To, From>(std::identity(), to, from); });
  });
  return to;
}

Register Lowering::Logic(U8 table, Register result, Register a, Register b, Register c) {
  Demand(std::ranges::all_of(std::array{result, a, b, c},
                             [](Register r) { return r.width == Width::kPredicate; }));
  // The rows in which a constant is false cannot come about.
  Emit(CombinePredicates, {result, a, b, c}).mode =
      table & (b == kTrue ? 0xcc : 0xff) & (c == kTrue ? 0xaa : 0xff);
  return result;
}

Register Lowering::FlushSubnormal(Register to, Register from, Type of) {
  if (of.bits == 64) return from;
  U64 fraction = of.bits == 32 ? 0x7fffff : 0x3ff;
  if (of.kind == Type::kBrain) fraction = 0x7f;
  const U64 exponent = ((U64{1} << (of.bits - 1)) - 1) & ~fraction;
  for (int shift = 0; shift < (of.is_pair ? 32 : 16); shift += 16) {
    from = Compute<U32, U32, U32, U32>(
        [](U32 a, U32 high, U32 low) { return (a & high) == 0 ? a & ~low : a; }, to, from,
        Constant(exponent << shift), Constant(fraction << shift));
  }
  return to;
}

void Lowering::RoundLast(Rounding rounding) {
  if (rounding == Rounding::kNearest) return;
  Instruction& last = builder.kernel.code.back();
  last.inner = std::exchange(last.run, WithRounding);
  last.mode = static_cast<U8>(rounding);
}

}  // namespace ranktest::internal::ptx
