#include "harness/libraries/cublas/arithmetic.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <numbers>
#include <numeric>
#include <vector>

#include <ranktest/detail/small_float.h>

#include "harness/libraries/cublas/dense_product.h"

namespace ranktest::internal::blas {
namespace {

using Index = std::int64_t;

// Calls `visit` with each element, and with its place if the matrix were packed by columns.
template <typename Visit>
void ForElements(const Matrix& matrix, Index batch, const Visit& visit) {
  const auto walk = [&]<typename Stored>(Stored /*zero*/) {
    Stored* const first =
        static_cast<Stored*>(const_cast<void*>(matrix.data)) + batch * matrix.batch_step;
    const auto [data, type, rows, columns, row_step, column_step, batch_step] = matrix;
    if (row_step == 1) {
      for (Index column = 0; column < columns; ++column) {
        for (Index row = 0; row < rows; ++row)
          visit(first[column * column_step + row], column * rows + row);
      }
      return;
    }
    // A few rows at a time stay in the processor's cache.
    constexpr Index kBand = 8;
    for (Index top = 0; top < rows; top += kBand) {
      for (Index column = 0; column < columns; ++column) {
        for (Index row = top; row < std::min(top + kBand, rows); ++row)
          visit(first[column * column_step + row * row_step], column * rows + row);
      }
    }
  };
  switch (matrix.type) {
    case NumberType::kFloat16:
      return walk(detail::Float16());
    case NumberType::kBfloat16:
      return walk(detail::Bfloat16());
    case NumberType::kFloat64:
      return walk(0.0);
    case NumberType::kInt8:
      return walk(std::int8_t{0});
    case NumberType::kInt32:
      return walk(std::int32_t{0});
    default:
      return walk(0.0F);
  }
}

template <typename T>
std::vector<T> Load(const Matrix& matrix, Index batch) {
  std::vector<T> values(static_cast<std::size_t>(matrix.rows * matrix.columns));
  ForElements(matrix, batch, [to = values.data()]<typename Stored>(const Stored& stored, Index i) {
    to[i] = static_cast<T>(
        static_cast<std::conditional_t<std::is_class_v<Stored>, float, Stored>>(stored));
  });
  return values;
}

template <typename T>
void Store(const Matrix& matrix, Index batch, const std::vector<T>& values) {
  ForElements(matrix, batch, [from = values.data()]<typename Stored>(Stored& stored, Index i) {
    if constexpr (std::is_integral_v<Stored>) {
      using Limits = std::numeric_limits<Stored>;
      stored = static_cast<Stored>(
          std::fmin(std::fmax(std::nearbyint(double{from[i]}), Limits::min()), Limits::max()));
    } else {
      stored = static_cast<Stored>(
          static_cast<std::conditional_t<std::is_class_v<Stored>, float, Stored>>(from[i]));
    }
  });
}

template <typename Narrow, typename T>
void RoundTo(std::vector<T>& values) {
  for (T& value : values) value = static_cast<float>(Narrow(static_cast<float>(value)));
}

template <typename T>
std::vector<T> LoadFactor(const Matrix& matrix, Index batch, Compute compute) {
  std::vector<T> values = Load<T>(matrix, batch);
  if (matrix.type != NumberType::kFloat32) return values;
  if (compute == Compute::kFloatOfHalf) RoundTo<detail::Float16>(values);
  if (compute == Compute::kFloatOfBfloat) RoundTo<detail::Bfloat16>(values);
  if (compute != Compute::kFloatOfTensorFloat) return values;
  // It has ten bits of fraction.
  for (T& value : values) {
    if (std::isfinite(value))
      value = std::bit_cast<float>(
          (std::bit_cast<std::uint32_t>(static_cast<float>(value)) + 0x1000) & ~0x1fffU);
  }
  return values;
}

// One batch, with sums of the type T.
template <typename T>
class Calculation {
 public:
  Calculation(const Product& product, Index batch) : p_(product), batch_(batch) {}

  void Run() {
    const std::vector<T> alpha = ForEachRow(p_.alpha);
    const std::vector<T> beta = ForEachRow(p_.beta);
    const auto any = [](const std::vector<T>& factors) {
      return std::ranges::any_of(factors, [](T factor) { return factor != 0; });
    };
    if (!any(alpha)) {
      d_.resize(rows_ * columns_);
    } else {
      p_.has_b ? Multiply() : static_cast<void>(d_ = Load<T>(p_.a, batch_));
      Change([&](T value, std::size_t row, std::size_t /*i*/) { return alpha[row] * value; });
    }
    if (any(beta)) {
      const std::vector<T> c = Load<T>(p_.c, batch_);
      Change([&](T value, std::size_t row, std::size_t i) { return value + beta[row] * c[i]; });
    }
    if (Has(kAddsBias)) {
      const std::vector<T> bias = Load<T>(p_.bias, batch_);
      Change([&](T value, std::size_t row, std::size_t /*i*/) { return value + bias[row]; });
    }
    if (Has(kRelu | kReluGradient)) ApplyRelu();
    if (Has(kGelu | kGeluGradient)) ApplyGelu();
    if (Has(kBiasGradient)) StoreSumsOfRows(d_, rows_);
    if (Has(kSumsA)) StoreSumsOfRows(Load<T>(p_.a, batch_), rows_);
    if (Has(kSumsB)) StoreSumsOfRows(Load<T>(p_.b.Transposed(), batch_), columns_);
    Store(p_.d, batch_, d_);
  }

