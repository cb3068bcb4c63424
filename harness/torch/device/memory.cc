#include "harness/torch/device/memory.h"

#include <cstring>
#include <memory>

#include <c10/core/CPUAllocator.h>

#include "harness/base/text.h"
#include "harness/torch/device/streams.h"
#include "harness/torch/request.h"

namespace ranktest::internal {
namespace {

std::uintptr_t HostAddress(const void* pointer) {
  return reinterpret_cast<std::uintptr_t>(pointer) & ~kGpuAddressBits;
}

// NOLINTNEXTLINE(performance-no-int-to-ptr)
void* AsPointer(std::uintptr_t address) { return reinterpret_cast<void*>(address); }

// The context of a DataPtr.
struct Block {
  c10::Storage host;
  Allocation* allocation = nullptr;
};

void DeleteBlock(void* context) {
  const std::unique_ptr<Block> block(static_cast<Block*>(context));
  if (block->allocation != nullptr) TheGpus().Free(block->allocation);
}

Block* NewBlock(c10::Storage host, int gpu, StreamId home, int site) try {
  Allocation* const allocation =
      host.nbytes() == 0
          ? nullptr
          : TheGpus().Allocate(gpu, home, HostAddress(host.data()), host.nbytes(), site);
  return new Block{std::move(host), allocation};
} catch (const OutOfGpuMemory& error) {
  C10_THROW_ERROR(OutOfMemoryError, error.what());
}

c10::Storage NewHostStorage(std::size_t bytes) {
  return {{}, static_cast<std::int64_t>(bytes), c10::GetCPUAllocator(), true};
}

class BlockAllocator final : public c10::Allocator {
 public:
  explicit BlockAllocator(bool pinned) : pinned_(pinned) {}

  c10::DataPtr allocate(std::size_t bytes) override {
    if (!pinned_) return MoveToGpu(NewHostStorage(bytes), Resolve(c10::kCUDA), 0);
    Block* const block = NewBlock(NewHostStorage(bytes), kPinned, kHost, 0);
    return {block->host.mutable_data(), block, &DeleteBlock, c10::kCPU};
  }

  void copy_data(void* to, const void* from, std::size_t bytes) const override {
    std::memcpy(AsPointer(HostAddress(to)), AsPointer(HostAddress(from)), bytes);
  }

 private:
  bool pinned_;
};

}  // namespace

c10::Allocator* GpuAllocator() {
  static auto* const allocator = new BlockAllocator(false);
  return allocator;
}

c10::Allocator* PinnedAllocator() {
  static auto* const allocator = new BlockAllocator(true);
  return allocator;
}

Allocation* AllocationOf(const c10::DataPtr& data) {
  const auto* const block = data.cast_context<Block>(&DeleteBlock);
  return block == nullptr ? nullptr : block->allocation;
}

Allocation* AllocationAt(const void* pointer) { return TheGpus().Find(HostAddress(pointer)); }

c10::DataPtr MoveToGpu(c10::Storage host, c10::Device device, int site) {
  Block* const block = NewBlock(std::move(host), device.index(), CurrentStream(device), site);
  const std::uintptr_t address = HostAddress(block->host.data());
  return {AsPointer(address == 0 ? 0 : address | kGpuAddressBits), block, &DeleteBlock, device};
}

c10::Storage GpuStorage(c10::Storage host, c10::Device device, int site) {
  const std::size_t bytes = host.nbytes();
  return {{}, bytes, MoveToGpu(std::move(host), device, site), GpuAllocator(), true};
}

c10::Storage HostStorage(const c10::Storage& gpu) {
  if (const auto* const block = gpu.data_ptr().cast_context<Block>(&DeleteBlock))
    return block->host;
  return {{},
          gpu.nbytes(),
          c10::DataPtr(AsPointer(HostAddress(gpu.data())), c10::kCPU),
          nullptr,
          false};
}

bool HasMoved(const c10::Storage& gpu, const c10::Storage& host) {
  return HostAddress(gpu.data()) != HostAddress(host.data()) || gpu.nbytes() != host.nbytes();
}

at::Tensor Reseat(const at::Tensor& like, c10::Storage storage) {
  const c10::DispatchKeySet keys(storage.device().is_cpu() ? c10::DispatchKey::CPU
                                                           : c10::DispatchKey::CUDA);
  at::Tensor view =
      at::detail::make_tensor<c10::TensorImpl>(std::move(storage), keys, like.dtype());
  view.unsafeGetTensorImpl()->set_sizes_and_strides(like.sizes(), like.strides(),
                                                    like.storage_offset());
  if (like.is_conj()) view._set_conj(true);
  if (like.is_neg()) view._set_neg(true);
  return view;
}

at::Tensor HostView(const at::Tensor& tensor) {
  return tensor.is_cuda() ? Reseat(tensor, HostStorage(tensor.storage())) : tensor;
}

void Operands::Add(const at::Tensor& tensor, bool write, bool partial) {
  if (!tensor.defined() || !tensor.has_storage() || tensor.is_nested() || tensor.numel() == 0)
    return;
  const c10::DataPtr& data = tensor.storage().data_ptr();
  Allocation* allocation = AllocationOf(data);
  if (allocation == nullptr && tensor.is_cuda()) allocation = AllocationAt(data.get());
  if (allocation == nullptr) return;
  const std::int64_t size = tensor.element_size();
  const std::uintptr_t start =
      HostAddress(data.get()) + static_cast<std::uintptr_t>(tensor.storage_offset() * size);
  operands_.push_back({allocation,
                       tensor.is_non_overlapping_and_dense()
                           ? ByteRegion(start, size * tensor.numel(), {}, {})
                           : ByteRegion(start, size, tensor.sizes().vec(), tensor.strides().vec()),
                       write, partial});
  tensors_.push_back(tensor);
}

void Operands::RecordStream(StreamId stream) const {
  for (const Operand& operand : operands_) TheGpus().RecordStream(*operand.allocation, stream);
}

void Operands::AwaitCollectives() const {
  if (!TheGpus().pending().empty()) TheGpus().pending().FinishConflicts(footprint());
}

Launch Operands::Run(StreamId stream, std::string_view op, int site) const {
  return TheGpus().Run(stream, op, site, operands_, [this](std::size_t index) {
    const at::Tensor& tensor = tensors_[index];
    return DtypeName(tensor.scalar_type()) + "[" + JoinNumbers(tensor.sizes(), ",") + "]";
  });
}

}  // namespace ranktest::internal
