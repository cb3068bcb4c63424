// Assertions about tensors.
#pragma once

#include <concepts>
#include <ostream>

#include <ATen/core/Tensor.h>
#include <gmock/gmock.h>
#include <ranktest/detail/value_writer.h>

namespace ranktest {

// Matches a tensor of the same device, layout, dtype and shape, with equal elements. As in
// torch.testing.assert_close, NaN equals nothing and an infinity equals itself.
testing::Matcher<const at::Tensor&> TensorEq(const at::Tensor& expected);

// The same, but each element may be off by atol + rtol * |expected|. The default tolerances go by
// the dtype, and are those of torch.testing.assert_close.
testing::Matcher<const at::Tensor&> TensorNear(const at::Tensor& expected);
testing::Matcher<const at::Tensor&> TensorNear(const at::Tensor& expected, double rtol,
                                               double atol);

namespace detail {
void PrintTensor(const at::Tensor& tensor, std::ostream& out);
}  // namespace detail

}  // namespace ranktest

namespace at {

// Makes GoogleTest print a tensor in one line. It is a template so that the user's own wins.
template <std::same_as<Tensor> T>
void PrintTo(const T& tensor, std::ostream* out) {
  ranktest::detail::PrintTensor(tensor, *out);
}

}  // namespace at

// Fails the case unless every rank reaches this line, and no two ranks' tensors differ by more
// than `atol` in any element. It does not wait for the other ranks.
#define EXPECT_NEAR_ON_ALL_RANKS(tensor, atol) \
  ::ranktest::detail::ValueWriter(__FILE__, __LINE__, #tensor).TakeNear((tensor), (atol))