 private:
  bool Has(unsigned steps) const { return (p_.epilogue & steps) != 0; }

  template <typename Formula>
  void Change(const Formula& formula) {
    for (std::size_t top = 0; top < d_.size(); top += rows_) {
      for (std::size_t row = 0; row < rows_; ++row)
        d_[top + row] = formula(d_[top + row], row, top + row);
    }
  }

  std::vector<T> ForEachRow(const Factor& factor) const {
    std::vector<T> values = factor.in_memory.data == nullptr
                                ? std::vector{static_cast<T>(factor.value)}
                                : Load<T>(factor.in_memory, batch_);
    values.resize(rows_, T{values[0]});
    return values;
  }

  void Multiply() {
    // Tensor cores round a sum of half after so many products.
    constexpr Index kProductsOfOneStep = 16;
    d_.resize(rows_ * columns_);
    const Index depth = p_.a.columns;
    const Index step = p_.compute == Compute::kHalf ? kProductsOfOneStep : depth;
    const auto size = static_cast<Index>(SizeOf(p_.a.type));
    for (Index k = 0; k < depth; k += step) {
      Matrix a = p_.a;
      Matrix b = p_.b;
      a.data = static_cast<const char*>(a.data) + k * a.column_step * size;
      b.data = static_cast<const char*>(b.data) + k * b.row_step * size;
      a.columns = b.rows = std::min(step, depth - k);
      AddProduct(d_.data(), LoadFactor<T>(a, batch_, p_.compute).data(),
                 LoadFactor<T>(b, batch_, p_.compute).data(), a.rows, b.columns, a.columns);
      if (p_.compute == Compute::kHalf) RoundTo<detail::Float16>(d_);
    }
  }

  void ApplyRelu() {
    Change([&](T value, std::size_t row, std::size_t i) {
      if (!Has(kHasAux)) return std::max(value, T{0});
      std::uint8_t& bits = static_cast<std::uint8_t*>(
          const_cast<void*>(p_.aux.data))[batch_ * p_.aux.batch_step +
                                          static_cast<Index>(i / rows_) * p_.aux.column_step +
                                          static_cast<Index>(row / 8)];
      const unsigned own = 1U << (row % 8);
      if (Has(kRelu)) bits = static_cast<std::uint8_t>(value >= 0 ? bits | own : bits & ~own);
      return (bits & own) != 0 ? value : T{0};
    });
  }

  // cuBLAS's manual gives the approximation by tanh.
  void ApplyGelu() {
    constexpr auto kCubic = static_cast<T>(0.044715);
    constexpr T kScale = std::numbers::sqrt2_v<T> * std::numbers::inv_sqrtpi_v<T>;
    const auto curve = [](T x) { return std::tanh(kScale * (x + kCubic * x * x * x)); };
    if (Has(kGelu)) {
      if (Has(kHasAux)) Store(p_.aux, batch_, d_);
      return Change(
          [&](T x, std::size_t /*row*/, std::size_t /*i*/) { return x * (1 + curve(x)) / 2; });
    }
    const std::vector<T> inputs = Load<T>(p_.aux, batch_);
    Change([&](T gradient, std::size_t /*row*/, std::size_t i) {
      const T x = inputs[i];
      const T t = curve(x);
      return gradient * (1 + t + x * (1 - t * t) * kScale * (1 + 3 * kCubic * x * x)) / 2;
    });
  }

  void StoreSumsOfRows(const std::vector<T>& values, std::size_t rows) const {
    std::vector<T> sums(rows);
    for (std::size_t i = 0; i < values.size(); ++i) sums[i % rows] += values[i];
    Store(p_.bias, batch_, sums);
  }

  const Product& p_;
  const Index batch_;
  const std::size_t rows_ = static_cast<std::size_t>(p_.d.rows);
  const std::size_t columns_ = static_cast<std::size_t>(p_.d.columns);
  std::vector<T> d_;
};

}  // namespace

void Calculate(const Product& product) {
  // Sums of products of int8 are exact in a double.
  const bool needs_double = product.compute == Compute::kDouble || product.compute == Compute::kInt;
  for (Index batch = 0; batch < product.batches; ++batch)
    needs_double ? Calculation<double>(product, batch).Run()
                 : Calculation<float>(product, batch).Run();
}

double ValueOf(const void* number, NumberType type) { return Load<double>({number, type}, 0)[0]; }

void Summarize(Summary summary, const Matrix& x, const Matrix& y, const Matrix& result) {
  const std::vector<double> values = Load<double>(x, 0);
  double answer = 0;
  if (summary == Summary::kSumOfSizes) {
    answer = std::accumulate(values.begin(), values.end(), 0.0,
                             [](double sum, double value) { return sum + std::abs(value); });
  } else if (summary == Summary::kLargest && !values.empty()) {
    answer = static_cast<double>(
        std::ranges::max_element(values, {}, [](double value) { return std::abs(value); }) -
        values.begin() + 1);
  } else if (!values.empty()) {
    AddProduct(&answer, values.data(),
               (summary == Summary::kDot ? Load<double>(y, 0) : values).data(), 1, 1, x.rows);
  }
  Store(result, 0, std::vector{summary == Summary::kLength ? std::sqrt(answer) : answer});
}

}  // namespace ranktest::internal::blas
