#include "harness/libraries/torch/device/host_op.h"

#include <cstring>

#include "harness/libraries/torch/device/memory.h"
#include "harness/libraries/torch/device/streams.h"
#include "harness/support/base/text.h"

namespace ranktest::internal {

using OpKind = OpTraits::Kind;

namespace {

// index(self, indices), _index_put_impl_(self, indices, values, accumulate, ...)
bool WaitsForIndex(std::span<c10::IValue> arguments, bool puts) {
  int indices = 0;
  bool has_mask = false;
  for (const c10::IValue& item : arguments[1].toListRef()) {
    if (!item.isTensor() || !item.toTensor().defined()) continue;
    // It is copied to the GPU, and not asynchronously.
    if (item.toTensor().is_cpu() && item.toTensor().numel() > 0) return true;
    ++indices;
    has_mask = has_mask || (item.toTensor().is_cuda() && item.toTensor().element_size() == 1);
  }
  // canDispatchToMaskedFill() in TensorAdvancedIndexingUtils.h.
  const bool fills = puts && indices == 1 && !arguments[3].toBool() &&
                     arguments[2].toTensor().numel() == 1 && arguments[2].toTensor().is_cpu();
  return has_mask && !fills;
}

bool MakesHostWait(const c10::OperatorHandle& op, OpKind kind, std::span<c10::IValue> arguments) {
  if (kind == OpKind::kIndexing)
    return WaitsForIndex(arguments, op.schema().name() != "aten::index");
  // repeat_interleave(repeats, output_size), histc(self, bins, min, max)
  if (kind == OpKind::kRepeat) return arguments[1].isNone();
  if (kind == OpKind::kHistogram)
    return arguments[2].toScalar().toDouble() == arguments[3].toScalar().toDouble();
  if (kind == OpKind::kFill)
    return arguments.back().isTensor() && arguments.back().toTensor().is_cuda();
  if (kind == OpKind::kEqual && arguments[0].toTensor().sizes() != arguments[1].toTensor().sizes())
    return false;
  if (kind == OpKind::kEqual || kind == OpKind::kWaitsForValues)
    return arguments[0].toTensor().numel() > 0;
  return kind == OpKind::kWaitsForStream;
}

}  // namespace

HostOp::HostOp(const c10::OperatorHandle& op, const OpTraits& traits,
               std::span<c10::IValue> arguments, Bytes bytes)
    : op_(op), traits_(traits), bytes_(bytes), waits_(MakesHostWait(op, traits.kind, arguments)) {
  // native_batch_norm(input, weight, bias, running_mean, running_var, training, ...)
  const bool trains = traits_.kind == OpKind::kBatchNorm && arguments[5].toBool();
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    const bool write =
        traits_.arguments[i] == OpTraits::Argument::kWritten || (trains && (i == 3 || i == 4));
    if (traits_.arguments[i] == OpTraits::Argument::kOnlyOfGpu) ExpectAll(arguments[i]);
    ToHost(arguments[i], write, i == 0 && traits_.picks_elements);
  }
  TORCH_CHECK(device_.is_cuda(), "Expected a 'cpu' device type for generator but found 'cuda'");
  RefuseDtypes();
  for (const Pair& pair : pairs_) {
    if (bytes == Bytes::kOnes) pair.host.fill_(1);
  }
}

gpu::Operands HostOp::operands() const {
  gpu::Operands operands;
  operands.reserve(pairs_.size());
  for (const Pair& pair : pairs_) AddOperand(operands, pair.gpu, pair.write, pair.is_picked);
  return operands;
}

void HostOp::ToHost(c10::IValue& value, bool write, bool is_picked) {
  if (value.isTensor()) {
    value = ToHost(value.toTensor(), write, is_picked);
  } else if (value.isTensorList() || value.isOptionalTensorList()) {
    // The caller shares the list.
    auto list = value.toList().copy();
    for (std::size_t i = 0; i < list.size(); ++i) {
      // NOLINTNEXTLINE(performance-unnecessary-copy-initialization): set() replaces it.
      const c10::IValue item = list.get(i);
      if (!item.isTensor() || !item.toTensor().defined()) continue;
      const at::Tensor& tensor = item.toTensor();
      if (traits_.kind == OpKind::kIndexing && tensor.is_cpu()) continue;
      list.set(i, ToHost(tensor, write, false));
    }
    value = list;
  } else if (value.isStorage()) {
    Expect(value.toStorage().device());
    value = ToHost(value.toStorage());
  } else if (value.isDevice() && value.toDevice().is_cuda()) {
    if (device_.is_meta()) device_ = Resolve(value.toDevice());
    value = c10::Device(c10::kCPU);
  }
}

