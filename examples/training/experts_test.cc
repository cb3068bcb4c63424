// A mixture of experts, one on each rank. Tokens go to their experts and back by all-to-alls whose
// sizes depend on the routing.
#include <numeric>
#include <vector>

#include <ranktest/torch.h>

namespace {

using Sizes = std::vector<std::int64_t>;

Sizes OnHost(const at::Tensor& counts) {
  const at::Tensor copy = counts.cpu();
  return {copy.const_data_ptr<std::int64_t>(), copy.const_data_ptr<std::int64_t>() + copy.numel()};
}

at::Tensor AllToAll(c10d::ProcessGroup& group, const at::Tensor& rows, const Sizes& sent,
                    const Sizes& received) {
  at::Tensor result = rows.new_empty({std::reduce(received.begin(), received.end()), rows.size(1)});
  std::vector<at::Tensor> outputs = result.split(received);
  std::vector<at::Tensor> inputs = rows.split(sent);
  group.alltoall(outputs, inputs)->wait();
  return result;
}

at::Tensor ThroughExperts(c10d::ProcessGroup& group, const at::Tensor& tokens,
                          const at::Tensor& choices, const at::Tensor& expert) {
  const Sizes one_each(group.getSize(), 1);
  const at::Tensor counts = choices.bincount({}, group.getSize());
  const Sizes sent = OnHost(counts);
  const Sizes received = OnHost(AllToAll(group, counts.unsqueeze(1), one_each, one_each));

  const at::Tensor order = choices.argsort();
  const at::Tensor guests = AllToAll(group, tokens.index_select(0, order), sent, received);
  // NOLINTNEXTLINE(readability-suspicious-call-argument): they go back the way that they came.
  const at::Tensor answers = AllToAll(group, guests.matmul(expert).relu(), received, sent);
  return at::empty_like(answers).index_copy_(0, order, answers);
}

DIST_TEST(Experts, UnevenRoutingMatchesOneProcess, WorldSizes(2, 4), Backends("nccl")) {
  // Each rank has other tokens, and the last expert gets none.
  const at::Tensor tokens = at::randn({5 + 3 * ranktest::Rank(), 4}, at::kCUDA);
  const at::Tensor choices = tokens.slice(1, 0, ranktest::WorldSize() - 1).argmax(1);
  at::manual_seed(7);
  const at::Tensor experts = at::randn({ranktest::WorldSize(), 4, 4}).cuda();

  const at::Tensor output =
      ThroughExperts(*ranktest::Group(), tokens, choices, experts[ranktest::Rank()]);

  const at::Tensor alone =
      tokens.unsqueeze(1).bmm(experts.index_select(0, choices)).squeeze(1).relu();
  EXPECT_THAT(output, ranktest::TensorNear(alone));
}

}  // namespace
