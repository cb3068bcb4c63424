#include "averaging.h"

#include <cstdlib>
#include <string>

#include <c10/cuda/CUDAFunctions.h>
#include <torch/csrc/distributed/c10d/TCPStore.hpp>

// libtorch 2.16 has only the rewritten backend.
#if __has_include(<torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp>)
#include <torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp>
using c10d::ProcessGroupNCCL;
#else
#include <torch/csrc/distributed/c10d/nccl2/ProcessGroupNCCL.hpp>
using c10d::nccl2::ProcessGroupNCCL;
#endif

namespace {

int Variable(const char* name) { return std::stoi(std::getenv(name)); }

std::vector<float> ToHost(const at::Tensor& on_gpu) {
  const at::Tensor values = on_gpu.cpu();
  return {values.const_data_ptr<float>(), values.const_data_ptr<float>() + values.numel()};
}

}  // namespace

struct Team::Connection {
  c10::intrusive_ptr<ProcessGroupNCCL> group;
};

Team::Team() : connection_(std::make_unique<Connection>()) {
  c10::cuda::set_device(static_cast<c10::DeviceIndex>(Variable("LOCAL_RANK")));
  c10d::TCPStoreOptions options;
  options.port = static_cast<std::uint16_t>(Variable("MASTER_PORT"));
  options.isServer = Variable("RANK") == 0;
  const auto store = c10::make_intrusive<c10d::TCPStore>(std::getenv("MASTER_ADDR"), options);
  connection_->group =
      c10::make_intrusive<ProcessGroupNCCL>(store, Variable("RANK"), Variable("WORLD_SIZE"));
}

Team::~Team() = default;

std::vector<float> Team::Average(const std::vector<float>& values) {
  std::vector<at::Tensor> sum{at::tensor(values).cuda()};
  connection_->group->allreduce(sum)->wait();
  return ToHost(sum[0] / connection_->group->getSize());
}

std::vector<float> Team::AverageInAHurry(const std::vector<float>& values) {
  std::vector<at::Tensor> sum{at::tensor(values).cuda()};
  const auto work = connection_->group->allreduce(sum);
  const at::Tensor mean = sum[0] / connection_->group->getSize();
  work->wait();
  return ToHost(mean);
}
