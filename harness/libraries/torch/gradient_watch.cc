#include "harness/libraries/torch/gradient_watch.h"

#include <map>
#include <mutex>

#include <ATen/record_function.h>

#include "harness/libraries/torch/op_watch.h"
#include "harness/runner/rank/context.h"

namespace ranktest::internal {
namespace {

using WeakTensor = c10::weak_intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>;
using Origin = std::shared_ptr<const Call>;

void ObserveResults(bool observe);

// The tensors that were computed from the outputs of such calls, outside the graph.
class CutTensors {
 public:
  static CutTensors& Get() {
    static auto* const tensors = new CutTensors;
    return *tensors;
  }

  void Add(const at::Tensor& tensor, const Origin& origin) {
    const std::scoped_lock lock(mutex_);
    if (tensors_.empty()) ObserveResults(true);
    tensors_.insert_or_assign(tensor.unsafeGetTensorImpl(), Cut{tensor.getIntrusivePtr(), origin});
  }

  Origin Find(const at::Tensor& tensor) {
    const std::scoped_lock lock(mutex_);
    if (++looks_ > 64 + tensors_.size()) DropExpired();
    const auto found = tensors_.find(tensor.unsafeGetTensorImpl());
    return found == tensors_.end() ? nullptr : found->second.origin;
  }

  void Clear() {
    const std::scoped_lock lock(mutex_);
    if (!tensors_.empty()) ObserveResults(false);
    tensors_.clear();
  }

 private:
  struct Cut {
    Cut(const c10::intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>& impl, Origin call)
        : tensor(impl), origin(std::move(call)) {}
    WeakTensor tensor;  // It keeps the address from being used again.
    Origin origin;
  };

  void DropExpired() {
    looks_ = 0;
    std::erase_if(tensors_, [](const auto& entry) { return entry.second.tensor.expired(); });
    if (tensors_.empty()) ObserveResults(false);
  }

  std::mutex mutex_;
  std::map<const c10::TensorImpl*, Cut> tensors_;
  std::size_t looks_ = 0;
};

void ForEachTensor(const auto& values, const auto& visit) {
  for (const c10::IValue& value : values) {
    for (const c10::IValue& item :
         value.isList() ? value.toListRef() : c10::ArrayRef<c10::IValue>(value)) {
      if (item.isTensor() && item.toTensor().defined()) visit(item.toTensor());
    }
  }
}

struct UseOfCutTensor : at::ObserverContext {
  explicit UseOfCutTensor(Origin call) : origin(std::move(call)) {}
  Origin origin;
};

std::unique_ptr<at::ObserverContext> BeforeOp(const at::RecordFunction& op) {
  const std::string_view name = op.name();
  if (!c10::GradMode::is_enabled() || IsBackendThread() || !name.starts_with("aten::") ||
      name.starts_with("aten::detach"))
    return nullptr;
  Origin origin;
  ForEachTensor(op.inputs(), [&](const at::Tensor& tensor) {
    // Who has made it a leaf sees to its gradient.
    if (!origin && !(tensor.requires_grad() && tensor.is_leaf()))
      origin = CutTensors::Get().Find(tensor);
  });
  return origin ? std::make_unique<UseOfCutTensor>(origin) : nullptr;
}

void AfterOp(const at::RecordFunction& op, at::ObserverContext* context) {
  if (context == nullptr) return;
  const Origin& origin = static_cast<UseOfCutTensor*>(context)->origin;
  ForEachTensor(op.outputs(), [&](const at::Tensor& result) {
    if (result.requires_grad()) {
      result.register_hook([call = std::weak_ptr(origin)](const at::Tensor& /*gradient*/) {
        if (const Origin cut = call.lock()) ThisRank().calls().Report({Misuse::kCutsGraph, *cut});
      });
    } else if (result.is_floating_point() || result.is_complex()) {
      CutTensors::Get().Add(result, origin);
    }
  });
}

void ObserveResults(bool observe) {
  static const at::CallbackHandle callback =
      at::addGlobalCallback(at::RecordFunctionCallback(BeforeOp, AfterOp)
                                .needsInputs(true)
                                .needsOutputs(true)
                                .scopes({at::RecordScope::FUNCTION}));
  observe ? at::reenableCallback(callback) : at::disableCallback(callback);
}

// By site. They last as long as the case, and a graph that outlives it finds them gone.
struct Origins {
  std::mutex mutex;
  std::map<int, Origin> calls;
};
Origins& TheOrigins() {
  static auto* const origins = new Origins;
  return *origins;
}

}  // namespace

void WatchGradients(const Request& request, const Call& call) {
  const CaseSpec& spec = ThisRank().spec();
  if (request.outputs.empty() || !spec.check || spec.warnings == WarningsMode::kOff ||
      !c10::GradMode::is_enabled() || std::ranges::none_of(request.inputs, [](const auto& t) {
        return t.defined() && t.requires_grad();
      }))
    return;
  const std::scoped_lock lock(TheOrigins().mutex);
  Origin& origin = TheOrigins().calls[call.site];
  if (!origin) origin = std::make_shared<const Call>(call);
  for (const at::Tensor& output : request.outputs) {
    if (!output.defined()) continue;
    CutTensors::Get().Add(output, origin);
    if (output.is_view()) CutTensors::Get().Add(at::Tensor(output._base()), origin);
  }
}

void StopWatchingGradients() {
  CutTensors::Get().Clear();
  const std::scoped_lock lock(TheOrigins().mutex);
  TheOrigins().calls.clear();
}

}  // namespace ranktest::internal
