// Data parallelism in which each gradient is averaged on a side stream while the backward goes on.
// This is code for GPUs, and knows nothing of ranktest.
#pragma once

#include <vector>

#include <c10/cuda/CUDAStream.h>
#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>

class OverlappedDdp {
 public:
  // Gives every rank the first one's weights.
  OverlappedDdp(std::vector<at::Tensor> weights, c10::intrusive_ptr<c10d::ProcessGroup> group);

  // Afterwards, work on the current stream finds the average in each weight's grad().
  void Backward(const at::Tensor& loss);

 private:
  struct Average {
    at::Tensor weight;
    at::Tensor gradient;
    c10::intrusive_ptr<c10d::Work> work;
  };

  Average BeginAverage(const at::Tensor& weight, const at::Tensor& gradient);

  std::vector<at::Tensor> weights_;
  c10::intrusive_ptr<c10d::ProcessGroup> group_;
  c10::cuda::CUDAStream side_ = c10::cuda::getStreamFromPool();
};
