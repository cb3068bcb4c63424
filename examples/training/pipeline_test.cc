// Each rank is one stage of a pipeline. After filling it, a stage does one forward and one backward
// in turn, so that it holds only a few micro-batches at a time.
#include <algorithm>
#include <deque>
#include <vector>

#include <ranktest/torch.h>

namespace {

class PipelineStage {
 public:
  PipelineStage(at::Tensor layer, c10::intrusive_ptr<c10d::ProcessGroup> group)
      : layer_(std::move(layer)), group_(std::move(group)) {
    group_->barrier()->wait();  // NCCL needs all ranks in a group's first call.
  }

  void Train(const std::vector<at::Tensor>& micro_batches) {
    const auto count = std::ssize(micro_batches);
    const auto filling = std::min<std::int64_t>(count, group_->getSize() - 1 - stage_);
    like_ = micro_batches.front();
    const auto input = [&](std::int64_t i, const at::Tensor& gradient) {
      const at::Tensor received = Exchange(stage_ - 1, gradient, i < count);
      return stage_ == 0 && i < count ? micro_batches[i] : received;
    };
    for (std::int64_t i = 0; i < filling; ++i) Exchange(stage_ + 1, Forward(input(i, {})), false);
    at::Tensor next = input(filling, {});
    for (std::int64_t i = filling; i < count; ++i)
      next = input(i + 1, Backward(Exchange(stage_ + 1, Forward(next), true)));
    while (!held_.empty()) Exchange(stage_ - 1, Backward(Exchange(stage_ + 1, {}, true)), false);
  }

  std::size_t most_held() const { return most_held_; }

 private:
  // A send and a receive with one neighbour go into one batch, or they would wait for each other.
  at::Tensor Exchange(int peer, const at::Tensor& sent, bool receives) {
    if (peer < 0 || peer == group_->getSize() || (!sent.defined() && !receives)) return {};
    std::vector<at::Tensor> out{sent};
    std::vector<at::Tensor> in{receives ? at::empty_like(like_) : at::Tensor()};
    group_->startCoalescing(at::kCUDA);
    if (sent.defined()) group_->send(out, peer, 0);
    if (receives) group_->recv(in, peer, 0);
    group_->endCoalescing(at::kCUDA)->wait();
    return in[0];
  }

  at::Tensor Forward(const at::Tensor& given) {
    const at::Tensor input = given.detach().requires_grad_();
    held_.emplace_back(input, input.matmul(layer_).tanh());
    most_held_ = std::max(most_held_, held_.size());
    return held_.back().second.detach();
  }

  // The last stage gets no gradient, and has the loss.
  at::Tensor Backward(const at::Tensor& gradient) {
    const auto [input, output] = held_.front();
    held_.pop_front();
    gradient.defined() ? output.backward(gradient) : output.square().sum().backward();
    return input.grad();
  }

  at::Tensor layer_;
  c10::intrusive_ptr<c10d::ProcessGroup> group_;
  int stage_ = group_->getRank();
  at::Tensor like_;
  std::deque<std::pair<at::Tensor, at::Tensor>> held_;
  std::size_t most_held_ = 0;
};

DIST_TEST(Pipeline, GradientsMatchOneProcess, WorldSizes(2, 4), Backends("nccl")) {
  at::manual_seed(7);  // The same whole model on every rank.
  const at::Tensor layers = (at::randn({ranktest::WorldSize(), 4, 4}) / 2).cuda().requires_grad_();
  const at::Tensor batch = at::randn({12, 4}).cuda();
  at::Tensor output = batch;
  for (const at::Tensor& layer : layers.unbind()) output = output.matmul(layer).tanh();
  output.square().sum().backward();

  const at::Tensor own = layers[ranktest::Rank()].detach().requires_grad_();
  PipelineStage stage(own, ranktest::Group());
  stage.Train(batch.chunk(6));

  EXPECT_THAT(own.grad(), ranktest::TensorNear(layers.grad()[ranktest::Rank()]));
  EXPECT_EQ(stage.most_held(), ranktest::WorldSize() - ranktest::Rank());
}

}  // namespace
