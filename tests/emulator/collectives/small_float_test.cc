#include <bit>
#include <cmath>

#include <gtest/gtest.h>
#include <ranktest/detail/small_float.h>

namespace ranktest::detail {
namespace {

// Each value converts back to itself, and the floats between two go to the nearer, or the even one.
template <typename Small, typename Bits>
void ExpectExactRounding(float smallest, float largest) {
  const auto value_of = [](unsigned bits) {
    return static_cast<float>(std::bit_cast<Small>(static_cast<Bits>(bits)));
  };
  const auto bits_of = [](float value) -> unsigned { return std::bit_cast<Bits>(Small(value)); };
  EXPECT_EQ(value_of(1), smallest);
  for (unsigned bits = 0; value_of(bits) != largest; ++bits) {
    const float low = value_of(bits);
    const float high = value_of(bits + 1);
    const float middle = low + (high - low) / 2;
    ASSERT_LT(low, high);
    ASSERT_EQ(static_cast<float>(Small(-high)), -high);
    ASSERT_EQ(bits_of(std::nextafter(middle, low)), bits);
    ASSERT_EQ(bits_of(middle), bits + bits % 2);
    ASSERT_EQ(bits_of(std::nextafter(middle, high)), bits + 1);
  }
  EXPECT_TRUE(std::isnan(static_cast<float>(Small(NAN))));
}

TEST(SmallFloat, RoundsToTheNearest) {
  ExpectExactRounding<Float16, std::uint16_t>(0x1p-24F, 65504);
  ExpectExactRounding<Bfloat16, std::uint16_t>(0x1p-133F, 0x1.fep127F);
  ExpectExactRounding<Float8E4m3, std::uint8_t>(0x1p-9F, 448);
  ExpectExactRounding<Float8E5m2, std::uint8_t>(0x1p-16F, 57344);
}

TEST(SmallFloat, OnlyTheTypesOfOneByteSaturate) {
  EXPECT_EQ(static_cast<float>(Float16(65520)), INFINITY);
  EXPECT_EQ(static_cast<float>(Float8E4m3(-1000)), -448);
  EXPECT_EQ(static_cast<float>(Float8E5m2(1e6)), 57344);
}

}  // namespace
}  // namespace ranktest::detail
