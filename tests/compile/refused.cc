// Each of these must fail to compile, with the message that tests/CMakeLists.txt expects.

#include <memory>

#include <ranktest/ranktest.h>

#ifdef COMPARES_POINTER
DIST_TEST(Refused, Pointer) { EXPECT_SAME_ON_ALL_RANKS(std::make_shared<int>(1)); }
#endif

#ifdef COMPARES_OPAQUE
struct Opaque {
  int value;
  operator bool() const { return value != 0; }
};
DIST_TEST(Refused, Opaque) { EXPECT_SAME_ON_ALL_RANKS(Opaque{1}); }
#endif

#ifdef PRIVATE_OPTIONS
class Secretive : public testing::Test {
  static ranktest::Options DistOptions() { return {}; }
};
DIST_TEST_F(Secretive, Options) {}
#endif
