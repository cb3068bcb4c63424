// Two linear layers split over the ranks: the first by columns, the second by rows. The forward
// sums the outputs, and the backward sums the gradients of the input.
#include <vector>

#include <ranktest/torch.h>
#include <torch/csrc/autograd/custom_function.h>

namespace {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

at::Tensor SumOverRanks(const at::Tensor& part) {
  std::vector<at::Tensor> sum{part.clone(at::MemoryFormat::Contiguous)};
  ranktest::Group()->allreduce(sum)->wait();
  return sum[0];
}

struct EnterParallel : torch::autograd::Function<EnterParallel> {
  static at::Tensor forward(AutogradContext* /*context*/, const at::Tensor& input) { return input; }
  static variable_list backward(AutogradContext* /*context*/, const variable_list& gradients) {
    return {SumOverRanks(gradients[0])};
  }
};

struct LeaveParallel : torch::autograd::Function<LeaveParallel> {
  static at::Tensor forward(AutogradContext* /*context*/, const at::Tensor& part) {
    return SumOverRanks(part);
  }
  static variable_list backward(AutogradContext* /*context*/, const variable_list& gradients) {
    return gradients;
  }
};

DIST_TEST(TensorParallel, OutputsAndGradientsMatchOneProcess, WorldSizes(2, 4), Backends("nccl")) {
  at::manual_seed(7);  // The same whole model on every rank.
  const auto draw = [](at::IntArrayRef shape) {
    return (at::randn(shape) / 2).cuda().requires_grad_();
  };
  const auto mine = [](const at::Tensor& whole, int dim) {
    return whole.detach().chunk(ranktest::WorldSize(), dim)[ranktest::Rank()].clone();
  };
  const at::Tensor input = draw({3, 6});
  const at::Tensor first = draw({6, 8});
  const at::Tensor second = draw({8, 5});
  const at::Tensor expected = input.matmul(first).tanh().matmul(second);
  expected.square().sum().backward();

  const at::Tensor own_input = input.detach().requires_grad_();
  const at::Tensor columns = mine(first, 1).requires_grad_();
  const at::Tensor rows = mine(second, 0).requires_grad_();
  const at::Tensor output =
      LeaveParallel::apply(EnterParallel::apply(own_input).matmul(columns).tanh().matmul(rows));
  output.square().sum().backward();

  EXPECT_THAT(output, ranktest::TensorNear(expected));
  EXPECT_THAT(own_input.grad(), ranktest::TensorNear(input.grad()));
  EXPECT_THAT(columns.grad(), ranktest::TensorNear(mine(first.grad(), 1)));
  EXPECT_THAT(rows.grad(), ranktest::TensorNear(mine(second.grad(), 0)));
}

}  // namespace
