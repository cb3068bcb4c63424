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

TEST(Frames, WithNoLinesAStandInIsKnownByName) {
  const auto is_library = [](const char* function) {
    return IsLibraryFrame({.module = "", .offset = "", .function = function, .file = ""});
  };
  for (const char* own : {"cudaMalloc", "cudaMalloc::'lambda'()::operator()() const", "recvfrom",
                          "MPI_Send::{lambda()#1}::operator()() const", "nvtxRangePushA",
                          "ncclSend::$_0::operator()() const"})
    EXPECT_TRUE(is_library(own)) << own;
  for (const char* users : {"main", "main::'lambda'()::operator()() const", "cudaStep(int)",
                            "cudaStep(int)::'lambda'()::operator()() const", "cuda_tests::Step()",
                            "send(std::string)", ""})
    EXPECT_FALSE(is_library(users)) << users;
}

}  // namespace
}  // namespace ranktest::internal
