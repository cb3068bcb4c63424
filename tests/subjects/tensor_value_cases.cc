// libtorch's values across ranks. Each differs by a little where its parameter is true.

#include <ranktest/torch.h>
#include <torch/nn/modules/linear.h>

namespace tensor_values {
namespace {

class Nearly : public testing::TestWithParam<bool> {
 protected:
  static int Offset() { return GetParam() ? ranktest::Rank() : 0; }
  static at::Tensor Tensor() { return at::full({3}, 0.5 + 1e-7 * Offset()); }
  static double SignedZero() { return ranktest::Rank() == 0 ? 0.0 : -0.0; }
};
INSTANTIATE_TEST_SUITE_P(, Nearly, testing::Bool(), testing::PrintToStringParamName());

DIST_TEST_P(Nearly, IValue) { EXPECT_SAME_ON_ALL_RANKS(c10::IValue(Tensor())); }
DIST_TEST_P(Nearly, NestedIValue) {
  c10::Dict<std::string, c10::List<at::Tensor>> dict;
  dict.insert(ranktest::Rank() == 0 ? "a" : "b", c10::List<at::Tensor>({Tensor()}));
  dict.insert(ranktest::Rank() == 0 ? "b" : "a", c10::List<at::Tensor>({Tensor()}));
  EXPECT_SAME_ON_ALL_RANKS(c10::IValue(std::tuple(dict, SignedZero(), true, "text")));
}
DIST_TEST_P(Nearly, Scalar) { EXPECT_SAME_ON_ALL_RANKS(at::Scalar(1 + 1e-15 * Offset())); }
DIST_TEST_P(Nearly, Lists) {
  const std::vector<at::Tensor> tensors{Tensor()};
  EXPECT_SAME_ON_ALL_RANKS(at::TensorList(tensors));
  EXPECT_SAME_ON_ALL_RANKS(c10::List<at::Tensor>(tensors));
  EXPECT_SAME_ON_ALL_RANKS(std::cref(tensors[0]));
  struct Derived : std::vector<at::Tensor> {};
  EXPECT_SAME_ON_ALL_RANKS(Derived{tensors});
}
DIST_TEST_P(Nearly, Module) {
  const torch::nn::Linear layer(3, 1);
  layer->weight.detach().copy_(Tensor());
  layer->bias.detach().zero_();
  EXPECT_SAME_ON_ALL_RANKS(*layer);
}
DIST_TEST_P(Nearly, SmallNumbers) {
  EXPECT_SAME_ON_ALL_RANKS(std::pair(at::Half(SignedZero()), c10::complex<float>(0, Offset())));
}
DIST_TEST_P(Nearly, ComplexDistance) {
  const double part = (GetParam() ? 0.9 : 0.7) * ranktest::Rank();
  EXPECT_NEAR_ON_ALL_RANKS(at::full({1}, c10::complex<double>(part, part)), 1.0);
}
DIST_TEST_P(Nearly, EachDtype) {
  for (const auto type : {at::kBool, at::kByte, at::kChar, at::kShort, at::kInt, at::kLong,
                          at::kUInt16, at::kUInt32, at::kUInt64, at::kHalf, at::kBFloat16,
                          at::kFloat8_e4m3fn, at::kDouble, at::kComplexHalf, at::kComplexFloat}) {
    const at::Tensor tensor = at::tensor({1, Offset()}).to(type);
    // Each as if on a line of its own, since a line is reported once.
    ranktest::detail::ValueWriter(__FILE__, 1000 + static_cast<int>(type), "tensor").Take(tensor);
  }
}

}  // namespace
}  // namespace tensor_values
