#include "harness/libraries/torch/device/memory.h"

#include <cuda_runtime_api.h>

#include <array>
#include <memory>
#include <mutex>

#include <ATen/Context.h>
#include <ATen/EmptyTensor.h>
#include <ATen/core/CachingHostAllocator.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/CachingDeviceAllocator.h>

#include "harness/libraries/torch/device/streams.h"
#include "harness/libraries/torch/request.h"

namespace ranktest::internal {
namespace {

// The context of a DataPtr.
using Block = std::shared_ptr<gpu::Allocation>;

void DeleteBlock(void* context) {
  const std::unique_ptr<Block> block(static_cast<Block*>(context));
  if (*block) TheGpus().Free(*block);
}

c10::DataPtr NewBlock(const gpu::Allocation::Request& request, c10::Device device) try {
  auto block = std::make_unique<Block>();
  if (request.bytes > 0)
    *block = TheGpus().Allocate(request, device.is_cuda() ? CurrentStream(device) : nullptr);
  void* const pointer = *block ? gpu::AsPointer((*block)->begin) : nullptr;
  return {pointer, block.release(), &DeleteBlock, device};
} catch (const gpu::OutOfMemory& error) {
  C10_THROW_ERROR(OutOfMemoryError, error.what());
}

constexpr auto kTensor = gpu::Allocation::Kind::kTensor;

gpu::MemoryUsage UsageOf(c10::DeviceIndex index) {
  return TheGpus().memory().UsageOf(Resolve({c10::kCUDA, index}).index());
}

// So that libtorch's code for any accelerator finds the statistics.
class TensorAllocator final : public c10::DeviceAllocator {
 public:
  c10::DataPtr allocate(std::size_t bytes) override {
    const c10::Device device = Resolve(c10::kCUDA);
    return NewBlock({kTensor, device.index(), bytes}, device);
  }
  void copy_data(void* to, const void* from, std::size_t bytes) const override {
    cudaMemcpy(to, from, bytes, cudaMemcpyDeviceToDevice);
  }

  bool initialized() override { return true; }
  void emptyCache(c10::MempoolId_t /*pool*/) override {}
  void recordStream(const c10::DataPtr& data, c10::Stream stream) override {
    RecordStream(data, stream);
  }
  c10::CachingDeviceAllocator::DeviceStats getDeviceStats(c10::DeviceIndex gpu) override {
    const gpu::MemoryUsage usage = UsageOf(gpu);
    c10::CachingDeviceAllocator::DeviceStats stats;
    for (auto* kind : {&stats.allocated_bytes, &stats.reserved_bytes, &stats.active_bytes,
                       &stats.requested_bytes}) {
      const auto& bytes = kind == &stats.requested_bytes ? usage.tensors : usage.blocks;
      kind->front().current = static_cast<std::int64_t>(bytes.now);
      kind->front().peak = static_cast<std::int64_t>(bytes.peak);
    }
    return stats;
  }
  void resetAccumulatedStats(c10::DeviceIndex /*gpu*/) override {}
  void resetPeakStats(c10::DeviceIndex gpu) override {
    TheGpus().memory().ResetPeakOfTensors(Resolve({c10::kCUDA, gpu}).index());
  }
  std::pair<std::size_t, std::size_t> getMemoryInfo(c10::DeviceIndex gpu) override {
    const gpu::MemoryUsage usage = UsageOf(gpu);
    return {usage.size - usage.held, usage.size};
  }
};

class PagesAllocator final : public at::HostAllocator {
 public:
  c10::DataPtr allocate(std::size_t bytes) override {
    // Until then, libtorch takes no pointer for a pinned one.
    if (VisibleGpus() > 0) at::globalContext().lazyInitDevice(c10::kCUDA);
    return NewBlock({kTensor, gpu::kPinned, bytes}, c10::kCPU);
  }
  void copy_data(void* to, const void* from, std::size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }

