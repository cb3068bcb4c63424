// Turns one statement into instructions. Each opcode has a row in one of the tables that are
// declared at the end, whose function takes the modifiers that it knows. One that is left over is
// never ignored: the statement then counts as not emulated.
#pragma once

#include <optional>
#include <span>
#include <tuple>

#include "harness/emulator/kernels/body.h"
#include "harness/emulator/kernels/builder.h"
#include "harness/emulator/kernels/warp.h"

namespace ranktest::internal::ptx {

struct NotEmulated {};
inline void Demand(bool holds) {
  if (!holds) throw NotEmulated();
}

// A term, with its name looked up. It is the sum of a register or a preset, and a number.
struct Value {
  std::optional<Register> r{};
  std::optional<Preset> preset{};
  Number number{};
  bool is_negated = false;
  bool is_read = true;           // By any statement.
  std::optional<Space> space{};  // That of a variable.
  int origin = -1;               // As in Kernel::origins.
};
using Values = boost::container::small_vector<Value, 1>;

// The type in which a register holds a T. A bool stands for a predicate.
template <typename T>
using Held = std::conditional_t<sizeof(T) < sizeof(U32), U32, T>;
template <typename T>
inline constexpr Width kWidthOf = sizeof(T) == 8 ? Width::kWide : Width::kNarrow;
template <>
inline constexpr Width kWidthOf<bool> = Width::kPredicate;

template <typename T>
auto ReaderOf(const Warp& warp, Register r) {
  if constexpr (std::is_same_v<T, bool>) {
    return [mask = warp.Predicate(r)](U32 lane) { return HasLane(mask, lane); };
  } else {
    return [values = warp.Values<Held<T>>(r)](U32 lane) { return static_cast<T>(values[lane]); };
  }
}

// The handler of the common instructions. It computes all lanes, so `Formula` must take any bits.
// A predicate that it gives is inverted by `target`.
template <typename Formula, typename Result, typename... Sources>
void ForWholeRegisters(Warp& warp, const Instruction& instruction) {
  const auto readers = [&]<std::size_t... k>(std::index_sequence<k...>) {
    return std::tuple{ReaderOf<Sources>(warp, instruction.r[k + 1])...};
  }(std::index_sequence_for<Sources...>());
  const auto value_of = [&](U32 lane) {
    return static_cast<Result>(
        std::apply([lane](const auto&... read) { return Formula()(read(lane)...); }, readers));
  };
  if constexpr (std::is_same_v<Result, bool>) {
    warp.WritePredicate(instruction.r[0], LanesWhere(value_of) ^ instruction.target);
  } else {
    warp.Write<Held<Result>>(instruction.r[0], warp.active,
                             [&](U32 lane) { return static_cast<Held<Result>>(value_of(lane)); });
  }
}

class Lowering {
 public:
  // `pattern` has the guard and the line of each instruction.
  Lowering(Builder& builder, const Statement& statement, std::vector<Values> operands,
           const Instruction& pattern, bool is_in_kernel);
  Lowering(const Lowering&) = delete;
  Lowering& operator=(const Lowering&) = delete;
  ~Lowering();

  // Throws NotEmulated.
  void Run();

  // ---- The statement ----

  std::string_view opcode() const { return opcode_; }
  bool Has(std::string_view modifier) const;
  // These two take the modifier. The second gives its position among the words, or -1.
  bool Takes(std::string_view modifier);
  int TakesOneOf(std::initializer_list<std::string_view> modifiers);
  // Of rn, rz, rm and rp.
  std::optional<Rounding> TakeRounding();
  void IgnoreModifiers() { modifiers_.clear(); }
  std::size_t size() const { return operands_.size(); }
  const Values& Operand(std::size_t k) const;

  Register Result(Width width, std::size_t k = 0, std::size_t element = 0) const;
  // Where its width may be another than the type's.
  Register AnyResult(std::size_t k = 0, std::size_t element = 0) const;
  // It may take instructions to get a value into a register of the type's width.
  Register InRegister(const Value& value, Type wanted);
  Register Source(std::size_t k, Type wanted);
  Register Source(std::size_t k) { return Source(k, source_type); }

  // ---- Instructions ----