at::Tensor HostOp::ToHost(const at::Tensor& tensor, bool write, bool is_picked) {
  if (!tensor.defined() || (tensor.is_cpu() && tensor.dim() == 0 && !write)) return tensor;
  Expect(tensor.device());
  if (!tensor.is_cuda()) return tensor;
  if (bytes_ != Bytes::kUnused && NeededBytes(tensor) > tensor.storage().nbytes())
    return ViewOfFreed(tensor, write);
  for (Pair& known : pairs_) {
    if (!known.gpu.is_same(tensor)) continue;
    known.write = known.write || write;
    return known.host;
  }
  return pairs_
      .emplace_back(Pair{tensor, Reseat(tensor, ToHost(tensor.storage())), write, is_picked})
      .host;
}

// Many a backward wants only the shape of the forward's input. Fresh pages show whether it reads.
at::Tensor HostOp::ViewOfFreed(const at::Tensor& tensor, bool write) {
  if (write || !Contains(op_.schema().name(), "backward")) RequireBytes(tensor);
  const std::size_t needed = NeededBytes(tensor);
  const std::shared_ptr<char> pages = gpu::MapPages(needed);
  const c10::Storage storage = StorageLike(tensor.storage(), pages.get(), pages);
  storage.set_nbytes(needed);
  freed_.emplace_back(tensor, pages);
  return Reseat(tensor, storage);
}

c10::Storage HostOp::ToHost(const c10::Storage& storage) {
  for (const StoragePair& known : storages_) {
    if (known.gpu.is_alias_of(storage)) return known.host;
  }
  c10::Storage host;
  if (bytes_ <= Bytes::kUnused || storage.nbytes() == 0) {
    host = HostStorage(storage);
  } else {
    const std::shared_ptr<char> zeros = gpu::MapPages(storage.nbytes());
    host = StorageLike(storage, zeros.get(), zeros);
  }
  return storages_.emplace_back(StoragePair{storage, host, host.data()}).host;
}

void HostOp::Expect(c10::Device device) {
  if (device_.is_meta()) device_ = device;
  TORCH_CHECK(device_ == device,
              "Expected all tensors to be on the same device, but found at least two devices, ",
              device_, " and ", device, "! (in ", op_.schema().name(), ")");
}

void HostOp::ExpectAll(const c10::IValue& value) {
  if (value.isTensor() && value.toTensor().defined()) Expect(value.toTensor().device());
  if (!value.isTensorList()) return;
  for (const c10::IValue& item : value.toListRef()) ExpectAll(item);
}

void HostOp::RefuseDtypes() const {
  if (pairs_.empty()) return;
  const at::ScalarType dtype = pairs_.front().gpu.scalar_type();
  // An empty operand never reaches a kernel.
  const auto is_empty = [](const Pair& pair) { return !pair.write && pair.gpu.numel() == 0; };
  TORCH_CHECK_NOT_IMPLEMENTED(
      (BitOf(dtype) & traits_.lacked_by_gpu) == 0 || std::ranges::any_of(pairs_, is_empty),
      op_.schema().name(), " is not implemented for ", dtype,
      " on a GPU. Convert its operands to float.");
  if (traits_.kind != OpKind::kLayerNorm) return;
  // LayerNormKernelImplInternal() in layer_norm_kernel.cu.
  for (const Pair& pair : pairs_) {
    TORCH_CHECK(pair.gpu.scalar_type() == dtype, "expected scalar type ", dtype, " but found ",
                pair.gpu.scalar_type(),
                ". On a GPU, the weights of layer_norm must have the dtype of its input.");
  }
}

