#include "harness/libraries/torch/device/kernels.h"

#include <set>

#include "harness/libraries/torch/device/copies.h"
#include "harness/libraries/torch/device/cpu_call.h"
#include "harness/libraries/torch/device/memory.h"
#include "harness/libraries/torch/device/streams.h"
#include "harness/support/base/text.h"

namespace ranktest::internal {
namespace {

using c10::DispatchKey;
using c10::KernelFunction;

class CpuKernel final : public c10::OperatorKernel {
 public:
  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet /*keys*/,
                  torch::jit::Stack* stack) {
    std::call_once(once_, [&] { traits_ = TraitsOf(op); });
    CallOnCpu(op, traits_, *stack);
  }

 private:
  std::once_flag once_;
  OpTraits traits_;
};

// For the user's own ops.
void FallBack(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  TORCH_CHECK_NOT_IMPLEMENTED(op.hasKernelForDispatchKey(DispatchKey::CPU), op.schema().name(),
                              " has no kernel for the CPU, so the emulated GPU cannot run it.");
  CallOnCpu(op, TraitsOf(op), *stack);
}

// For a kernel of the CPU's that only makes a view, or only calls other ops.
void RunAsItIs(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  op.redispatchBoxed(c10::DispatchKeySet(DispatchKey::CPU), stack);
}

void RefuseOp(const c10::OperatorHandle& op, torch::jit::Stack* /*stack*/) {
  TORCH_CHECK_NOT_IMPLEMENTED(false, c10::toString(op.operator_name()),
                              " works only on the CPU's tensors.");
}

// Ops with no kernel for CUDA, and composites that follow their tensors' pointers on the host.
bool IsForCpuAlone(const c10::OperatorName& name) {
  constexpr auto kOps = std::to_array<std::string_view>(
      {"aten::choose_qparams_optimized", "aten::_saturate_weight_to_fp16", "aten::fbgemm_",
       "aten::_grid_sampler_2d_cpu_fallback", "aten::histogram", "aten::_histogramdd",
       "aten::_add_relu", "aten::_upsample_inter_area", "aten::_upsample_lanczos"});
  return StartsWithAny(name.name, kOps) || name == c10::OperatorName("aten::range", "out_");
}

void RecordStreamOfTensor(at::Tensor& tensor, c10::Stream stream) {
  RecordStream(tensor.storage().data_ptr(), stream);
}

}  // namespace

void RegisterKernels() {
  c10::Dispatcher& dispatcher = c10::Dispatcher::singleton();
  static auto& handles = *new std::vector<c10::RegistrationHandleRAII>;
  const auto add = [&](const c10::OperatorName& name, KernelFunction kernel) {
    handles.push_back(dispatcher.registerImpl(name, DispatchKey::CUDA, std::move(kernel),
                                              std::nullopt, nullptr, "ranktest"));
  };
  RegisterCudaOnlyOps();
  RegisterAttention();
  add({"aten::copy_", ""}, KernelFunction::makeFromUnboxedFunction(TORCH_FN(CopyWithGpu)));
  add({"aten::record_stream", ""},
      KernelFunction::makeFromUnboxedFunction(TORCH_FN(RecordStreamOfTensor)));
  // It takes no generator, so on the CPU's views it would draw from the CPU's.
  add({"aten::native_dropout", ""}, KernelFunction::makeFromBoxedFunction<&RunAsItIs>());

  // These composites choose another algorithm for CUDA.
  const std::set<std::string_view> whole{"aten::convolution", "aten::convolution_backward",
                                         "aten::mode", "aten::_chunk_cat"};
  // One by one, since a composite kernel beats a fallback even where the CPU has its own.
  for (const c10::OperatorName& name : dispatcher.getAllOpNames()) {
    const auto op = name.name.starts_with("aten::") ? dispatcher.findSchema(name) : std::nullopt;
    if (op && IsForCpuAlone(name)) add(name, KernelFunction::makeFromBoxedFunction<&RefuseOp>());
    if (!op || op->hasKernelForDispatchKey(DispatchKey::CUDA) ||
        !(op->hasKernelForDispatchKey(DispatchKey::CPU) || whole.contains(name.name)))
      continue;
    add(name, TraitsOf(*op).kind == OpTraits::Kind::kView
                  ? KernelFunction::makeFromBoxedFunction<&RunAsItIs>()
                  : KernelFunction::makeFromBoxedKernel(
                        c10::BoxedKernel::makeFromFunctor(std::make_unique<CpuKernel>())));
  }
  handles.push_back(dispatcher.registerFallback(
      DispatchKey::CUDA, KernelFunction::makeFromBoxedFunction<&FallBack>(), "ranktest"));
}

}  // namespace ranktest::internal