  Register Temporary(Width width);
  Register Constant(U64 value, Width width = Width::kNarrow) {
    return builder.Constant(value, width);
  }
  // The result is good until the next.
  Instruction& Emit(Handler run, std::initializer_list<Register> registers);
  // For rare ones, whose function is called for each active lane. Its result is extended by `type`.
  Instruction& EmitScalar(ScalarFunction function, std::initializer_list<Register> registers);
  // The same for the statement's own operands, of which the first is the result.
  Instruction& EmitScalar(ScalarFunction function);

  template <typename R, typename... Sources, typename Formula, typename... Registers>
  Register Compute(Formula /*formula*/, Register result, Registers... sources) {
    Demand(result.width == kWidthOf<R> && ((sources.width == kWidthOf<Sources>) && ...));
    Emit(Fastest<ForWholeRegisters<Formula, R, Sources...>>(), {result, sources...});
    return result;
  }
  // Between any two widths but a predicate's. A narrow value is extended with zeros.
  Register Move(Register to, Register from);
  // `table` has a bit for each combination of the three predicates, as for lop3.
  Register Logic(U8 table, Register result, Register a, Register b = kTrue, Register c = kTrue);
  // For .ftz. `to` may be `from`.
  Register FlushSubnormal(Register to, Register from, Type of);
  // The last instruction then runs with the host's processor set so.
  void RoundLast(Rounding rounding);

  Builder& builder;
  const Statement& statement;
  const bool is_in_kernel;
  // The first and the last among the modifiers.
  Type type;
  Type source_type;
  bool has_two_types = false;

 private:
  std::string_view opcode_;
  std::vector<std::string_view> modifiers_;
  std::vector<Values> operands_;
  Instruction pattern_;
  std::vector<Register> temporaries_;
};

// These call `body` with a zero of the C++ type that they choose.
template <typename First, typename Second, typename Body>
void Either(bool is_first, const Body& body) {
  if (is_first) return body(First{0});
  body(Second{0});
}
template <typename Body>
void BySize(Type type, const Body& body) {
  Either<U64, U32>(type.bits == 64, body);
}
template <typename Body>
void ByNativeReal(Type type, const Body& body) {
  Demand(type.is_native_real());
  Either<double, float>(type.bits == 64, body);
}
template <typename Body>
void ByWholeNumber(Type type, const Body& body) {
  Demand(type.bits >= 16 && !type.is_real());
  const auto by_sign = [&]<typename T>(T zero) {
    type.kind == Type::kSigned ? body(zero) : body(std::make_unsigned_t<T>());
  };
  if (type.bits == 16) return by_sign(S16());
  Either<S32, S64>(type.bits == 32, by_sign);
}

// For .sat and .relu, on a real number of the statement's first type.
void Saturate(Lowering& l, Register r);
void Rectify(Lowering& l, Register r);
// It is generic if the statement names none.
Space TakeSpace(Lowering& l);
// These fill or empty one register for each element of the type.
void EmitLoad(Lowering& l, const Value& address, Space space, Type type,
              std::span<const Register> results);
void EmitStore(Lowering& l, const Value& address, Space space, Type type,
               std::span<const Register> sources);
// An atomic on what operand `k` leads to. The registers are for the old value and two sources.
void EmitUpdate(Lowering& l, std::size_t k, Space space, ScalarFunction operation,
                const std::array<Register, 3>& registers, bool polls);
// That of an atomic or of redux. It gets the old value first.
ScalarFunction TakeOperation(Lowering& l);

// Whether its results follow from its sources alone, and it can never fail.
bool OnlyComputes(const Statement& statement);

struct OpcodeRow {
  std::string_view opcode;
  void (*lower)(Lowering&);
};
// The first two are for types of their kind, and the rest for any.
std::span<const OpcodeRow> WholeNumberOpcodes();
std::span<const OpcodeRow> RealNumberOpcodes();
std::span<const OpcodeRow> ConversionOpcodes();
std::span<const OpcodeRow> MemoryOpcodes();
std::span<const OpcodeRow> SyncOpcodes();
std::span<const OpcodeRow> AsyncOpcodes();
std::span<const OpcodeRow> TensorCoreOpcodes();

}  // namespace ranktest::internal::ptx
