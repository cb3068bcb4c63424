// Changes to GoogleTest's flags that must work across its versions.
#pragma once

#include <cstdint>
#include <cstdlib>

#include <gtest/gtest.h>

// GoogleTest 1.18 copies the sharding variables into flags. A qualified name finds these only
// where the real ones are not declared.
namespace testing {
namespace ranktest_fallback {
inline std::int32_t FLAGS_gtest_shard_index;   // NOLINT(readability-identifier-naming)
inline std::int32_t FLAGS_gtest_total_shards;  // NOLINT(readability-identifier-naming)
}  // namespace ranktest_fallback
using namespace ranktest_fallback;  // NOLINT(google-build-using-namespace)
}  // namespace testing

namespace ranktest::internal {

inline void DisableSharding() {
  unsetenv("GTEST_TOTAL_SHARDS");
  unsetenv("GTEST_SHARD_INDEX");
  ::testing::FLAGS_gtest_shard_index = -1;
  ::testing::FLAGS_gtest_total_shards = -1;
}

}  // namespace ranktest::internal
