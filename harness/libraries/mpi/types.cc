#include "harness/libraries/mpi/types.h"

#include <algorithm>
#include <array>
#include <complex>
#include <cstring>

#include "harness/libraries/mpi/errors.h"

namespace ranktest::internal::mpi {
namespace {

template <typename Value>
struct WithIndex {
  Value value;
  int index;
};

template <typename T>
std::optional<T> Combined(Id op, T a, T b) {
  if constexpr (std::is_integral_v<T>) {
    const bool x = a != T();
    const bool y = b != T();
    if (op == MPI_LAND) return static_cast<T>(x && y);
    if (op == MPI_LOR) return static_cast<T>(x || y);
    if (op == MPI_LXOR) return static_cast<T>(x != y);
  } else {
    if (op == MPI_SUM) return a + b;
    if (op == MPI_PROD) return a * b;
  }
  if constexpr (std::is_floating_point_v<T>) {
    if (op == MPI_MAX) return std::max(a, b);
    if (op == MPI_MIN) return std::min(a, b);
  }
  return std::nullopt;
}

template <typename Value>
std::optional<WithIndex<Value>> Combined(Id op, WithIndex<Value> a, WithIndex<Value> b) {
  if (op != MPI_MINLOC && op != MPI_MAXLOC) return std::nullopt;
  if (a.value == b.value) return a.index < b.index ? a : b;
  return (a.value < b.value) == (op == MPI_MINLOC) ? a : b;
}

template <typename T>
bool CombineAll(Id op, std::string_view earlier, std::span<char> later) {
  for (std::size_t at = 0; at < later.size(); at += sizeof(T)) {
    std::array<T, 2> values{};
    std::memcpy(static_cast<void*>(&values.front()), &earlier[at], sizeof(T));
    std::memcpy(static_cast<void*>(&values.back()), &later[at], sizeof(T));
    const T result = Combined(op, values.front(), values.back()).value_or(T());
    std::memcpy(&later[at], &result, sizeof(T));
  }
  return Combined(op, T(), T()).has_value();
}

template <typename T>
BasicType Basic(std::string_view name, std::optional<NumberType> number = std::nullopt) {
  return {name, sizeof(T), sizeof(T), number, CombineAll<T>};
}

template <typename T>
BasicType Number(NumberType number) {
  return Basic<T>(NameOf(number), number);
}

template <typename Value>
BasicType Indexed(std::string_view name) {
  return {name, sizeof(Value) + sizeof(int), sizeof(WithIndex<Value>), std::nullopt,
          CombineAll<WithIndex<Value>>};
}

const std::map<Id, BasicType>& BasicTypes() {
  static const auto& types = *[] {
    using enum NumberType;
    auto* const made = new std::map<Id, BasicType>;
    const auto add = [&](const BasicType& type, std::initializer_list<int> ids) {
      for (const int id : ids) made->emplace(static_cast<Id>(id), type);
    };
    add(Basic<std::int8_t>("char", kInt8), {MPI_CHAR});
    add(Basic<std::uint8_t>("byte", kUint8), {MPI_BYTE});
    add(Basic<std::uint8_t>("bool"), {MPI_C_BOOL, MPI_CXX_BOOL});
    add(Number<std::int8_t>(kInt8), {MPI_SIGNED_CHAR, MPI_INT8_T});
    add(Number<std::uint8_t>(kUint8), {MPI_UNSIGNED_CHAR, MPI_UINT8_T});
    add(Number<std::int16_t>(kInt16), {MPI_SHORT, MPI_INT16_T});
    add(Number<std::uint16_t>(kUint16), {MPI_UNSIGNED_SHORT, MPI_UINT16_T});
    add(Number<std::int32_t>(kInt32), {MPI_INT, MPI_INT32_T, MPI_INTEGER, MPI_WCHAR});
    add(Number<std::uint32_t>(kUint32), {MPI_UNSIGNED, MPI_UINT32_T});
    add(Number<std::int64_t>(kInt64),
        {MPI_LONG, MPI_LONG_LONG, MPI_INT64_T, MPI_AINT, MPI_OFFSET, MPI_COUNT});
    add(Number<std::uint64_t>(kUint64), {MPI_UNSIGNED_LONG, MPI_UNSIGNED_LONG_LONG, MPI_UINT64_T});
    add(Number<float>(kFloat32), {MPI_FLOAT, MPI_REAL});
    add(Number<double>(kFloat64), {MPI_DOUBLE, MPI_DOUBLE_PRECISION});
    add(Basic<long double>("long_double"), {MPI_LONG_DOUBLE});
    add(Basic<std::complex<float>>("complex64"),
        {MPI_C_FLOAT_COMPLEX, MPI_CXX_FLOAT_COMPLEX, MPI_COMPLEX});
    add(Basic<std::complex<double>>("complex128"),
        {MPI_C_DOUBLE_COMPLEX, MPI_CXX_DOUBLE_COMPLEX, MPI_DOUBLE_COMPLEX});
    add(Indexed<float>("float_int"), {MPI_FLOAT_INT});
    add(Indexed<double>("double_int"), {MPI_DOUBLE_INT});
    add(Indexed<std::int64_t>("long_int"), {MPI_LONG_INT});
    add(Indexed<std::int16_t>("short_int"), {MPI_SHORT_INT});
    add(Indexed<int>("int_int"), {MPI_2INT});
    return made;
  }();
  return types;
}

struct UserOp {
  void (*function)(void* earlier, void* later, int* count, void* type);
};

struct BuiltInOp {
  const char* name;
  std::optional<Operator> of_reduction{};
};

BuiltInOp BuiltInOpOf(Id id) {
  using enum Operator;
  static const auto& ops = *new std::map<Id, BuiltInOp>{
      {MPI_SUM, {"SUM", kSum}},   {MPI_PROD, {"PROD", kProduct}}, {MPI_MAX, {"MAX", kMax}},
      {MPI_MIN, {"MIN", kMin}},   {MPI_BAND, {"BAND", kAnd}},     {MPI_BOR, {"BOR", kOr}},
      {MPI_BXOR, {"BXOR", kXor}}, {MPI_LAND, {"LAND"}},           {MPI_LOR, {"LOR"}},
      {MPI_LXOR, {"LXOR"}},       {MPI_MINLOC, {"MINLOC"}},       {MPI_MAXLOC, {"MAXLOC"}}};
  Require(ops.contains(id), MPI_ERR_OP,
          "was given an operator that is null, freed or not for reductions");
  return ops.at(id);
}

}  // namespace

Datatype TypeOf(Id id) {
  if (const auto basic = BasicTypes().find(id); basic != BasicTypes().end())
    return {&basic->second};
  const auto derived = HandleTable<Datatype>::Get().Find(id);
  Require(derived != nullptr, MPI_ERR_TYPE,
          "was given a datatype that is null, freed or not emulated",
          "ranktest has the basic types of C and C++, and MPI_Type_contiguous.");
  return *derived;
}

Span::Span(const void* buffer, std::int64_t elements, Handle type, std::int64_t offset) {
  const Datatype own = TypeOf(IdOf(type));
  Require(own.is_committed, MPI_ERR_TYPE, "was given a datatype that is not committed",
          "Call MPI_Type_commit first.");
  Require(elements >= 0, MPI_ERR_COUNT, "was given a negative count", "It may have overflowed.");
  basic = own.basic;
  count = elements * own.count;
  Require(count == 0 || (buffer != nullptr && !IsInPlace(buffer)), MPI_ERR_BUFFER,
          "was given a buffer that is null, or MPI_IN_PLACE where that is not allowed");
  address = reinterpret_cast<std::uintptr_t>(buffer) +
            static_cast<std::uintptr_t>(offset * own.count) * basic->extent;
}

// Nothing has no type.
TensorInfo Span::Describe() const {
  return {count == 0 ? "byte" : std::string(basic->name), {count}, ""};
}

Combiner::Combiner(Handle op, Handle type) {
  const Id id = IdOf(op);
  const Datatype own = TypeOf(IdOf(type));
  const BasicType& basic = *own.basic;
  if (const auto user = HandleTable<UserOp>::Get().Find(id)) {
    name = "(own operator)";
    const std::size_t extent =
        std::max<std::size_t>(1, static_cast<std::size_t>(own.count) * basic.extent);
    apply = [user, extent, type](std::string_view earlier, std::span<char> later) mutable {
      std::string aligned(earlier);
      int count = static_cast<int>(later.size() / extent);
      user->function(aligned.data(), later.data(), &count, &type);
    };
    return;
  }
  const BuiltInOp built_in = BuiltInOpOf(id);
  name = built_in.name;
  if (built_in.of_reduction && basic.number &&
      (IsWhole(*basic.number) || *built_in.of_reduction < Operator::kAnd)) {
    reduction = {*basic.number, *built_in.of_reduction};
    apply = [how = *reduction](std::string_view earlier, std::span<char> later) {
      how.Accumulate(later, earlier);
    };
  } else if (basic.combine(id, {}, {})) {
    apply = std::bind_front(basic.combine, id);
  } else {
    throw MpiError(MPI_ERR_OP, "was given MPI_" + name + " for " + std::string(basic.name) +
                                   ", which has no such operator");
  }
}

// NOLINTBEGIN(readability-identifier-naming, misc-use-internal-linkage)
extern "C" {

int MPI_Type_contiguous(int count, Handle type, void* made) {
  return MpiCall(__func__, [&] {
    const Datatype element = TypeOf(IdOf(type));
    Require(count >= 0 && count * element.count <= INT32_MAX, MPI_ERR_COUNT,
            "was given a count that is negative or too large");
    StoreId(HandleTable<Datatype>::Get().Add(
                std::make_shared<Datatype>(Datatype{element.basic, count * element.count, false})),
            made);
  });
}

int MPI_Type_commit(void* type) {
  return MpiCall(__func__, [&] {
    const Id id = LoadId(type);
    if (!TypeOf(id).is_committed) HandleTable<Datatype>::Get().Find(id)->is_committed = true;
  });
}

int MPI_Type_free(void* type) {
  return MpiCall(__func__, [&] {
    Require(HandleTable<Datatype>::Get().Take(LoadId(type)) != nullptr, MPI_ERR_TYPE,
            "was given a datatype that is null, freed or predefined");
    StoreId(MPI_DATATYPE_NULL, type);
  });
}

int MPI_Type_size(Handle type, int* bytes) {
  return MpiCall(__func__, [&] {
    const Datatype own = TypeOf(IdOf(type));
    const std::int64_t size = own.count * static_cast<std::int64_t>(own.basic->size);
    Out(bytes) = size > INT32_MAX ? MPI_UNDEFINED : static_cast<int>(size);
  });
}

int MPI_Type_get_extent(Handle type, std::int64_t* lower_bound, std::int64_t* extent) {
  return MpiCall(__func__, [&] {
    const Datatype own = TypeOf(IdOf(type));
    Out(lower_bound) = 0;
    Out(extent) = own.count * static_cast<std::int64_t>(own.basic->extent);
  });
}

// Values are combined in the order of the ranks, whether or not the operator commutes.
int MPI_Op_create(decltype(UserOp::function) function, int /*commutes*/, void* made) {
  return MpiCall(__func__, [&] {
    Require(function != nullptr, MPI_ERR_ARG, "was given no function");
    StoreId(HandleTable<UserOp>::Get().Add(std::make_shared<UserOp>(UserOp{function})), made);
  });
}

int MPI_Op_free(void* op) {
  return MpiCall(__func__, [&] {
    Require(HandleTable<UserOp>::Get().Take(LoadId(op)) != nullptr, MPI_ERR_OP,
            "was given an operator that is null, freed or predefined");
    StoreId(MPI_OP_NULL, op);
  });
}
}
// NOLINTEND(readability-identifier-naming, misc-use-internal-linkage)

}  // namespace ranktest::internal::mpi
