// Takes the value of EXPECT_SAME_ON_ALL_RANKS apart, whole: GoogleTest's own printing leaves out
// elements and digits, and would let different values pass.
#pragma once

#include <algorithm>
#include <complex>
#include <cstdint>
#include <filesystem>
#include <limits>
#include <memory>
#include <optional>
#include <ostream>
#include <ranges>
#include <sstream>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <vector>

namespace at {
class Tensor;
}  // namespace at

namespace ranktest::detail {

template <typename T>
concept Number = (std::is_arithmetic_v<T> || std::is_enum_v<T>) && sizeof(T) <= sizeof(double);
template <typename T>
concept Optional = std::is_same_v<T, std::optional<typename T::value_type>>;
template <typename T>
concept Complex = std::is_same_v<T, std::complex<typename T::value_type>>;
// An address says nothing across processes.
template <typename T>
concept PointerLike = std::is_pointer_v<T> || requires(const T& value) { value.operator->(); };
template <typename T>
concept HasPrintTo = requires(const T& value, std::ostream* out) { PrintTo(value, out); };
// As a function, so that a mere conversion to bool or int does not count.
template <typename T>
concept Streamable = requires(const T& value, std::ostream& out) { operator<<(out, value); };

class ValueWriter;
// Defined with the rest of <ranktest/torch.h>.
void AddTensor(ValueWriter& writer, const std::string& path, const at::Tensor& tensor);

// Sends the value when it is destroyed, at the end of the assertion's statement.
class ValueWriter {
 public:
  enum class Type : std::uint8_t { kInt64, kUint64, kUint8, kFloat32, kFloat64, kText };

  ValueWriter(const char* file, int line, const char* expression);
  ValueWriter(const ValueWriter&) = delete;
  ValueWriter& operator=(const ValueWriter&) = delete;
  ~ValueWriter();

  template <typename T>
  std::ostream& Take(const T& value) {
    Add("", value);
    return note_;
  }
  std::ostream& TakeNear(const at::Tensor& tensor, double tolerance) {
    SetTolerance(tolerance);
    AddTensor(*this, "", tensor);
    return note_;
  }

  void AddPiece(const std::string& path, std::string dtype, std::vector<std::int64_t> shape,
                Type type, std::string_view bytes);

 private:
  template <typename T>
  void Add(const std::string& path, const T& value) {
    if constexpr (requires { value.unsafeGetTensorImpl(); }) {
      AddTensor(*this, path, value);
    } else if constexpr (Number<T>) {
      AddNumbers(path, std::views::single(value), false);
    } else if constexpr (std::is_same_v<T, long double>) {
      std::ostringstream text;
      text.precision(std::numeric_limits<T>::max_digits10);
      text << value;
      AddText(path, text.str());
    } else if constexpr (std::is_same_v<T, const char*> || std::is_same_v<T, char*>) {
      AddText(path, value != nullptr ? value : "(null pointer)");
    } else if constexpr (std::is_convertible_v<const T&, std::string_view>) {
      AddText(path, value);
    } else if constexpr (std::is_same_v<T, std::filesystem::path>) {
      AddText(path, value.native());
    } else if constexpr (Optional<T>) {
      value.has_value() ? Add(path + ".value()", *value) : AddText(path, "nullopt");
    } else if constexpr (Complex<T>) {
      Add(path + ".real()", value.real());
      Add(path + ".imag()", value.imag());
    } else if constexpr (std::ranges::input_range<const T>) {
      AddRange(path, value);
    } else if constexpr (requires { typename std::tuple_size<T>::type; }) {
      std::size_t index = 0;
      std::apply(
          [&](const auto&... parts) { (Add(path + "." + std::to_string(index++), parts), ...); },
          value);
    } else {
      AddPrinted(path, value);
    }
  }

  template <typename Range>
  void AddRange(const std::string& path, const Range& range) {
    using Item = std::ranges::range_value_t<const Range>;
    if constexpr (requires { typename Range::hasher; }) {
      // Equal unordered containers may list their items in different orders.
      BeginUnordered();
      for (const auto& item : range) {
        Add("", item);
        EndUnorderedItem();
      }
      EndUnordered(path);
    } else if constexpr (Number<Item>) {
      AddNumbers(path, range, true);
    } else {
      Add(path + ".size()", std::ranges::distance(range));
      std::size_t index = 0;
      for (const auto& item : range) Add(path + "[" + std::to_string(index++) + "]", item);
    }
  }

  template <typename Range>
  void AddNumbers(const std::string& path, const Range& range, bool as_array) {
    using Item = std::ranges::range_value_t<const Range>;
    constexpr bool kFloat = std::is_floating_point_v<Item>;
    constexpr bool kUnsigned = std::is_unsigned_v<Item> && sizeof(Item) == sizeof(std::uint64_t);
    using Stored = std::conditional_t<kFloat, Item,
                                      std::conditional_t<kUnsigned, std::uint64_t, std::int64_t>>;
    constexpr Type kWholeType = kUnsigned ? Type::kUint64 : Type::kInt64;
    constexpr Type kFloatType = std::is_same_v<Item, float> ? Type::kFloat32 : Type::kFloat64;
    std::vector<Stored> numbers;
    if constexpr (std::ranges::sized_range<const Range>) numbers.reserve(std::ranges::size(range));
    // NOLINTNEXTLINE(performance-inefficient-vector-operation)
    for (const Item item : range) numbers.push_back(static_cast<Stored>(item));
    AddPiece(path, "", std::vector<std::int64_t>(as_array ? 1 : 0, std::ssize(numbers)),
             kFloat ? kFloatType : kWholeType,
             {reinterpret_cast<const char*>(numbers.data()), numbers.size() * sizeof(Stored)});
  }

  template <typename T>
  void AddPrinted(const std::string& path, const T& value) {
    static_assert(HasPrintTo<T> || (Streamable<T> && !PointerLike<T>),
                  "EXPECT_SAME_ON_ALL_RANKS cannot compare this type. It takes numbers, strings, "
                  "tensors, types with their own PrintTo or operator<<, and ranges, tuples and "
                  "optionals of these, but no pointers.");
    std::ostringstream text;
    text.precision(std::numeric_limits<double>::max_digits10);
    if constexpr (HasPrintTo<T>) {
      PrintTo(value, &text);
    } else if constexpr (Streamable<T>) {
      text << value;
    }
    AddText(path, text.str());
  }

  void AddText(const std::string& path, std::string_view text) {
    AddPiece(path, "", {}, Type::kText, text);
  }

  void SetTolerance(double tolerance);

  // The pieces added between these are collected by item, sorted, and then put under `path`.
  void BeginUnordered();
  void EndUnorderedItem();
  void EndUnordered(const std::string& path);

  struct State;
  std::unique_ptr<State> state_;
  std::ostringstream note_;
};

}  // namespace ranktest::detail
