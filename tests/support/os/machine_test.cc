#include "harness/support/os/machine.h"

#include <fstream>

#include <gtest/gtest.h>

#include "harness/support/os/scratch_dir.h"

namespace ranktest::internal {
namespace {

TEST(Cgroup, TheSmallestQuotaOnTheWayUpCounts) {
  const ScratchDir root;
  const auto write = [&](const std::filesystem::path& file, const std::string& text) {
    std::filesystem::create_directories(root.path() / file.parent_path());
    std::ofstream(root.path() / file) << text << "\n";
  };
  write("job/step/cpu.max", "max 100000");
  EXPECT_EQ(CgroupCores(root.path(), "/job/step"), 0);
  write("job/cpu.max", "250000 100000");
  write("cpu.max", "800000 100000");
  EXPECT_EQ(CgroupCores(root.path(), "/job/step"), 3);
  write("cpu/old/cpu.cfs_quota_us", "50000");
  write("cpu/old/cpu.cfs_period_us", "100000");
  EXPECT_EQ(CgroupCores(root.path(), "/old"), 1);
}

}  // namespace
}  // namespace ranktest::internal
