#include "harness/libraries/torch/device/cpu_call.h"

#include <ATen/ThreadLocalState.h>

#include "harness/libraries/torch/device/hooks.h"
#include "harness/libraries/torch/device/host_op.h"
#include "harness/libraries/torch/device/kernel_rules.h"
#include "harness/libraries/torch/device/memory.h"
#include "harness/libraries/torch/device/streams.h"
#include "harness/libraries/torch/device/wide_call.h"
#include "harness/libraries/torch/op_watch.h"
#include "harness/libraries/torch/picks.h"
#include "harness/libraries/torch/request.h"
#include "harness/support/base/text.h"

namespace ranktest::internal {
namespace {

using torch::jit::Stack;

// Leaves the results on the stack.
void CallKernel(const c10::OperatorHandle& op, OpTraits::Kind kind, Dtypes lacked, Stack& values) {
  if (CallWidened(op, lacked, values)) return;
  using OpKind = OpTraits::Kind;
  if (kind == OpKind::kFusedAdam) return CallWithWideStates(op, values);
  // _softmax(self, dim, half_to_float), _softmax_backward_data(grad, output, dim, input_dtype)
  if (kind == OpKind::kSoftmax && values[2].toBool()) {
    values[0] = values[0].toTensor().to(at::kFloat);
    values[2] = false;
  }
  const bool narrows = kind == OpKind::kSoftmaxBackward && values[3].toScalarType() == at::kHalf;
  if (narrows) {
    values[3] = values[0].toTensor().scalar_type();
    values[1] = values[1].toTensor().to(values[3].toScalarType());
  }
  const bool counts_whole_numbers = kind == OpKind::kHistogram &&
                                    op.schema().overload_name().empty() &&
                                    !values[0].toTensor().is_floating_point();
  const at::ScalarType counted =
      counts_whole_numbers ? values[0].toTensor().scalar_type() : at::kDouble;
  if (counts_whole_numbers) values[0] = values[0].toTensor().to(at::kDouble);
  op.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), &values);
  if (counts_whole_numbers) values.back() = values.back().toTensor().to(counted);
  if (narrows) values.back() = values.back().toTensor().to(at::kHalf);
}

// It may outlive the op's traits.
struct KernelOfCpu {
  c10::OperatorHandle op;
  OpTraits::Kind kind;
  Dtypes lacked;
  StandIn stand_in;

  void operator()(Stack& values) const try {
    if (!stand_in) return CallKernel(op, kind, lacked, values);
    const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
    stand_in(values);
  } catch (const c10::Error& error) {
    const std::string_view what = error.what_without_backtrace();
    const std::size_t start = what.find("you tried to allocate");
    if (!Contains(what, "DefaultCPUAllocator") || start == std::string_view::npos) throw;
    C10_THROW_ERROR(
        OutOfMemoryError,
        c10::str("CUDA out of memory. The emulated GPU has no more than this machine gives, and ",
                 what.substr(start)));
  }
};

Tensors TensorsIn(const Stack& values) {
  Tensors tensors;
  for (const c10::IValue& value : values) {
    for (const c10::IValue& item :
         value.isList() ? value.toListRef() : c10::ArrayRef<c10::IValue>(value)) {
      if (item.isTensor()) tensors.push_back(item.toTensor());
    }
  }
  return tensors;
}

// The program may change a tensor of the CPU's, such as an index, as soon as the op returns.
void CopyTensorsOfCpu(c10::IValue& value) {
  if (value.isTensor()) {
    const at::Tensor& tensor = value.toTensor();
    if (tensor.defined() && tensor.is_cpu() && !tensor.unsafeGetTensorImpl()->is_wrapped_number())
      value = tensor.clone();
  } else if (value.isList()) {
    auto list = value.toList().copy();
    for (std::size_t i = 0; i < list.size(); ++i) {
      c10::IValue item = list.get(i);
      CopyTensorsOfCpu(item);
      list.set(i, std::move(item));
    }
    value = list;
  }
}

class CpuCall {
 public:
  CpuCall(const c10::OperatorHandle& op, const OpTraits& traits, Stack arguments, StandIn stand_in)
      : op_(op),
        traits_(traits),
        arguments_(std::move(arguments)),
        kernel_{op, traits.kind, traits.lacked_by_cpu, std::move(stand_in)} {}

  // Returns the results.
  Stack Run() {
    Stack values = arguments_;
    const bool uses_bytes = traits_.kind != OpTraits::Kind::kMetadata;
    HostOp host(op_, traits_, values, uses_bytes ? HostOp::Bytes::kOfGpu : HostOp::Bytes::kUnused);
    if (!uses_bytes) {
      RunNow(host, values);
      return values;
    }
    ApplyKernelRules(op_, arguments_);
    if (host.waits()) NoteSynchronizing();
    for (std::size_t i = 0; i < values.size(); ++i) {
      if (traits_.arguments[i] == OpTraits::Argument::kGenerator)
        values[i] = arguments_[i] =
            GeneratorForOp(values[i].toOptional<at::Generator>(), host.device());
    }
    const gpu::Stream stream = CurrentStream(host.device());
    const auto run = [&](const gpu::Event& own) {
      const gpu::Operands given = host.operands();
      ReachAll(given);
      const gpu::Loans loans = gpu::Borrow(given);
      const auto find_picked =
          traits_.picks_elements ? FinderOfPicks(op_.schema(), arguments_[0], values) : nullptr;
      RunNow(host, values);
      gpu::Operands operands = host.operands();
      for (gpu::Operand& operand : operands) {
        if (operand.use.extent == gpu::Extent::kPicked) operand.use.find_picked = find_picked;
      }
      TheGpus().Touch(own, operands);
    };
    while (!TheGpus().RunIfReady(stream,
                                 {gpu::Command::Kind::kKernel, name(), site_, {}, std::ref(run)})) {
      const bool gpu_would_wait = host.waits() || (traits_.is_of_aten && !traits_.gives_tensors);
      if (traits_.is_of_aten && !gpu_would_wait) {
        if (std::optional<Stack> results = Queue(stream)) return *std::move(results);
      }
      if (!TheGpus().AwaitEnd(TheGpus().Record(stream), name(), {.may_give_way = !gpu_would_wait}))
        return QueueAfterAll(stream);
    }
    if (host.waits()) TheGpus().Synchronize(stream, name());
    return values;
  }

