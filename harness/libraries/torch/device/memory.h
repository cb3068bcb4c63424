// The memory of kCUDA tensors. Each allocation owns a CPU storage, so that the CPU's kernels can
// work on the very same bytes.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include <ATen/core/Tensor.h>

#include "harness/emulator/gpu/emulated_gpus.h"

namespace ranktest::internal {

c10::Allocator* GpuAllocator();
c10::Allocator* PinnedAllocator();

// Null if it is empty, or borrowed as by from_blob().
Allocation* AllocationOf(const c10::DataPtr& data);
// Borrowed too.
Allocation* AllocationOf(const at::Tensor& tensor);

// Makes the bytes of a CPU storage those of a GPU. Throws c10::OutOfMemoryError.
c10::DataPtr MoveToGpu(c10::Storage host, c10::Device device, int site);
c10::Storage GpuStorage(c10::Storage host, c10::Device device, int site);
c10::Storage HostStorage(const c10::Storage& gpu);
// On `bytes` at `data`, for as long as `owner` keeps them.
c10::Storage BorrowedStorage(char* data, std::size_t bytes, std::shared_ptr<void> owner);
// Whether a resize has given `host` other bytes.
bool HasMoved(const c10::Storage& gpu, const c10::Storage& host);

// A tensor with the shape and dtype of `like`, on `storage` and its device.
at::Tensor Reseat(const at::Tensor& like, c10::Storage storage);
// The same bytes as the emulation reaches them. A pageable tensor stays as it is.
at::Tensor HostView(const at::Tensor& tensor);

// The tensors that one launch uses. Those in neither a GPU's memory nor pinned memory are left out.
class Operands {
 public:
  void Add(const at::Tensor& tensor, bool write, bool partial = false);
  // For a gather, once all are added.
  void SpareInputs();
  bool empty() const { return operands_.empty(); }
  Footprint footprint() const { return FootprintOf(operands_); }
  void RecordStream(StreamId stream) const;

  // Waits until they are as a launch on the stream would find them.
  void AwaitPending(StreamId stream) const;
  // Looks for races.
  Launch Run(StreamId stream, std::string_view op, int site, std::int64_t begin_us = 0) const;

 private:
  std::vector<Operand> operands_;
  std::vector<at::Tensor> tensors_;
};

}  // namespace ranktest::internal
