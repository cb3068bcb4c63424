#include "overlapped_ddp.h"

#include <ATen/cuda/CUDAEvent.h>
#include <c10/cuda/CUDAGuard.h>

OverlappedDdp::OverlappedDdp(std::vector<at::Tensor> weights,
                             c10::intrusive_ptr<c10d::ProcessGroup> group)
    : weights_(std::move(weights)), group_(std::move(group)) {
  for (const at::Tensor& weight : weights_) {
    std::vector<at::Tensor> one{weight.detach()};
    group_->broadcast(one)->wait();
  }
}

OverlappedDdp::Average OverlappedDdp::BeginAverage(const at::Tensor& weight,
                                                   const at::Tensor& gradient) {
  at::cuda::CUDAEvent computed;
  computed.record();
  computed.block(side_);
  const c10::cuda::CUDAStreamGuard guard(side_);
  // Autograd frees the gradient while the side stream may still be reading it.
  gradient.record_stream(side_);
  std::vector<at::Tensor> share{(gradient / group_->getSize()).contiguous()};
  return {weight, share[0], group_->allreduce(share)};
}

void OverlappedDdp::Backward(const at::Tensor& loss) {
  std::vector<Average> averages;
  std::vector<unsigned> hooks;
  hooks.reserve(weights_.size());
  for (const at::Tensor& weight : weights_) {
    hooks.push_back(weight.register_hook([&, weight](const at::Tensor& gradient) {
      averages.push_back(BeginAverage(weight, gradient));
    }));
  }
  loss.backward();
  for (std::size_t i = 0; i < weights_.size(); ++i) weights_[i].remove_hook(hooks[i]);

  for (const Average& average : averages) {
    average.work->wait();
    average.gradient.record_stream(c10::cuda::getCurrentCUDAStream());
    average.weight.mutable_grad() = average.gradient;
  }
}
