#include "harness/emulator/kernels/fragments.h"

#include <algorithm>
#include <cmath>

namespace ranktest::internal::ptx {
namespace {

// Each type's numbers are exact in a double, and so are the products of all but its own.
using Numbers = std::vector<double>;

double NumberIn(U64 bits, Type type) {
  constexpr U64 kIgnoredByTensorFloat = (1 << 13) - 1;
  if (!type.is_real()) return static_cast<double>(static_cast<S64>(Extended(bits, type)));
  return RealNumber(
      type.kind == Type::kTensor ? bits & ~kIgnoredByTensorFloat : Extended(bits, type), type);
}

U64 BitsOfSum(double sum, Type type, bool saturates) {
  if (type == kF32) return std::bit_cast<U32>(static_cast<float>(sum));
  if (type.is_real()) return BitsOfReal(sum, type);
  return static_cast<U64>(
      static_cast<S64>(saturates ? std::clamp<double>(sum, INT32_MIN, INT32_MAX) : sum));
}

// By rows, or by columns.
Numbers ReadFragment(const Warp& warp, const Fragment& fragment, bool by_columns = false) {
  Numbers numbers(std::size_t{fragment.rows} * fragment.columns);
  const U32 per_register = ElementsPerRegister(fragment);
  for (U32 n = 0; n < numbers.size() / kLanes; ++n) {
    const ElementPlace place = PlaceOfElement(fragment, n);
    const Register r = fragment.registers[n / per_register];
    const U32 shift = n % per_register * fragment.type.bits;
    for (U32 lane = 0; lane < kLanes; ++lane) {
      const U32 at = by_columns ? place.Column(lane) * fragment.rows + place.Row(lane)
                                : place.Row(lane) * fragment.columns + place.Column(lane);
      numbers[at] = NumberIn(warp.Get(r, lane) >> shift, fragment.type);
    }
  }
  return numbers;
}

void WriteFragment(const Warp& warp, const Fragment& fragment, const Numbers& numbers,
                   bool saturates) {
  const U32 per_register = ElementsPerRegister(fragment);
  for (U32 n = 0; n < numbers.size() / kLanes; ++n) {
    const ElementPlace place = PlaceOfElement(fragment, n);
    const Register r = fragment.registers[n / per_register];
    const U32 shift = n % per_register * fragment.type.bits;
    for (U32 lane = 0; lane < kLanes; ++lane) {
      const U64 bits = BitsOfSum(numbers[place.Row(lane) * fragment.columns + place.Column(lane)],
                                 fragment.type, saturates);
      warp.Set(r, lane, (shift == 0 ? 0 : warp.Get(r, lane)) | bits << shift);
    }
  }
}

}  // namespace

U32 ElementsPerRegister(const Fragment& fragment) { return std::max(32U / fragment.type.bits, 1U); }

U32 RegistersNeeded(const Fragment& fragment) {
  return fragment.rows * fragment.columns / kLanes / ElementsPerRegister(fragment);
}

ElementPlace PlaceOfElement(const Fragment& fragment, U32 n) {
  const U32 run = fragment.role == Fragment::Role::kSum ? 2 : ElementsPerRegister(fragment);
  const U32 tile = n / run;
  const U32 down = fragment.rows / 8;
  const U32 across = fragment.columns / (4 * run);
  const bool goes_across = fragment.role == Fragment::Role::kSecondFactor;
  return {static_cast<U8>(8 * (goes_across ? tile / across : tile % down)),
          static_cast<U8>(4 * run * (goes_across ? tile % across : tile / down) + n % run),
          static_cast<U8>(run)};
}

void MultiplyFragments(Warp& warp, const Instruction& instruction) {
  const MatrixProduct& product = warp.kernel.products[instruction.target];
  const Numbers a = ReadFragment(warp, product.a);
  const Numbers b = ReadFragment(warp, product.b, true);
  Numbers sums = ReadFragment(warp, product.c);
  const auto accumulate = [&, width = std::size_t{product.c.columns},
                           depth = std::size_t{product.a.columns}](const auto& add) {
    for (std::size_t row = 0; row < product.c.rows; ++row) {
      double* const to = &sums[row * width];
      for (std::size_t k = 0; k < depth; ++k) {
        const double x = a[row * depth + k];
        for (std::size_t column = 0; column < width; ++column)
          to[column] = add(x, b[k * width + column], to[column]);
      }
    }
  };
  if (product.counts_differences) {
    accumulate([](double x, double y, double sum) { return sum + std::abs(x - y); });
  } else if (product.a.type == kF64) {
    accumulate([](double x, double y, double sum) { return std::fma(x, y, sum); });
  } else {
    accumulate([](double x, double y, double sum) { return sum + x * y; });
  }
  WriteFragment(warp, product.d, sums, product.saturates);
}

}  // namespace ranktest::internal::ptx
