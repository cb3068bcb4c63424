// The tensor matchers, and tensors as values of assertions across ranks.

#include <sstream>
#include <utility>

#include <ATen/ATen.h>
#include <ranktest/tensor_matchers.h>

#include "harness/libraries/torch/request.h"
#include "harness/support/base/text.h"

namespace ranktest {
namespace {

using internal::FormatNumber;

struct Tolerance {
  double relative = 0;
  double absolute = 0;
};

Tolerance DefaultTolerance(at::ScalarType type) {
  if (c10::isQIntType(type)) type = at::kFloat;
  switch (c10::toRealValueType(type)) {
    case at::kHalf:
      return {1e-3, 1e-5};
    case at::kBFloat16:
      return {1.6e-2, 1e-5};
    case at::kFloat:
      return {1.3e-6, 1e-5};
    case at::kDouble:
      return {1e-7, 1e-7};
    default:
      return {};
  }
}

std::string ShowType(const at::Tensor& tensor) {
  return internal::DtypeName(tensor.scalar_type()) + "[" +
         internal::JoinNumbers(tensor.sizes(), ",") + "]";
}

// The same values in the CPU's memory, one after the other. No copy if they are so already.
at::Tensor InOrder(const at::Tensor& tensor) {
  at::Tensor plain = tensor.detach();
  if (plain.is_quantized()) plain = plain.dequantize();
  if (plain.layout() != at::kStrided) plain = plain.to_dense();
  return plain.cpu().resolve_conj().resolve_neg().contiguous();
}

// The narrowest type of C++'s own that holds every value of `type`.
at::ScalarType Widened(at::ScalarType type) {
  if (c10::isReducedFloatingType(type)) return at::kFloat;
  return type == at::kComplexHalf ? at::kComplexFloat : type;
}

// The same values, in a dtype for which libtorch has all the ops used here.
at::Tensor Plain(const at::Tensor& tensor) {
  at::Tensor plain = InOrder(tensor);
  const at::ScalarType type = plain.scalar_type();
  plain = plain.to(Widened(type));
  if (c10::isIntegralType(type, true) && type != at::kUInt64 && type != at::kByte) {
    plain = plain.to(type == at::kBool ? at::kByte : at::kLong);
  }
  return plain;
}

std::string ShowElement(const at::Tensor& plain, std::int64_t index) {
  const at::Tensor element = plain.view(-1)[index];
  if (element.is_complex()) {
    const at::Tensor parts = at::view_as_real(element);
    return "(" + ShowElement(parts, 0) + ", " + ShowElement(parts, 1) + ")";
  }
  if (element.scalar_type() == at::kFloat) return FormatNumber(element.item<float>());
  if (element.scalar_type() == at::kDouble) return FormatNumber(element.item<double>());
  if (element.scalar_type() == at::kUInt64)
    return std::to_string(*element.const_data_ptr<std::uint64_t>());
  return std::to_string(element.item<std::int64_t>());
}

at::Tensor Distance(const at::Tensor& a, const at::Tensor& b) {
  if (a.is_floating_point() || a.is_complex()) return (a - b).abs();
  // Large whole numbers that differ may be equal as doubles.
  const at::Tensor rough = (a.to(at::kDouble) - b.to(at::kDouble)).abs();
  return at::where(rough < 1e15, (a.to(at::kLong) - b.to(at::kLong)).abs().to(at::kDouble), rough);
}

class TensorMatcher {
 public:
  using is_gtest_matcher = void;  // NOLINT(readability-identifier-naming)

  TensorMatcher(at::Tensor expected, Tolerance tolerance)
      : expected_(std::move(expected)), tolerance_(tolerance) {
    const bool valid = tolerance.relative >= 0 && tolerance.absolute >= 0;  // Not if one is NaN.
    if (!valid) {
      throw std::invalid_argument("TensorNear needs tolerances of 0 or more.");
    }
  }

  bool MatchAndExplain(const at::Tensor& actual, std::ostream* out) const {
    std::string difference = CompareKinds(actual);
    if (difference.empty() && actual.defined() && !actual.is_meta()) {
      difference = CompareElements(Plain(actual), Plain(expected_));
    }
    if (out != nullptr) *out << difference;
    return difference.empty();
  }

  void DescribeTo(std::ostream* out) const { Describe("is ", *out); }
  void DescribeNegationTo(std::ostream* out) const { Describe("is not ", *out); }

 private:
  bool exact() const { return tolerance_.relative == 0 && tolerance_.absolute == 0; }

  void Describe(const char* verb, std::ostream& out) const {
    out << verb << (exact() ? "equal to " : "near ");
    detail::PrintTensor(expected_, out);
    if (!exact())
      out << " (rtol " << tolerance_.relative << ", atol " << tolerance_.absolute << ")";
  }

  std::string CompareKinds(const at::Tensor& actual) const {
    if (!actual.defined() || !expected_.defined()) {
      return actual.defined() == expected_.defined() ? "" : "of which only one is defined";
    }
    const auto differs = [](const char* what, const auto& mine, const auto& wanted) {
      return c10::str("whose ", what, " is ", mine, ", not ", wanted);
    };
    if (actual.sizes() != expected_.sizes())
      return differs("shape", actual.sizes(), expected_.sizes());
    if (actual.scalar_type() != expected_.scalar_type()) {
      return differs("dtype", internal::DtypeName(actual.scalar_type()),
                     internal::DtypeName(expected_.scalar_type()));
    }
    if (actual.layout() != expected_.layout())
      return differs("layout", actual.layout(), expected_.layout());
    if (actual.device() != expected_.device())
      return differs("device", actual.device(), expected_.device());
    return "";
  }

