// The two functions of libtorch_cuda that torch::nn::parallel::data_parallel() uses. Their results
// get their gradients from the ops that make them.

#include <c10/cuda/CUDAGuard.h>
#include <torch/csrc/autograd/functions/comm.h>

namespace torch::autograd {

Scatter::Scatter(std::vector<at::Device> devices, std::optional<std::vector<int64_t>> chunk_sizes,
                 int64_t dim,
                 std::optional<std::vector<std::optional<at::cuda::CUDAStream>>> streams,
                 bool unsqueeze_scalars)
    : devices_(std::move(devices)),
      chunk_sizes_(std::move(chunk_sizes)),
      dim_(dim),
      streams_(std::move(streams)),
      unsqueeze_scalars_(unsqueeze_scalars) {}

Scatter::~Scatter() = default;

variable_list Scatter::apply(variable_list&& inputs) {
  TORCH_CHECK(inputs.size() == 1, "Scatter takes one tensor");
  const at::Tensor whole = std::move(inputs)[0];
  variable_list parts = chunk_sizes_ ? whole.split_with_sizes(*chunk_sizes_, dim_)
                                     : whole.chunk(std::ssize(devices_), dim_);
  for (std::size_t i = 0; i < parts.size(); ++i) {
    const at::cuda::OptionalCUDAStreamGuard guard(streams_ && i < streams_->size()
                                                      ? std::optional<c10::Stream>((*streams_)[i])
                                                      : std::nullopt);
    parts[i] = parts[i].to(devices_.at(i), /*non_blocking=*/true);
    if (unsqueeze_scalars_) parts[i] = parts[i][0];
  }
  return parts;
}

Gather::Gather(const at::Device& destination_device, int64_t dim)
    : destination_device_(destination_device), dim_(dim) {}

Gather::~Gather() = default;

variable_list Gather::apply(variable_list&& inputs) {
  variable_list parts = std::move(inputs);
  for (at::Tensor& part : parts) {
    TORCH_CHECK(part.is_cuda(), "All inputs to Gather must be CUDA tensors, got ", part.toString());
    part = at::atleast_1d(part).to(destination_device_);
  }
  return {at::cat(parts, dim_)};
}

}  // namespace torch::autograd