 private:
  std::string_view name() const { return name_; }
  std::string_view NameAsCalled() const {
    const bool is_in_place = !traits_.in_place_name.empty() && arguments_.back().isTensor() &&
                             std::ranges::count_if(arguments_, [&](const c10::IValue& one) {
                               return one.is(arguments_.back());
                             }) > 1;
    return is_in_place ? traits_.in_place_name : op_.schema().name();
  }

  // An op of the program's own may go beyond its tensors.
  void ReachAll(const gpu::Operands& operands) const {
    for (const gpu::Operand& operand : operands) {
      gpu::Allocation& allocation = *operand.allocation;
      traits_.is_of_aten ? Reach(operand) : allocation.Reach(allocation.begin, allocation.bytes);
    }
  }

  void RunNow(HostOp& host, Stack& values) const {
    kernel_(values);
    host.CarryBack(values, site_);
  }

  // Nothing if the kernel refuses the stand-ins. That may be for their values or for good.
  std::optional<Stack> Queue(const gpu::Stream& stream) {
    for (const HostOp::Bytes bytes : {HostOp::Bytes::kZeros, HostOp::Bytes::kOnes}) {
      Stack results = arguments_;
      for (c10::IValue& value : results) {
        if (value.isGenerator()) value = value.toGenerator().clone();
      }
      std::optional<HostOp> trial;
      try {
        trial.emplace(op_, traits_, results, bytes);
        kernel_(results);
      } catch (const std::exception& error) {
        const auto* const of_torch = dynamic_cast<const c10::Error*>(&error);
        refusal_ = of_torch != nullptr ? of_torch->what_without_backtrace() : error.what();
        continue;
      }
      trial->CarryBack(results, site_);
      Enqueue(stream, trial->operands(), TensorsIn(results));
      return results;
    }
    return std::nullopt;
  }

  // No rank can go on until this host does. Only then is a kernel of the program's own run one more
  // time, for the trial.
  Stack QueueAfterAll(const gpu::Stream& stream) {
    std::optional<Stack> results = traits_.gives_tensors ? Queue(stream) : std::nullopt;
    TORCH_CHECK_NOT_IMPLEMENTED(
        results, "The emulated GPU cannot queue ", name(),
        ", and the work before it on its stream cannot end while the host waits. ",
        traits_.gives_tensors
            ? "It needs the shapes of the results, and on zeros and on ones the op throws: " +
                  refusal_
            : "The op returns more than tensors.");
    return *std::move(results);
  }

  // The command holds only views, so the program's tensors are freed when the program lets go.
  void Enqueue(const gpu::Stream& stream, gpu::Operands operands, Tensors results) {
    ReachAll(operands);
    std::ranges::for_each(arguments_, CopyTensorsOfCpu);
    const HostOp views(op_, traits_, arguments_, HostOp::Bytes::kOfGpu);
    for (at::Tensor& result : results) result = result.defined() ? HostView(result) : result;
    const auto work = [kernel = kernel_, values = std::move(arguments_), results]() mutable {
      // libtorch 2.10 drops the arguments before it has copied several results that refer to them.
      const Tensors held = TensorsIn(values);
      kernel(values);
      for (std::size_t i = 0; const at::Tensor& computed : TensorsIn(values)) {
        const at::Tensor& result = results.at(i++);
        if (!result.defined() ||
            (computed.has_storage() && computed.storage().data() == result.storage().data()))
          continue;
        TORCH_CHECK(computed.sizes() == result.sizes(),
                    "ranktest did not know that the size of a result of ",
                    kernel.op.schema().name(),
                    " depends on its data. Synchronize the stream before it.");
        result.copy_(computed);
      }
    };
    TheGpus().Enqueue(
        stream, {gpu::Command::Kind::kWork, name(), site_, std::move(operands), AsLaunched(work)});
  }

  const c10::OperatorHandle& op_;
  const OpTraits& traits_;
  Stack arguments_;
  KernelOfCpu kernel_;
  std::string refusal_;  // Of the last trial.
  const std::string_view name_ = NameAsCalled();
  const int site_ = CallerSite();
};

}  // namespace

void CallOnCpu(const c10::OperatorHandle& op, const OpTraits& traits, Stack& stack,
               const StandIn& stand_in) {
  const BackendAtWork unwatched;
  for (c10::IValue& result :
       CpuCall(op, traits, torch::jit::pop(stack, traits.arguments.size()), stand_in).Run())
    stack.push_back(std::move(result));
}

void CallStandIn(const c10::OperatorHandle& op, Stack& stack, const StandIn& kernel) {
  OpTraits traits = TraitsOf(op);
  traits.gives_tensors = true;
  CallOnCpu(op, traits, stack, kernel);
}

std::function<void(const gpu::Event&)> AsLaunched(std::function<void()> work) {
  return [state = at::ThreadLocalState(), work = std::move(work)](const gpu::Event& /*own*/) {
    const at::ThreadLocalStateGuard modes(state);
    const BackendAtWork unwatched;
    work();
  };
}

}  // namespace ranktest::internal
