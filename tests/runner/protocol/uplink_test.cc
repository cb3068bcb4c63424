#include "harness/runner/protocol/uplink.h"

#include <gtest/gtest.h>

namespace ranktest::internal {
namespace {

TEST(Uplink, OnceMutedItTellsOnlyOfFailedCalls) {
  int writes = 0;
  Uplink uplink([&writes](std::string_view /*bytes*/) { ++writes; });
  uplink.Mute();
  uplink.Send(PropertyRecorded{"key", "value"});
  EXPECT_EQ(writes, 0);
  uplink.Send(CallFailed{1, "gloo: Connection reset by peer", true});
  EXPECT_EQ(writes, 1);
}

}  // namespace
}  // namespace ranktest::internal
