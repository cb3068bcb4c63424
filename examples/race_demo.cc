// A race that plain runs all but never lose. Try --ranktest_explore=20.

#include <chrono>
#include <fstream>
#include <thread>

#include <ranktest/ranktest.h>
#include <ranktest/torch.h>

namespace {

void Evaluate() { std::this_thread::sleep_for(std::chrono::milliseconds(10)); }

DIST_TEST(Checkpoint, IsThereAfterEvaluation, WorldSizes(2)) {
  const std::filesystem::path checkpoint = ranktest::SharedDir() / "weights";
  for (int epoch = 1; epoch <= 4; ++epoch) {
    std::vector<at::Tensor> gradients{at::ones({8}, ranktest::Device())};
    ranktest::Group()->allreduce(gradients)->wait();
    if (ranktest::Rank() == 0) std::ofstream(checkpoint) << epoch;
    Evaluate();  // It takes longer than saving, so a barrier seems needless.
    int saved = 0;
    std::ifstream(checkpoint) >> saved;
    ASSERT_EQ(saved, epoch);
  }
}

}  // namespace
