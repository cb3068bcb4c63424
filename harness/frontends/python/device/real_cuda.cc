// A kernel can only be taken out through its handle, which libtorch_cuda keeps to itself. So this
// file is compiled with -fno-access-control, for the dispatcher's own lists.

#include "harness/frontends/python/device/real_cuda.h"

#include <cstdlib>
#include <list>

#include <ATen/core/dispatch/Dispatcher.h>

namespace ranktest::internal::python {

namespace {

struct TakenKernels {
  c10::impl::OperatorEntry* entry;
  c10::DispatchKey key;
  std::list<c10::impl::AnnotatedKernel> kernels;
};

std::list<TakenKernels>& AllTaken() {
  static auto* const taken = new std::list<TakenKernels>;
  return *taken;
}

// The library's destructors, which run after this, unregister them by their places in the lists.
void PutBack() {
  for (TakenKernels& taken : AllTaken()) {
    auto& kernels = taken.entry->kernels_[taken.key];
    kernels.splice(kernels.end(), taken.kernels);
  }
}

}  // namespace

void UnregisterRealCuda() {
  std::atexit(PutBack);
  using enum c10::DispatchKey;
  c10::Dispatcher& dispatcher = c10::Dispatcher::singleton();
  for (const c10::OperatorName& name : dispatcher.getAllOpNames()) {
    // Those of c10d's ops are libtorch_cpu's.
    const auto op = name.name.starts_with("aten::") ? dispatcher.findOp(name) : std::nullopt;
    if (!op) continue;
    c10::impl::OperatorEntry& entry = op->operatorDef_->op;
    for (const c10::DispatchKey key :
         {CUDA, SparseCUDA, SparseCsrCUDA, QuantizedCUDA, NestedTensorCUDA}) {
      if (!entry.hasKernelForDispatchKey(key)) continue;
      auto& taken = AllTaken().emplace_back(TakenKernels{&entry, key, {}}).kernels;
      taken.splice(taken.end(), entry.kernels_.at(key));
      entry.kernels_.erase(key);
      entry.updateDispatchTable_(dispatcher, key);
    }
  }
}

}  // namespace ranktest::internal::python
