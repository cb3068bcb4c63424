// The module _ranktest_torch, which is compiled for the user's torch: the emulated kCUDA, and the
// backends that are checked.

#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <pybind11/chrono.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <ranktest/detail/groups.h>
#include <torch/csrc/Event.h>
#include <torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp>
#include <torch/csrc/utils/device_lazy_init.h>

#include "harness/frontends/python/device/real_cuda.h"
#include "harness/libraries/torch/c10d/torch_runtime.h"
#include "harness/libraries/torch/device/attention_choice.h"
#include "harness/libraries/torch/device/memory.h"
#include "harness/libraries/torch/device/streams.h"
#include "harness/libraries/torch/emulated_device.h"
#include "harness/runner/rank/context.h"

// NOLINTNEXTLINE: the macro is pybind11's, and this is as libtorch_python says it.
PYBIND11_DECLARE_HOLDER_TYPE(T, c10::intrusive_ptr<T>, true)

namespace ranktest::internal::python {
namespace {

namespace py = pybind11;
using NoGil = py::call_guard<py::gil_scoped_release>;
using Nccl = c10d::ProcessGroupNCCL;

void TakeOverCuda() {
  if (dlopen("libtorch_cuda.so", RTLD_LAZY | RTLD_NOLOAD) != nullptr) UnregisterRealCuda();
  RegisterAsCuda();
}

c10::Device Gpu(int index) { return {c10::kCUDA, static_cast<c10::DeviceIndex>(index)}; }

const c10::Event& EventOf(py::handle event) {
  return reinterpret_cast<THPEvent*>(event.ptr())->event;
}

// Under the names of torch.cuda.get_device_properties().
py::dict PropertiesOf(int gpu) {
  cudaDeviceProp own{};
  TORCH_CHECK(cudaGetDeviceProperties(&own, gpu) == cudaSuccess, "Invalid device id");
  py::dict all;
  all["name"] = static_cast<const char*>(own.name);
  for (const auto& [name, value] : std::map<std::string, std::size_t>{
           {"major", own.major},
           {"minor", own.minor},
           {"total_memory", own.totalGlobalMem},
           {"multi_processor_count", own.multiProcessorCount},
           {"max_threads_per_multi_processor", own.maxThreadsPerMultiProcessor},
           {"max_threads_per_block", own.maxThreadsPerBlock},
           {"regs_per_multiprocessor", own.regsPerMultiprocessor},
           {"shared_memory_per_block", own.sharedMemPerBlock},
           {"shared_memory_per_multiprocessor", own.sharedMemPerMultiprocessor},
           {"L2_cache_size", own.l2CacheSize},
           {"warp_size", own.warpSize}})
    all[name.c_str()] = value;
  return all;
}

// torch.cuda.FloatTensor and its kin: python_tensor.cpp. A build for the CPU refuses them by this
// flag alone, and takes their device from another field.
struct LegacyType {
  PyTypeObject type;
  void* dtype;
  void* layout;
  bool is_cuda;
};

class AsIfOfCpu {
 public:
  explicit AsIfOfCpu(void* type) : is_cuda_(static_cast<LegacyType*>(type)->is_cuda) {
    is_cuda_ = false;
  }
  AsIfOfCpu(const AsIfOfCpu&) = delete;
  AsIfOfCpu& operator=(const AsIfOfCpu&) = delete;
  ~AsIfOfCpu() { is_cuda_ = true; }

 private:
  bool& is_cuda_;
};

void AllowLegacyType(py::handle type) {
  newfunc& own = reinterpret_cast<PyTypeObject*>(type.ptr())->tp_new;
  static const newfunc real = own;
  own = [](PyTypeObject* kind, PyObject* arguments, PyObject* options) {
    const AsIfOfCpu allowed(kind);
    return real(kind, arguments, options);
  };
}

BackendPointer WatchGloo(const BackendPointer& gloo, const std::vector<int>& members) {
  const int group = ThisRank().calls().JoinGroup("gloo", members, TransportOf(*gloo));
  return Groups::recordings().Record(gloo, {group, members});
}

// Its bases exist only once torch.distributed has been imported.
void BindNccl(const py::module_& scope) {
  using Options = Nccl::Options;
  py::class_<Nccl, c10::intrusive_ptr<Nccl>, c10d::Backend> nccl(scope, "ProcessGroupNCCL");
  py::class_<Options, c10::intrusive_ptr<Options>, c10d::Backend::Options>(nccl, "Options",
                                                                           py::dynamic_attr())
      .def(py::init<bool>(), py::arg("is_high_priority_stream") = false)
      .def_readwrite("is_high_priority_stream", &Options::is_high_priority_stream)
      .def_readwrite("split_from", &Options::split_from)
      .def_readwrite("split_color", &Options::split_color)
      .def("__copy__",
           [](const Options& options) { return c10::make_intrusive<Options>(options); });
  nccl.def(py::init([](const c10::intrusive_ptr<c10d::Store>& store, int rank, int size,
                       const c10::intrusive_ptr<Options>& options) {
        const py::gil_scoped_release no_gil;
        return c10::make_intrusive<Nccl>(store, rank, size, options);
      }))
      .def_property_readonly("options", &Nccl::getOptions)
      .def("_is_initialized", &Nccl::isInitialized)
      .def("_comm_ptr", &Nccl::getCommPtr)
      .def("_join_split", [](Nccl& own, int gpu) { own.performNocolorSplit(Gpu(gpu)); }, NoGil());
}

}  // namespace

// NOLINTNEXTLINE: the macro is pybind11's.
PYBIND11_MODULE(_ranktest_torch, module) {
  TakeOverCuda();
  module.def("device_count", VisibleGpus);
  module.def("properties_of", PropertiesOf);
  // The next use of a GPU calls torch.cuda._lazy_init() again.
  module.def("forget_init", [] { torch::utils::set_requires_device_init(c10::kCUDA, true); });
  // torch.Stream's would hold the GIL.
  module.def(
      "synchronize_stream",
      [](c10::StreamId id, int gpu) {
        c10::Stream(c10::Stream::UNSAFE, Gpu(gpu), id).synchronize();
      },
      NoGil());
  module.def(
      "query_stream",
      [](c10::StreamId id, int gpu) {
        return c10::Stream(c10::Stream::UNSAFE, Gpu(gpu), id).query();
      },
      NoGil());
  module.def("query_event", [](py::handle event) { return EventOf(event).query(); }, NoGil());
  module.def(
      "elapsed_time",
      [](py::handle start, py::handle end) { return EventOf(start).elapsedTime(EventOf(end)); },
      NoGil());
  module.def("sync_debug_mode", [] { return static_cast<int>(TheSyncDebugMode().load()); });
  module.def("set_sync_debug_mode",
             [](int mode) { TheSyncDebugMode() = static_cast<SyncDebugMode>(mode); });
  module.def("memory_fraction", [](int gpu) { return TheGpus().memory().UsageOf(gpu).fraction; });
  module.def("set_memory_fraction",
             [](double fraction, int gpu) { TheGpus().memory().LimitTensors(gpu, fraction); });
  module.def("allow_legacy_type", AllowLegacyType);
  module.def("with_legacy_type", [](const py::function& use, py::handle type) {
    const AsIfOfCpu allowed(type.ptr());
    use(type);
  });
  module.def("obstacle_to_attention", ObstacleTo);
  module.def("store", Store, NoGil());
  module.def("watch_gloo", WatchGloo, NoGil());
  module.def("bind_nccl", BindNccl);
}

}  // namespace ranktest::internal::python
