// Workers with no process group. They tell themselves apart by torchrun's variables, as
// production code would, and each writes its share of the results to a common folder.
#include <cstdlib>
#include <fstream>
#include <string>

#include <ranktest/ranktest.h>

namespace {

void RunWorker(const std::filesystem::path& results) {
  const int rank = std::stoi(std::getenv("RANK"));
  std::ofstream(results / ("part" + std::to_string(rank))) << rank * rank;
}

DIST_TEST(Workers, EachWritesItsPart, WorldSizes(3), NoGroup()) {
  RunWorker(ranktest::SharedDir());
  ranktest::Barrier();

  for (int rank = 0; rank < ranktest::WorldSize(); ++rank) {
    int result = -1;
    std::ifstream(ranktest::SharedDir() / ("part" + std::to_string(rank))) >> result;
    EXPECT_EQ(result, rank * rank);
  }
}

}  // namespace
