#include <limits>

#include <ranktest/torch.h>

extern "C" const char* RanktestShowTensor(const at::Tensor* tensor, int running);

namespace {

using ranktest::TensorEq;
using ranktest::TensorNear;
using testing::HasSubstr;
using testing::Not;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

std::string Explain(const testing::Matcher<const at::Tensor&>& matcher, const at::Tensor& actual) {
  testing::StringMatchResultListener listener;
  return matcher.MatchAndExplain(actual, &listener) ? "matches" : listener.str();
}

TEST(TensorMatchers, SayWhatDiffers) {
  EXPECT_EQ(Explain(TensorEq(at::ones({2})), at::ones({2, 1})), "whose shape is [2, 1], not [2]");
  EXPECT_EQ(Explain(TensorEq(at::ones({2})), at::ones({2}, at::kLong)),
            "whose dtype is int64, not float32");
  EXPECT_THAT(Explain(TensorEq(at::ones({2})), at::ones({2}).to_sparse()), HasSubstr("layout"));
  EXPECT_THAT(Explain(TensorEq(at::ones({2})), at::Tensor()), HasSubstr("defined"));
  EXPECT_EQ(
      Explain(TensorEq(at::zeros({2, 2})), at::tensor({0.0F, -3.0F, 0.5F, 0.0F}).view({2, 2}).t()),
      "where 2 of 4 elements differ; the first, at index [0,1], is 0.5 instead of 0; "
      "the largest difference is 3, at index [1,0]");
  EXPECT_EQ(testing::PrintToString(at::arange(100)), "int64[100] {0, 1, 2, 3, 4, 5, 6, 7, ...}");
}

TEST(TensorMatchers, NanEqualsNothingAndAnInfinityItself) {
  const auto of = [](double value) { return at::full({1}, value); };
  EXPECT_THAT(of(NAN), Not(TensorNear(of(NAN))));
  EXPECT_THAT(of(kInfinity), TensorEq(of(kInfinity)));
  EXPECT_THAT(of(kInfinity), TensorNear(of(kInfinity)));
  EXPECT_THAT(of(-kInfinity), Not(TensorNear(of(kInfinity))));
  EXPECT_THAT(of(1), Not(TensorNear(of(kInfinity), 0.5, 0.5)));
  EXPECT_THAT(at::empty({0, 3}), TensorEq(at::empty({0, 3})));
  EXPECT_THAT(at::empty({0, 3}), Not(TensorEq(at::empty({0, 2}))));
}

TEST(TensorMatchers, DefaultTolerancesGoByDtype) {
  // For an expected value of 1: a difference that is within them, and one that is not.
  const std::vector<std::tuple<at::ScalarType, double, double>> limits{
      {at::kHalf, 0x1p-10, 0x1p-9},
      {at::kBFloat16, 0x1p-6, 0x1p-5},
      {at::kFloat, 1.1e-5, 1.2e-5},
      {at::kDouble, 1.9e-7, 2.1e-7},
      {at::kComplexFloat, 1.1e-5, 1.2e-5},
      {at::kComplexDouble, 1.9e-7, 2.1e-7},
      {at::kFloat8_e4m3fn, 0, 0.125},
      {at::kInt, 0, 1},
      {at::kByte, 0, 1},
      {at::kUInt16, 0, 1},
      {at::kUInt64, 0, 1},
      {at::kBool, 0, -1}};
  for (const auto& [type, within, beyond] : limits) {
    const auto of = [type = type](double value) {
      return at::full({2}, value, at::kDouble).to(type);
    };
    EXPECT_THAT(of(1 + within), TensorNear(of(1))) << type;
    EXPECT_THAT(Explain(TensorNear(of(1)), of(1 + beyond)), HasSubstr("2 of 2 elements differ"))
        << type;
  }
}

TEST(TensorMatchers, LargeWholeNumbersAreComparedExactly) {
  constexpr std::int64_t kLarge = std::int64_t{1} << 60;
  EXPECT_THAT(Explain(TensorEq(at::full({1}, kLarge)), at::full({1}, kLarge + 1)),
              HasSubstr("largest difference is 1,"));
  EXPECT_THAT(at::full({1}, 12), TensorNear(at::full({1}, 10), 0.1, 1));
  EXPECT_THAT(at::full({1}, 13), Not(TensorNear(at::full({1}, 10), 0.1, 1)));
  EXPECT_THROW(Explain(TensorNear(at::ones({1}), -1, 0), {}), std::invalid_argument);
}

DIST_TEST(TensorsAcrossRanks, OnlyTheirValuesCount) {
  const at::Tensor matrix = at::arange(6).view({2, 3});
  for (const auto type : {at::kBool, at::kShort, at::kHalf, at::kDouble, at::kComplexFloat}) {
    EXPECT_SAME_ON_ALL_RANKS(ranktest::Rank() == 0 ? matrix.to(type)
                                                   : matrix.t().contiguous().t().to(type));
  }
  EXPECT_SAME_ON_ALL_RANKS(std::vector{at::Tensor(), at::empty({0}), matrix.to_sparse()});
  EXPECT_NEAR_ON_ALL_RANKS(at::full({3}, 0.001 * ranktest::Rank()), 0.01);
}

TEST(TensorsInGdb, ShowTheirTypeShapeAndValues) {
  const auto show = [](const at::Tensor& tensor) -> std::string {
    return RanktestShowTensor(&tensor, 1);
  };
  const at::Tensor plain = at::ones({1});
  const at::Tensor sparse = plain.to_sparse();
  EXPECT_STREQ(RanktestShowTensor(&plain, 0), "float32[1] [1]");
  EXPECT_EQ(RanktestShowTensor(&sparse, 0), nullptr) << "its ops need the rank's other threads";
  EXPECT_EQ(show({}), "(undefined)");
  EXPECT_EQ(show(at::full({}, 0.1)), "float32[] 0.1");
  EXPECT_EQ(show(at::ones({0})), "float32[0] []");
  EXPECT_EQ(show(at::arange(7).slice(0, 1).view({2, 3}).t()),
            "int64[3,2] [[1, 4],\n  [2, 5],\n  [3, 6]]");
  EXPECT_EQ(show(at::arange(100, at::kHalf)), "float16[100] [0, 1, 2, 3, ..., 96, 97, 98, 99]");
  EXPECT_EQ(show(at::arange(2) > 0), "bool[2] [false, true]");
  EXPECT_EQ(show(at::complex(at::ones({1}), at::full({1}, 2.0)).conj()), "complex64[1] [(1,-2)]");
  EXPECT_EQ(show(at::ones({2}).to_sparse()), "float32[2] [1, 1]");
  EXPECT_TRUE(show(at::zeros({8, 8, 8, 8, 8, 8})).ends_with("..."));
}

}  // namespace
