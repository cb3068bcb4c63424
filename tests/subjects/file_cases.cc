// Ranks that look at a file and then act on what they saw, each beside its mended twin.

#include <sys/stat.h>
#include <unistd.h>

#include <fstream>

#include <ranktest/ranktest.h>

namespace files {
namespace {

namespace fs = std::filesystem;
using ranktest::Barrier;
using ranktest::Rank;
using ranktest::SharedDir;

class Files : public testing::TestWithParam<bool> {
 protected:
  static ranktest::Options DistOptions() { return ranktest::Explore(12); }
  static bool TakesPart() { return GetParam() || Rank() == 0; }
};
INSTANTIATE_TEST_SUITE_P(, Files, testing::Bool(),
                         [](const auto& racy) { return racy.param ? "racy" : "mended"; });

DIST_TEST_P(Files, LookThenMake) {
  if (TakesPart() && !exists(SharedDir() / "step")) {
    EXPECT_TRUE(fs::create_directory(SharedDir() / "step"));
  }
}

DIST_TEST_P(Files, LookThenRemove) {
  const fs::path old = SharedDir() / "old";
  if (Rank() == 0) std::ofstream(old) << 1;
  Barrier();
  if (TakesPart() && access(old.c_str(), F_OK) == 0) {
    EXPECT_EQ(unlink(old.c_str()), 0);
  }
}

DIST_TEST_P(Files, AllWriteOneCache) {
  const fs::path cache = SharedDir() / (GetParam() ? "cache" : std::to_string(Rank()));
  std::ofstream(cache) << 42;
  int value = 0;
  std::ifstream(cache) >> value;
  EXPECT_EQ(value, 42);
}

DIST_TEST_P(Files, AllClearTheFolder) {
  if (!TakesPart()) return;
  const fs::path folder = SharedDir() / "tmp";
  fs::remove_all(folder);
  fs::create_directory(folder);
  EXPECT_TRUE(std::ofstream(folder / "config") << 1);
}

// The mended one holds a lock, for which it spins.
DIST_TEST_P(Files, AllCount) {
  const fs::path lock = SharedDir() / "lock";
  while (!GetParam() && mkdir(lock.c_str(), 0700) != 0) {
  }
  int count = 0;
  std::ifstream(SharedDir() / "count") >> count;
  std::ofstream(SharedDir() / "count") << count + 1;
  if (!GetParam()) rmdir(lock.c_str());
  Barrier();
  std::ifstream(SharedDir() / "count") >> count;
  EXPECT_EQ(count, ranktest::WorldSize());
}

}  // namespace
}  // namespace files
