#include "harness/libraries/torch/device/memory.h"

#include <cstring>
#include <memory>

#include <c10/core/CPUAllocator.h>
#include <c10/core/CachingDeviceAllocator.h>

#include "harness/libraries/torch/device/streams.h"
#include "harness/libraries/torch/request.h"
#include "harness/support/base/text.h"

namespace ranktest::internal {
namespace {

// The context of a DataPtr.
struct Block {
  std::shared_ptr<c10::Storage> host;  // Null for pinned memory.
  Allocation* allocation = nullptr;
};

void DeleteBlock(void* context) {
  const std::unique_ptr<Block> block(static_cast<Block*>(context));
  if (block->allocation != nullptr) TheGpus().Free(block->allocation);
}

// So that libtorch's code for any accelerator finds the statistics.
class TensorAllocator final : public c10::DeviceAllocator {
 public:
  c10::DataPtr allocate(std::size_t bytes) override {
    const c10::Storage host({}, static_cast<std::int64_t>(bytes), c10::GetCPUAllocator(), true);
    if (bytes > 0) std::memset(host.mutable_data(), kPoison, bytes);
    return MoveToGpu(host, Resolve(c10::kCUDA), 0);
  }
  void copy_data(void* to, const void* from, std::size_t bytes) const override {
    std::memcpy(AsPointer(HostAddress(to)), AsPointer(HostAddress(from)), bytes);
  }

