// Takes the value of EXPECT_SAME_ON_ALL_RANKS apart, whole: GoogleTest's own printing leaves out
// elements and digits, and would let different values pass.
#pragma once

#include <algorithm>
#include <cmath>
#include <complex>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <limits>
#include <map>
#include <memory>
#include <optional>
#include <ostream>
#include <ranges>
#include <set>
#include <sstream>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <vector>

#include <ranktest/detail/element_type.h>

namespace at {
class Tensor;
}  // namespace at
namespace c10 {
struct IValue;
class Scalar;
}  // namespace c10

namespace ranktest::detail {

template <typename T>
concept Number = (std::is_arithmetic_v<T> || std::is_enum_v<T>) && sizeof(T) <= sizeof(double);
template <typename T>
concept Optional = std::is_same_v<T, std::optional<typename T::value_type>>;
// An address says nothing across processes.
template <typename T>
concept PointerLike = std::is_pointer_v<T> || requires(const T& value) { value.operator->(); };
template <typename T>
concept HasPrintTo = requires(const T& value, std::ostream* out) { PrintTo(value, out); };

namespace streaming {
// c10 prints all of these. Beside a second such operator, only a better match is found.
template <typename... Parameters>
void operator<<(std::ostream&, const std::vector<Parameters...>&) = delete;
template <typename... Parameters>
void operator<<(std::ostream&, const std::map<Parameters...>&) = delete;
template <typename... Parameters>
void operator<<(std::ostream&, const std::set<Parameters...>&) = delete;

struct Stream : std::ostream {};
}  // namespace streaming

// As a function, so that a mere conversion to bool or int does not count.
template <typename T>
concept Streamable = requires(const T& value, streaming::Stream& out) { operator<<(out, value); };

// The printers of these libraries round numbers and leave elements out.
template <typename T>
constexpr bool IsLibraryType() {
  std::string_view name = __PRETTY_FUNCTION__;
  name.remove_prefix(name.find("T = ") + 4);
  return name.starts_with("std::") || name.starts_with("c10::") || name.starts_with("at::") ||
         name.starts_with("torch::");
}
template <typename T>
concept LibraryType = IsLibraryType<T>();
template <typename T>
concept HasOwnPrinter =
    std::is_class_v<T> && (HasPrintTo<T> || (!LibraryType<T> && Streamable<T> && !PointerLike<T>));

struct Members {
  std::string key;  // The same on all of them.
  std::vector<int> ranks;
};

class ValueWriter;
// Defined with the rest of <ranktest/torch.h>.
void AddTensor(ValueWriter& writer, const std::string& path, const at::Tensor& tensor);
void AddIValue(ValueWriter& writer, const std::string& path, const c10::IValue& value);

// Sends the value when it is destroyed, at the end of the assertion's statement.
class ValueWriter {
 public:
  // The bytes of `count` elements, from that at `first` on.
  using ReadElements = std::function<std::string(std::int64_t first, std::int64_t count)>;

  ValueWriter(const char* file, int line, const char* expression);
  ValueWriter(const ValueWriter&) = delete;
  ValueWriter& operator=(const ValueWriter&) = delete;
  ~ValueWriter() noexcept(false);

  // The value is compared among the members of `group`. With none, it is not compared.
  ValueWriter& Among(Members group);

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

  // `own_bytes` is what the array takes in the program, and counts against the limit.
  void AddArray(const std::string& path, std::string dtype, std::vector<std::int64_t> shape,
                ElementType type, std::size_t own_bytes, ReadElements read);

  template <typename T>
  void Add(const std::string& path, const T& value) {
    if constexpr (requires { value.unsafeGetTensorImpl(); }) {
      AddTensor(*this, path, value);
    } else if constexpr (Number<T>) {
      AddNumbers(path, std::views::single(value), false);
    } else if constexpr (HasOwnPrinter<T>) {
      AddPrinted(path, value);
    } else if constexpr (std::is_same_v<T, long double>) {
      AddLongDouble(path, value);
    } else if constexpr (std::is_same_v<T, const char*> || std::is_same_v<T, char*>) {
      value != nullptr ? AddText(path, value) : AddText(path, "nullptr", "null pointer");
    } else if constexpr (std::is_bounded_array_v<T> &&
                         std::is_same_v<std::remove_extent_t<T>, char>) {
      AddText(path, {value, sizeof value}, "", ElementKind::kCharArray);
    } else if constexpr (std::is_convertible_v<const T&, std::string_view>) {
      AddText(path, value);
    } else if constexpr (Optional<T>) {
      value.has_value() ? Add(path + ".value()", *value) : AddText(path, "nullopt");
    } else if constexpr (LibraryType<T>) {
      AddOfLibrary(path, value);
    } else {
      AddParts(path, value);
    }
  }

