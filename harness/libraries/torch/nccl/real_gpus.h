// All that needs CUDA. It is a library of its own, so that a program with the emulated GPU does not
// load libtorch_cuda. Only a rank may use it: a process that has touched CUDA cannot fork.
#pragma once

#include <chrono>
#include <string>
#include <vector>

#include "harness/libraries/torch/request.h"

namespace ranktest::internal {

struct BackendArguments {
  c10::intrusive_ptr<c10d::Store> store;
  std::string name;
  int rank = 0;
  std::vector<int> members;
  std::chrono::milliseconds timeout{};
};

class RealGpus {
 public:
  virtual ~RealGpus() = default;

  // These two honour CUDA_VISIBLE_DEVICES. A GPU's name is one word, the same in every process.
  virtual int Count() = 0;
  virtual std::string NameOf(int gpu) = 0;
  // Makes it the current device, and seeds all. Throws if NCCL cannot work in this build.
  virtual void Use(at::Device device, std::uint64_t seed) = 0;
  // Until all work that this process has queued on the GPU is done.
  virtual void Wait() = 0;
  // That libtorch's allocator has been asked for.
  virtual std::int64_t PeakBytes(at::Device device) = 0;
  virtual BackendPointer MakeNcclBackend(const BackendArguments& arguments, at::Device device) = 0;
  // Whether it is libtorch's own, and of no class that the user has derived from that.
  virtual bool IsNcclBackend(const c10d::Backend& backend) = 0;
};

// Null in a build without NCCL.
inline RealGpus*& InstalledGpus() {
  static RealGpus* gpus = nullptr;
  return gpus;
}

}  // namespace ranktest::internal