  std::string CompareElements(const at::Tensor& actual, const at::Tensor& expected) const {
    at::Tensor close = actual == expected;
    if (close.all().item<bool>()) return "";
    at::Tensor distance = Distance(actual, expected);
    if (!exact()) {
      const at::Tensor size =
          expected.is_complex() ? expected.abs() : expected.to(distance.scalar_type()).abs();
      close |= distance.isfinite() & (distance <= size * tolerance_.relative + tolerance_.absolute);
    }
    const at::Tensor wrong = close.logical_not().view(-1).nonzero().view(-1);
    if (wrong.numel() == 0) return "";

    const auto first = wrong[0].item<std::int64_t>();
    const auto worst =
        wrong[distance.view(-1).index_select(0, wrong).argmax()].item<std::int64_t>();
    const auto index = [&](std::int64_t flat) {
      return internal::FormatIndex(static_cast<std::size_t>(flat), actual.sizes().vec());
    };
    return c10::str("where ", wrong.numel(), " of ",
                    internal::Count(static_cast<std::uint64_t>(actual.numel()), "element"),
                    wrong.numel() == 1 ? " differs" : " differ", "; the first, at index ",
                    index(first), ", is ", ShowElement(actual, first), " instead of ",
                    ShowElement(expected, first), "; the largest difference is ",
                    ShowElement(distance, worst), ", at index ", index(worst));
  }

  at::Tensor expected_;
  Tolerance tolerance_;
};

}  // namespace

testing::Matcher<const at::Tensor&> TensorEq(const at::Tensor& expected) {
  return TensorMatcher(expected, {});
}

testing::Matcher<const at::Tensor&> TensorNear(const at::Tensor& expected) {
  return TensorMatcher(expected,
                       expected.defined() ? DefaultTolerance(expected.scalar_type()) : Tolerance());
}

testing::Matcher<const at::Tensor&> TensorNear(const at::Tensor& expected, double rtol,
                                               double atol) {
  return TensorMatcher(expected, {rtol, atol});
}

void detail::PrintTensor(const at::Tensor& tensor, std::ostream& out) {
  constexpr std::int64_t kMostShown = 8;
  out << (tensor.defined() ? ShowType(tensor) : "an undefined tensor");
  if (!tensor.defined() || tensor.is_meta()) return;
  const at::Tensor plain = Plain(tensor);
  std::vector<std::string> elements;
  for (std::int64_t i = 0; i < std::min(plain.numel(), kMostShown); ++i)
    elements.push_back(ShowElement(plain, i));
  out << " {" << internal::Join(elements, ", ") << (plain.numel() > kMostShown ? ", ...}" : "}");
}

void detail::AddTensor(ValueWriter& writer, const std::string& path, const at::Tensor& tensor) {
  if (!tensor.defined()) {
    writer.AddText(path, "", "undefined");
    return;
  }
  const at::Tensor flat = InOrder(tensor).view(-1);
  const at::ScalarType sent = Widened(flat.scalar_type());
  ElementKind kind = ElementKind::kUnsigned;
  if (c10::isIntegralType(sent, false) && c10::isSignedType(sent)) kind = ElementKind::kSigned;
  if (c10::isFloatingType(sent)) kind = ElementKind::kFloat;
  if (c10::isComplexType(sent)) kind = ElementKind::kComplex;
  writer.AddArray(path, internal::DtypeName(tensor.scalar_type()), tensor.sizes().vec(),
                  {kind, static_cast<int>(c10::elementSize(sent))}, flat.nbytes(),
                  [flat, sent](std::int64_t first, std::int64_t count) {
                    const at::Tensor slice = flat.narrow(0, first, count).to(sent);
                    return std::string(static_cast<const char*>(slice.const_data_ptr()),
                                       slice.nbytes());
                  });
}

void detail::AddIValue(ValueWriter& writer, const std::string& path, const c10::IValue& value) {
  writer.AddText(path, "", value.tagKind());
  if (value.isTensor()) {
    writer.Add(path, value.toTensor());
  } else if (value.isDouble()) {
    writer.Add(path, value.toDouble());
  } else if (value.isComplexDouble()) {
    writer.Add(path, value.toComplexDouble());
  } else if (value.isInt()) {
    writer.Add(path, value.toInt());
  } else if (value.isString()) {
    writer.Add(path, value.toStringRef());
  } else if (value.isList()) {
    writer.Add(path, value.toListRef());
  } else if (value.isTuple()) {
    writer.Add(path, value.toTupleRef().elements().asArrayRef());
  } else if (value.isObject()) {
    writer.Add(path, value.toObjectRef().slots());
  } else if (value.isGenericDict()) {
    // Equal dictionaries may have been filled in different orders.
    std::multimap<std::string, std::pair<c10::IValue, c10::IValue>> entries;
    for (const auto& entry : value.toGenericDict())
      entries.emplace(c10::str(entry.key()), std::pair(entry.key(), entry.value()));
    writer.Add(path + ".size()", entries.size());
    for (const auto& [key, entry] : entries) writer.Add((path + "[").append(key) + "]", entry);
  } else if (value.isBool() || value.isNone() || value.isDevice() || value.isEnum()) {
    writer.Add(path, c10::str(value));
  } else {
    throw std::invalid_argument("EXPECT_SAME_ON_ALL_RANKS cannot compare an IValue that holds a " +
                                value.tagKind() + ".");
  }
}

}  // namespace ranktest