  bool record_event(void* pointer, void* /*context*/, c10::Stream stream) override {
    const auto allocation = TheGpus().memory().Find(pointer);
    if (!allocation || allocation->gpu != gpu::kPinned || allocation->kind != kTensor) return false;
    TheGpus().RecordStream(*allocation, QueueOf(stream));
    return true;
  }
  at::HostStats get_stats() override {
    at::HostStats stats;
    for (const auto& allocation : TheGpus().memory().All()) {
      if (allocation->gpu != gpu::kPinned || allocation->kind != kTensor) continue;
      stats.allocations.increase(1);
      stats.allocated_bytes.increase(allocation->bytes);
    }
    return stats;
  }
  // Nothing is cached, and no history kept.
  void empty_cache() override {}
  void reset_accumulated_stats() override {}
  void reset_peak_stats() override {}
};

// An operand refers to it, so it lasts for good.
std::string_view LastingName(at::ScalarType dtype) {
  static auto& names = *new std::array<std::pair<std::once_flag, std::string>, c10::NumScalarTypes>;
  auto& entry = names.at(static_cast<std::size_t>(dtype));
  std::call_once(entry.first, [&] { entry.second = DtypeName(dtype); });
  return entry.second;
}

}  // namespace

c10::Allocator* GpuAllocator() {
  static auto* const allocator = new TensorAllocator;
  return allocator;
}

c10::Allocator* PinnedAllocator() {
  static auto* const allocator = new PagesAllocator;
  return allocator;
}

void RegisterAllocators() {
  c10::SetAllocator(c10::kCUDA, GpuAllocator(), /*priority=*/1);
  at::setHostAllocator(c10::kCUDA, dynamic_cast<at::HostAllocator*>(PinnedAllocator()),
                       /*priority=*/1);
}

void RecordStream(const c10::DataPtr& data, c10::Stream stream) {
  const auto* const block = data.cast_context<Block>(&DeleteBlock);
  if (block != nullptr && *block) TheGpus().RecordStream(**block, QueueOf(stream));
}

std::shared_ptr<gpu::Allocation> AllocationOf(const c10::Storage& storage) {
  const auto* const block = storage.data_ptr().cast_context<Block>(&DeleteBlock);
  return block != nullptr ? *block : TheGpus().memory().Find(storage.data());
}

c10::DataPtr MoveToGpu(const c10::Storage& host, c10::Device device, int site, bool is_filled) {
  const std::shared_ptr<char> data(static_cast<char*>(host.mutable_data()),
                                   [host](char* /*data*/) {});
  return NewBlock({kTensor, device.index(), host.nbytes(), site, data, is_filled}, device);
}

c10::Storage HostStorage(const c10::Storage& gpu) {
  if (gpu.nbytes() == 0) return StorageLike(gpu, nullptr, nullptr);
  std::shared_ptr<gpu::Allocation> allocation = AllocationOf(gpu);
  const std::uintptr_t address = gpu::AddressOf(gpu.data());
  TORCH_CHECK(allocation != nullptr && address + gpu.nbytes() <= allocation->end(),
              "CUDA error: an illegal memory access was encountered. A tensor borrows memory that "
              "is freed, too short, or not a GPU's.");
  char* const data = allocation->Reach(address, 0);
  return StorageLike(gpu, data, std::move(allocation));
}

c10::Storage StorageLike(const c10::Storage& gpu, char* data, std::shared_ptr<void> owner) {
  const auto release = [](void* held) { delete static_cast<std::shared_ptr<void>*>(held); };
  return {{},
          gpu.nbytes(),
          c10::DataPtr(data, new std::shared_ptr(std::move(owner)), release, c10::kCPU),
          c10::GetCPUAllocator(),
          gpu.resizable()};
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
  const auto pinned =
      tensor.is_cuda() || !tensor.has_storage() ? nullptr : AllocationOf(tensor.storage());
  const bool is_out_of_reach = tensor.is_cuda() || (pinned && pinned->is_shared());
  return is_out_of_reach ? Reseat(tensor, HostStorage(tensor.storage())) : tensor;
}

std::size_t NeededBytes(const at::Tensor& tensor) {
  return at::detail::computeStorageNbytes(tensor.sizes(), tensor.strides(), tensor.itemsize(),
                                          static_cast<std::size_t>(tensor.storage_offset()));
}

void RequireBytes(const at::Tensor& tensor) {
  if (!tensor.is_cuda()) return;
  const std::size_t needed = NeededBytes(tensor);
  TORCH_CHECK(needed <= tensor.storage().nbytes(),
              "CUDA error: an illegal memory access was encountered. A tensor needs ", needed,
              " bytes, and its storage has ", tensor.storage().nbytes(),
              ". Was that freed by resize_()?");
}

void AddOperand(gpu::Operands& operands, const at::Tensor& tensor, bool write, bool is_picked) {
  if (!tensor.defined() || !tensor.has_storage() || tensor.is_nested() || tensor.numel() == 0)
    return;
  std::shared_ptr<gpu::Allocation> allocation = AllocationOf(tensor.storage());
  if (allocation == nullptr) return;
  const std::int64_t size = tensor.element_size();
  const std::uintptr_t start = gpu::AddressOf(tensor.storage().data()) +
                               static_cast<std::uintptr_t>(tensor.storage_offset() * size);
  operands.push_back({std::move(allocation),
                      {tensor.is_non_overlapping_and_dense()
                           ? ByteRegion(start, size * tensor.numel(), {}, {})
                           : ByteRegion(start, size, tensor.sizes().vec(), tensor.strides().vec()),
                       write, is_picked ? gpu::Extent::kPicked : gpu::Extent::kAll},
                      LastingName(tensor.scalar_type()),
                      {tensor.sizes().begin(), tensor.sizes().end()}});
}

char* Reach(const gpu::Operand& operand) {
  const ByteRegion& region = operand.use.region;
  return operand.allocation->Reach(region.begin(), region.end() - region.begin());
}

}  // namespace ranktest::internal
