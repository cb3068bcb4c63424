#include "harness/libraries/torch/device/cpu_call.h"

#include <cstring>
#include <span>

#include "harness/libraries/torch/device/hooks.h"
#include "harness/libraries/torch/device/memory.h"
#include "harness/libraries/torch/device/streams.h"
#include "harness/libraries/torch/tensor_watch.h"

namespace ranktest::internal {
namespace {

using OpKind = OpTraits::Kind;

class CpuCall {
 public:
  CpuCall(const c10::OperatorHandle& op, const OpTraits& traits) : op_(op), traits_(traits) {}

  void Run(torch::jit::Stack& stack) {
    ToHost(std::span(stack).last(traits_.arguments.size()));
    if (traits_.kind == OpKind::kProduct) RefuseWholeNumbers();
    const StreamId stream = CurrentStream(device_);
    if (!TheGpus().pending().empty()) UsedTensors().AwaitPending(stream);
    const std::int64_t begin_us = TheGpus().Now();
    CallKernel(stack);
    WriteBack();
    for (c10::IValue& result : std::span(stack).last(op_.schema().returns().size())) ToGpu(result);
    if (traits_.kind == OpKind::kMetadata) return;
    UsedTensors().Run(stream, op_.schema().name(), site_, begin_us);
    if (waits_) TheGpus().Synchronize(stream);
  }

 private:
  struct Pair {
    at::Tensor gpu;
    at::Tensor host;
    bool write;
    bool partial;
  };

  void ToHost(std::span<c10::IValue> values) {
    // native_batch_norm(input, weight, bias, running_mean, running_var, training, ...)
    const bool trains = traits_.kind == OpKind::kBatchNorm && values[5].toBool();
    for (std::size_t i = 0; i < values.size(); ++i) {
      const bool write =
          traits_.arguments[i] == OpTraits::Argument::kWritten || (trains && (i == 3 || i == 4));
      ToHost(values[i], write, i == 0 && traits_.picks_elements);
    }
    TORCH_CHECK(device_.is_cuda(), "Expected a 'cpu' device type for generator but found 'cuda'");
    for (std::size_t i = 0; i < values.size(); ++i) {
      if (traits_.arguments[i] == OpTraits::Argument::kGenerator)
        values[i] = HostGenerator(values[i].toOptional<at::Generator>(), device_);
    }
  }