  void AddText(const std::string& path, std::string_view text, std::string dtype = "",
               ElementKind kind = ElementKind::kText);

 private:
  template <typename T>
  void AddOfLibrary(const std::string& path, const T& value) {
    if constexpr (std::is_same_v<T, std::filesystem::path>) {
      AddText(path, value.native());
    } else if constexpr (!std::is_same_v<T, std::unwrap_reference_t<T>>) {
      Add(path, value.get());
    } else if constexpr (std::is_same_v<T, c10::IValue> || std::is_same_v<T, c10::Scalar>) {
      AddIValue(*this, path, value);
    } else if constexpr (requires { value.real() + value.imag(); }) {
      Add(path + ".real()", value.real());
      Add(path + ".imag()", value.imag());
    } else if constexpr (requires { value.x + static_cast<float>(value); }) {
      Add(path, static_cast<float>(value));  // c10::Half and its kin.
    } else {
      AddParts(path, value);
    }
  }

  template <typename T>
  void AddParts(const std::string& path, const T& value) {
    if constexpr (std::ranges::input_range<const T>) {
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
      // As an Item, since c10::List gives proxies.
      for (const Item& item : range) Add(path + "[" + std::to_string(index++) + "]", item);
    }
  }

  template <typename Range>
  void AddNumbers(const std::string& path, const Range& range, bool as_array) {
    using Item = std::ranges::range_value_t<const Range>;
    constexpr bool kFloat = std::is_floating_point_v<Item>;
    using Stored = std::conditional_t<kFloat && sizeof(Item) < sizeof(float), float, Item>;
    constexpr ElementKind kWhole =
        std::is_unsigned_v<Item> ? ElementKind::kUnsigned : ElementKind::kSigned;
    std::string bytes;
    if constexpr (std::ranges::sized_range<const Range>) {
      CheckSize(std::ranges::size(range) * sizeof(Stored));
      bytes.reserve(std::ranges::size(range) * sizeof(Stored));
    }
    for (const Item item : range) {
      auto number = static_cast<Stored>(item);
      // So that equal items of an unordered container sort alike.
      if constexpr (kFloat) {
        if (number == 0) number = 0;
        if (std::isnan(number)) number = std::numeric_limits<Stored>::quiet_NaN();
      }
      bytes.append(reinterpret_cast<const char*>(&number), sizeof number);
    }
    const auto count = static_cast<std::int64_t>(bytes.size() / sizeof(Stored));
    AddBytes(path, "", std::vector<std::int64_t>(as_array ? 1 : 0, count),
             {kFloat ? ElementKind::kFloat : kWhole, sizeof(Stored)}, std::move(bytes));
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
    AddText(path, text.str(), "", text.fail() ? ElementKind::kFailedPrint : ElementKind::kText);
    // libtorch prints a module's layers, and none of its numbers.
    if constexpr (!HasPrintTo<T> && requires { value.named_parameters(), value.named_buffers(); }) {
      for (const auto& item : value.named_parameters()) Add(path + "." + item.key(), item.value());
      for (const auto& item : value.named_buffers()) Add(path + "." + item.key(), item.value());
    }
  }

  void AddLongDouble(const std::string& path, long double value);
  void AddBytes(const std::string& path, std::string dtype, std::vector<std::int64_t> shape,
                ElementType type, std::string bytes);
  // Throws std::length_error unless so many more bytes are within the limit.
  void CheckSize(std::size_t bytes) const;
  void SetTolerance(double tolerance);

  // The arrays added between these are collected by item, sorted, and then put under `path`.
  void BeginUnordered();
  void EndUnorderedItem();
  void EndUnordered(const std::string& path);

  struct State;
  std::unique_ptr<State> state_;
  std::ostringstream note_;
};

}  // namespace ranktest::detail
