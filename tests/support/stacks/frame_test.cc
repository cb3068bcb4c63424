#include "harness/support/stacks/frame.h"

#include <gmock/gmock.h>

namespace ranktest::internal {
namespace {

TEST(Frames, NamesLoseAllButTheirScope) {
  EXPECT_EQ(ShortFunctionName("std::vector<int, A<int> > ns::(anonymous namespace)::F<int>(int "
                              "(*)(char)) const [clone .cold]"),
            "ns::F");
  EXPECT_EQ(ShortFunctionName("Widget::operator()(int) const"), "Widget::operator()");
  EXPECT_EQ(ShortFunctionName("main"), "main");
}

}  // namespace
}  // namespace ranktest::internal
