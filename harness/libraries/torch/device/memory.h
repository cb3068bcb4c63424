// The memory of kCUDA tensors and of pinned ones, and how the CPU's kernels get to work on it.
#pragma once

#include <memory>

#include <ATen/core/Tensor.h>

#include "harness/emulator/gpu/command.h"

namespace ranktest::internal {

c10::Allocator* GpuAllocator();
c10::Allocator* PinnedAllocator();
void RegisterAllocators();

// It does nothing for memory that is not the allocator's.
void RecordStream(const c10::DataPtr& data, c10::Stream stream);
// The one that it owns, or borrows as by from_blob(). Null if it is empty or pageable.
std::shared_ptr<gpu::Allocation> AllocationOf(const c10::Storage& storage);

// Makes the bytes of a CPU storage those of a GPU. Without `is_filled` they become poison. Throws
// c10::OutOfMemoryError.
c10::DataPtr MoveToGpu(const c10::Storage& host, c10::Device device, int site, bool is_filled);
// A CPU storage on the same bytes. Call Reach() before any are used.
c10::Storage HostStorage(const c10::Storage& gpu);
// A CPU storage of the same size, on `data`. `owner` keeps those bytes.
c10::Storage StorageLike(const c10::Storage& gpu, char* data, std::shared_ptr<void> owner);

// A tensor with the shape and dtype of `like`, on `storage` and its device.
at::Tensor Reseat(const at::Tensor& like, c10::Storage storage);
// The same bytes as the emulation reaches them. A pageable tensor stays as it is.
at::Tensor HostView(const at::Tensor& tensor);

// How many its storage must have.
std::size_t NeededBytes(const at::Tensor& tensor);
// Throws c10::Error for a tensor of a GPU's whose storage is too short, as after resize_(0).
void RequireBytes(const at::Tensor& tensor);

// A tensor that is empty or pageable is left out.
void AddOperand(gpu::Operands& operands, const at::Tensor& tensor, bool write,
                bool is_picked = false);
// As Allocation::Reach(). Returns the first byte.
char* Reach(const gpu::Operand& operand);

}  // namespace ranktest::internal
