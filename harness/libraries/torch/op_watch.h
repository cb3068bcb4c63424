// Tells which tensors each op of the program writes and reads, as libtorch dispatches it. It looks
// at no data, so timing does not matter. A tensor's version counter would not do: all views of a
// buffer share one.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include <ATen/core/Tensor.h>
#include <ATen/core/function_schema.h>

namespace ranktest::internal {

// While one exists, the thread's ops are the backend's own work, and no concern of the watch.
class BackendAtWork {
 public:
  BackendAtWork();
  BackendAtWork(const BackendAtWork&) = delete;
  BackendAtWork& operator=(const BackendAtWork&) = delete;
  ~BackendAtWork();
};

// True on Gloo's workers, and within a BackendAtWork.
bool IsBackendThread();

struct WatchedOp {
  struct Use {
    const at::Tensor* tensor;
    bool write;
    bool is_picked;  // Which elements depends on an index or a mask.
  };

  std::string_view name;  // It lasts for good.
  // Otherwise it only calls other ops, and its reads are seen in those.
  bool touches_data;
  bool involves_gpu;
  c10::SmallVector<Use, 4> uses;  // The writes come first.
  const c10::FunctionSchema* schema;
  std::span<const c10::IValue> arguments;
};

enum class OpWatcher : std::uint8_t { kOfCalls, kOfPinnedMemory, kCount };

// From now on `see` gets each op before it runs. Null ends that. Ops run at full speed while nobody
// watches.
void WatchOps(OpWatcher who, void (*see)(const WatchedOp&));

}  // namespace ranktest::internal