  void ToHost(c10::IValue& value, bool write, bool partial) {
    if (value.isTensor()) {
      value = ToHost(value.toTensor(), write, partial);
    } else if (value.isTensorList() || value.isOptionalTensorList()) {
      // The caller shares the list.
      auto list = value.toList().copy();
      for (std::size_t i = 0; i < list.size(); ++i) {
        // NOLINTNEXTLINE(performance-unnecessary-copy-initialization): set() replaces it.
        const c10::IValue item = list.get(i);
        if (!item.isTensor() || !item.toTensor().defined()) continue;
        const at::Tensor& tensor = item.toTensor();
        const bool is_index = traits_.kind == OpKind::kIndexing;
        if (is_index && tensor.is_cpu()) continue;
        waits_ = waits_ || (is_index && tensor.element_size() == 1);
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

  at::Tensor ToHost(const at::Tensor& tensor, bool write, bool partial) {
    if (!tensor.defined() || (tensor.is_cpu() && tensor.dim() == 0 && !write)) return tensor;
    Expect(tensor.device());
    if (!tensor.is_cuda()) return tensor;
    for (Pair& known : pairs_) {
      if (!known.gpu.is_same(tensor)) continue;
      known.write = known.write || write;
      return known.host;
    }
    return pairs_
        .emplace_back(Pair{tensor, Reseat(tensor, ToHost(tensor.storage())), write, partial})
        .host;
  }

  c10::Storage ToHost(const c10::Storage& storage) {
    for (const auto& [gpu, host] : storages_) {
      if (gpu.is_alias_of(storage)) return host;
    }
    return storages_.emplace_back(storage, HostStorage(storage)).second;
  }

  void Expect(c10::Device device) {
    if (device_.is_meta()) device_ = device;
    TORCH_CHECK(device_ == device,
                "Expected all tensors to be on the same device, but found at least two devices, ",
                device_, " and ", device, "! (in ", op_.schema().name(), ")");
  }

  void RefuseWholeNumbers() const {
    // An empty product never reaches cuBLAS.
    const auto is_empty = [](const Pair& pair) { return !pair.write && pair.gpu.numel() == 0; };
    if (std::ranges::any_of(pairs_, is_empty)) return;
    for (const Pair& pair : pairs_) {
      TORCH_CHECK_NOT_IMPLEMENTED(
          !c10::isIntegralType(pair.gpu.scalar_type(), /*includeBool=*/true), op_.schema().name(),
          " is not implemented for ", pair.gpu.scalar_type(),
          " on a GPU. Convert its operands to a floating-point type.");
    }
  }

  Operands UsedTensors() const {
    Operands operands;
    for (const Pair& pair : pairs_) operands.Add(pair.gpu, pair.write, pair.partial);
    return operands;
  }

  void CallKernel(torch::jit::Stack& stack) const {
    const BackendAtWork unwatched;
    const std::span values = std::span(stack).last(traits_.arguments.size());
    // _softmax(self, dim, half_to_float), _softmax_backward_data(grad, output, dim, input_dtype)
    if (traits_.kind == OpKind::kSoftmax && values[2].toBool()) {
      values[0] = values[0].toTensor().to(at::kFloat);
      values[2] = false;
    }
    const bool narrows =
        traits_.kind == OpKind::kSoftmaxBackward && values[3].toScalarType() == at::kHalf;
    if (narrows) values[3] = values[0].toTensor().scalar_type();
    op_.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), &stack);
    if (narrows) stack.back() = stack.back().toTensor().to(at::kHalf);
  }

  // What resize_, set_ and out= have done to the views.
  void WriteBack() {
    for (auto& [gpu, host] : storages_) {
      if (!HasMoved(gpu, host)) continue;
      Poison(host, gpu.nbytes());
      gpu.set_data_ptr_noswap(MoveToGpu(host, device_, site_));
      gpu.set_nbytes(host.nbytes());
    }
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
  }

  void Poison(const c10::Storage& host, std::size_t from) const {
    if (traits_.kind == OpKind::kMetadata && from < host.nbytes())
      std::memset(static_cast<char*>(host.mutable_data()) + from, kPoison, host.nbytes() - from);
  }

  void ToGpu(c10::IValue& value) {
    if (value.isTensor()) {
      value = ToGpu(value.toTensor());
    } else if (value.isTensorList()) {
      std::vector<at::Tensor> list = value.toTensorVector();
      for (at::Tensor& tensor : list) tensor = ToGpu(tensor);
      value = std::move(list);
    }
  }

  at::Tensor ToGpu(const at::Tensor& given) {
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
        storages_, [&](const auto& known) { return known.second.is_alias_of(tensor.storage()); });
    return pairs_.emplace_back(Pair{Reseat(tensor, ToGpu(tensor.storage())), tensor, is_new, false})
        .gpu;
  }

  c10::Storage ToGpu(const c10::Storage& storage) {
    for (const auto& [gpu, host] : storages_) {
      if (host.is_alias_of(storage)) return gpu;
    }
    storages_.emplace_back(GpuStorage(storage, device_, site_), storage);
    Poison(storage, 0);
    return storages_.back().first;
  }

  const c10::OperatorHandle& op_;
  const OpTraits& traits_;
  int site_ = CallerSite();
  c10::Device device_{c10::kMeta};  // Until an argument has one.
  bool waits_ = traits_.kind == OpKind::kWaitsForStream;
  c10::SmallVector<Pair, 6> pairs_;
  c10::SmallVector<std::pair<c10::Storage, c10::Storage>, 6> storages_;  // On the GPU and the host.
};

}  // namespace

void CallOnCpu(const c10::OperatorHandle& op, const OpTraits& traits, torch::jit::Stack& stack) {
  CpuCall(op, traits).Run(stack);
}

}  // namespace ranktest::internal