  bool initialized() override { return true; }
  void emptyCache(c10::MempoolId_t /*pool*/) override {}
  void recordStream(const c10::DataPtr& data, c10::Stream stream) override {
    if (Allocation* const allocation = AllocationOf(data))
      TheGpus().RecordStream(*allocation, IdOf(stream));
  }
  c10::CachingDeviceAllocator::DeviceStats getDeviceStats(c10::DeviceIndex gpu) override {
    const MemoryUsage::Amount bytes = TheGpus().UsageOf(Resolve({c10::kCUDA, gpu}).index()).tensors;
    c10::CachingDeviceAllocator::DeviceStats stats;
    for (auto* kind : {&stats.allocated_bytes, &stats.reserved_bytes, &stats.active_bytes,
                       &stats.requested_bytes}) {
      kind->front().current = static_cast<std::int64_t>(bytes.now);
      kind->front().peak = static_cast<std::int64_t>(bytes.peak);
    }
    return stats;
  }
  void resetAccumulatedStats(c10::DeviceIndex /*gpu*/) override {}
  void resetPeakStats(c10::DeviceIndex gpu) override {
    TheGpus().ResetPeakOfTensors(Resolve({c10::kCUDA, gpu}).index());
  }
  std::pair<std::size_t, std::size_t> getMemoryInfo(c10::DeviceIndex gpu) override {
    const MemoryUsage usage = TheGpus().UsageOf(Resolve({c10::kCUDA, gpu}).index());
    return {usage.size - usage.held, usage.size};
  }
};

class PagesAllocator final : public c10::Allocator {
 public:
  c10::DataPtr allocate(std::size_t bytes) override {
    if (bytes == 0) return {nullptr, c10::kCPU};
    const auto pages = std::make_shared<Pages>(bytes, true);
    Allocation* const allocation = TheGpus().Allocate(
        {Allocation::Kind::kTensor, kPinned, pages->address(), bytes, 0, pages, pages.get()});
    return {AsPointer(pages->address()), new Block{nullptr, allocation}, &DeleteBlock, c10::kCPU};
  }
  void copy_data(void* to, const void* from, std::size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }
};

const c10::Storage* OwnHostStorage(const c10::Storage& gpu) {
  const auto* const block = gpu.data_ptr().cast_context<Block>(&DeleteBlock);
  return block == nullptr ? nullptr : block->host.get();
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

Allocation* AllocationOf(const c10::DataPtr& data) {
  const auto* const block = data.cast_context<Block>(&DeleteBlock);
  return block == nullptr ? nullptr : block->allocation;
}

Allocation* AllocationOf(const at::Tensor& tensor) {
  if (!tensor.defined() || !tensor.has_storage()) return nullptr;
  const c10::DataPtr& data = tensor.storage().data_ptr();
  Allocation* const own = AllocationOf(data);
  return own != nullptr ? own : TheGpus().Find(data.get());
}

c10::DataPtr MoveToGpu(c10::Storage host, c10::Device device, int site) try {
  auto block = std::make_unique<Block>(std::make_shared<c10::Storage>(std::move(host)), nullptr);
  const std::uintptr_t address = AddressOf(block->host->data());
  if (const std::size_t bytes = block->host->nbytes(); bytes > 0) {
    block->allocation = TheGpus().Allocate(
        {Allocation::Kind::kTensor, device.index(), address, bytes, site, block->host},
        CurrentStream(device));
  }
  return {AsPointer(address == 0 ? 0 : address | kGpuAddressBits), block.release(), &DeleteBlock,
          device};
} catch (const OutOfGpuMemory& error) {
  C10_THROW_ERROR(OutOfMemoryError, error.what());
}

c10::Storage GpuStorage(c10::Storage host, c10::Device device, int site) {
  const std::size_t bytes = host.nbytes();
  return {{}, bytes, MoveToGpu(std::move(host), device, site), GpuAllocator(), true};
}

c10::Storage BorrowedStorage(char* data, std::size_t bytes, std::shared_ptr<void> owner) {
  const auto release = [](void* held) { delete static_cast<std::shared_ptr<void>*>(held); };
  return {{},
          bytes,
          c10::DataPtr(data, new std::shared_ptr(std::move(owner)), release, c10::kCPU),
          nullptr,
          false};
}

c10::Storage HostStorage(const c10::Storage& gpu) {
  if (const c10::Storage* const own = OwnHostStorage(gpu)) return *own;
  if (gpu.nbytes() == 0) return BorrowedStorage(nullptr, 0, nullptr);
  const Allocation* const allocation = TheGpus().Find(gpu.data());
  TORCH_CHECK(allocation != nullptr &&
                  HostAddress(gpu.data()) + gpu.nbytes() <= allocation->begin + allocation->bytes,
              "CUDA error: an illegal memory access was encountered. A tensor borrows memory that "
              "is freed, too short, or not a GPU's.");
  return BorrowedStorage(allocation->Data(HostAddress(gpu.data())), gpu.nbytes(),
                         allocation->owner);
}

bool HasMoved(const c10::Storage& gpu, const c10::Storage& host) {
  return OwnHostStorage(gpu) != nullptr &&
         (HostAddress(gpu.data()) != AddressOf(host.data()) || gpu.nbytes() != host.nbytes());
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
  const Allocation* const allocation = tensor.is_cuda() ? nullptr : AllocationOf(tensor);
  const bool is_guarded = allocation != nullptr && allocation->pages != nullptr;
  return tensor.is_cuda() || is_guarded ? Reseat(tensor, HostStorage(tensor.storage())) : tensor;
}

void Operands::Add(const at::Tensor& tensor, bool write, bool partial) {
  if (!tensor.defined() || !tensor.has_storage() || tensor.is_nested() || tensor.numel() == 0)
    return;
  Allocation* const allocation = AllocationOf(tensor);
  if (allocation == nullptr) return;
  const std::int64_t size = tensor.element_size();
  const std::uintptr_t start = HostAddress(tensor.storage().data()) +
                               static_cast<std::uintptr_t>(tensor.storage_offset() * size);
  operands_.push_back({allocation,
                       tensor.is_non_overlapping_and_dense()
                           ? ByteRegion(start, size * tensor.numel(), {}, {})
                           : ByteRegion(start, size, tensor.sizes().vec(), tensor.strides().vec()),
                       write, partial ? Extent::kPicked : Extent::kAll});
  tensors_.push_back(tensor);
}

void Operands::SpareInputs() {
  const auto inputs =
      static_cast<std::size_t>(std::ranges::count(operands_, false, &Operand::write));
  for (std::size_t out = inputs, end = operands_.size(); out < end; ++out) {
    for (std::size_t in = 0; in < inputs && tensors_[out].is_non_overlapping_and_dense(); ++in) {
      if (!tensors_[in].is_non_overlapping_and_dense()) continue;
      if (const std::optional<Operand> behind = SpareInput(operands_[in], operands_[out])) {
        operands_.push_back(*behind);
        tensors_.push_back(tensors_[out]);
      }
    }
  }
}

void Operands::RecordStream(StreamId stream) const {
  for (const Operand& operand : operands_) TheGpus().RecordStream(*operand.allocation, stream);
}

void Operands::AwaitPending(StreamId stream) const {
  if (!TheGpus().pending().empty()) TheGpus().AwaitPending(stream, footprint());
}

Launch Operands::Run(StreamId stream, std::string_view op, int site, std::int64_t begin_us) const {
  const auto describe = [this](std::size_t index) {
    const at::Tensor& tensor = tensors_[index];
    return DtypeName(tensor.scalar_type()) + "[" + JoinNumbers(tensor.sizes(), ",") + "]";
  };
  return TheGpus().Run(stream, {op, site, operands_, describe, begin_us});
}

}  // namespace ranktest::internal
