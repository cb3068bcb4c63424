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

TEST(Frames, WithNoLinesGoogleTestIsKnownByName) {
  Frame frame;
  frame.function = "RUN_ALL_TESTS()";
  EXPECT_TRUE(IsLibraryFrame(frame));
  frame.function = "RunAllSteps()";
  EXPECT_FALSE(IsLibraryFrame(frame));
}

}  // namespace
}  // namespace ranktest::internal
