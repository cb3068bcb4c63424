// A rank dies, at each step in turn. The survivors regroup, go back to the last checkpoint, and
// still reach the weights that one process computes.

#include <fstream>
#include <iterator>

#include <ranktest/ranktest.h>
#include <ranktest/torch.h>
#include <torch/csrc/jit/serialization/pickle.h>

namespace {

constexpr int kSteps = 8;
constexpr int kCheckpointInterval = 3;

struct State {
  std::int64_t step = 0;
  at::Tensor weights = at::zeros({4}, ranktest::Device());
};

// Of the squared error of a linear model, over one of `parts` shares of the step's batch.
at::Tensor Gradient(const State& state, int part, int parts) {
  const at::Tensor batch = (at::arange(48.0, ranktest::Device()) + state.step).sin().view({12, 4});
  const at::Tensor inputs = batch.tensor_split(parts)[part];
  return inputs.t().mv(inputs.mv(state.weights) - inputs.sum(1)) / batch.size(0);
}

void Step(State& state, const at::Tensor& gradient) {
  state = {state.step + 1, state.weights - 0.1 * gradient};
}

std::filesystem::path Checkpoint() { return ranktest::SharedDir() / "checkpoint.pt"; }

void Save(const State& state, const std::filesystem::path& path = Checkpoint()) {
  const std::vector<char> bytes =
      torch::jit::pickle_save(c10::ivalue::Tuple::create(state.step, state.weights.cpu()));
  std::ofstream(path, std::ios::binary).write(bytes.data(), std::ssize(bytes));
}

// Before the first checkpoint, it is the start.
State Load(const std::filesystem::path& path = Checkpoint()) {
  std::ifstream file(path, std::ios::binary);
  if (!file) return {};
  const auto saved =
      torch::jit::pickle_load(std::vector<char>(std::istreambuf_iterator<char>(file), {}))
          .toTuple();
  return {saved->elements()[0].toInt(), saved->elements()[1].toTensor().to(ranktest::Device())};
}

State Train(State state, c10d::ProcessGroup& group) {
  while (state.step < kSteps) {
    std::vector<at::Tensor> gradient{Gradient(state, group.getRank(), group.getSize())};
    group.allreduce(gradient)->wait();
    Step(state, gradient[0]);
    if (group.getRank() == 0 && state.step % kCheckpointInterval == 0) Save(state);
  }
  return state;
}

// Each signs in, and Barrier() does not wait for the dead.
std::vector<int> Survivors() {
  const auto key = [](int rank) { return "alive/" + std::to_string(rank); };
  ranktest::Store()->add(key(ranktest::Rank()), 1);
  ranktest::Barrier();
  std::vector<int> survivors;
  for (int rank = 0; rank < ranktest::WorldSize(); ++rank) {
    if (ranktest::Store()->check({key(rank)})) survivors.push_back(rank);
  }
  return survivors;
}

DIST_TEST(Elastic, SurvivesALostRank, WorldSizes(4), KillRank(2, AtEachCall())) {
  auto group = ranktest::Group();
  State trained;
  try {
    trained = Train({}, *group);
  } catch (const std::exception&) {
    group = ranktest::NewGroup(Survivors());
    trained = Train(Load(), *group);
  }

  State alone;
  while (alone.step < kSteps) Step(alone, Gradient(alone, 0, 1));
  EXPECT_EQ(group->getSize(), 3);
  EXPECT_THAT(trained.weights, ranktest::TensorNear(alone.weights));
}

DIST_TEST(Elastic, AnyNumberOfRanksLearnsTheSame, Stages(1, 2, 4)) {
  const std::filesystem::path of_one_rank = ranktest::SharedDir() / "one_rank.pt";
  const State trained = Train({}, *ranktest::Group());
  if (ranktest::Stage() == 0) Save(trained, of_one_rank);
  EXPECT_THAT(trained.weights, ranktest::TensorNear(Load(of_one_rank).weights));
}

}  // namespace