void HostOp::CarryBack(std::span<c10::IValue> results, int site) {
  site_ = site;
  for (const auto& [tensor, pages] : freed_) {
    if (gpu::AreTouched(pages.get(), NeededBytes(tensor))) RequireBytes(tensor);
  }
  for (const StoragePair& pair : storages_) {
    if (pair.host.data() != pair.data || pair.host.nbytes() != pair.gpu.nbytes())
      FollowResize(pair);
  }
  // What resize_, set_ and out= have done to the views.
  for (const Pair& pair : pairs_) {
    if (!pair.write) continue;
    c10::TensorImpl& impl = *pair.gpu.unsafeGetTensorImpl();
    if (c10::Storage storage = ToGpu(pair.host.storage()); !storage.is_alias_of(impl.storage()))
      impl.set_storage_keep_dtype(std::move(storage));
    if (pair.gpu.sizes() != pair.host.sizes() || pair.gpu.strides() != pair.host.strides() ||
        pair.gpu.storage_offset() != pair.host.storage_offset())
      impl.set_sizes_and_strides(pair.host.sizes(), pair.host.strides(),
                                 pair.host.storage_offset());
  }
  for (c10::IValue& result : results) ToGpu(result);
}

// Where the kernel has not seen the old bytes, they follow in stream order.
void HostOp::FollowResize(const StoragePair& pair) const {
  const auto kept = static_cast<std::int64_t>(std::min(pair.gpu.nbytes(), pair.host.nbytes()));
  c10::DataPtr moved = MoveToGpu(pair.host, device_, site_, bytes_ == Bytes::kOfGpu);
  if (bytes_ != Bytes::kOfGpu && kept > 0) {
    const auto first_bytes = [&](const void* data, bool write) {
      return gpu::Operand{
          TheGpus().memory().Find(data), {{gpu::AddressOf(data), kept, {}, {}}, write}, {}, {kept}};
    };
    gpu::Operand from = first_bytes(pair.gpu.data(), false);
    gpu::Operand to = first_bytes(moved.get(), true);
    TheGpus().Enqueue(CurrentStream(device_), {gpu::Command::Kind::kWork,
                                               op_.schema().name(),
                                               site_,
                                               {from, to},
                                               [=](const gpu::Event& /*own*/) {
                                                 std::memcpy(Reach(to), Reach(from),
                                                             static_cast<std::size_t>(kept));
                                               }});
  }
  pair.gpu.set_data_ptr_noswap(std::move(moved));
  pair.gpu.set_nbytes(pair.host.nbytes());
}

void HostOp::ToGpu(c10::IValue& value) {
  if (value.isTensor()) {
    value = ToGpu(value.toTensor());
  } else if (value.isTensorList()) {
    std::vector<at::Tensor> list = value.toTensorVector();
    for (at::Tensor& tensor : list) tensor = ToGpu(tensor);
    value = std::move(list);
  }
}

at::Tensor HostOp::ToGpu(const at::Tensor& given) {
  if (!given.defined()) return given;
  // Such a one has no memory.
  const at::Tensor tensor = given._is_zerotensor() ? given.new_zeros(given.sizes()) : given;
  for (const Pair& known : pairs_) {
    if (known.host.is_same(tensor)) return known.gpu;
  }
  TORCH_CHECK_NOT_IMPLEMENTED(
      tensor.layout() == at::kStrided && !tensor.is_quantized() && !tensor.is_nested(),
      op_.schema().name(), ": the emulated GPU has only dense tensors.");
  const bool is_new = std::ranges::none_of(
      storages_, [&](const auto& known) { return known.host.is_alias_of(tensor.storage()); });
  return pairs_.emplace_back(Pair{Reseat(tensor, ToGpu(tensor.storage())), tensor, is_new, false})
      .gpu;
}

c10::Storage HostOp::ToGpu(const c10::Storage& storage) {
  for (const StoragePair& known : storages_) {
    if (known.host.is_alias_of(storage)) return known.gpu;
  }
  const c10::Storage moved({}, storage.nbytes(),
                           MoveToGpu(storage, device_, site_, bytes_ == Bytes::kOfGpu),
                           GpuAllocator(), true);
  return storages_.emplace_back(StoragePair{moved, storage, storage.data()}).gpu;
}

}  // namespace ranktest::internal
