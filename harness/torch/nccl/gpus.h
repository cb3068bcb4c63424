// All that needs CUDA. Only a rank may call these: a process that has touched CUDA cannot fork.
#pragma once

#include <chrono>
#include <string>
#include <vector>

#include "harness/torch/request.h"

namespace ranktest::internal {

struct BackendArguments {
  c10::intrusive_ptr<c10d::Store> store;
  std::string name;
  int rank = 0;
  std::vector<int> members;
  std::chrono::milliseconds timeout{};
};

// Honours CUDA_VISIBLE_DEVICES. 0 in a build without NCCL, where the others must not be called.
int CountGpus();
void UseGpu(at::Device device);
// Until all work that this process has queued on the GPU is done.
void WaitForGpu();
BackendPointer MakeNcclBackend(const BackendArguments& arguments, at::Device device);

}  // namespace ranktest::internal
