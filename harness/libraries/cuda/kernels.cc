// Launches of __global__ functions, for which the host twins of EmulateKernel() run, and the entry
// points that nvcc's objects call.

#include <dlfcn.h>

#include <cstring>

#include <boost/core/demangle.hpp>
#include <ranktest/context.h>
#include <ranktest/gpu.h>

#include "harness/libraries/cuda/devices.h"
#include "harness/libraries/cuda/errors.h"
#include "harness/libraries/cuda/kernel_memory.h"
#include "harness/libraries/cuda/memory.h"
#include "harness/libraries/cuda/streams.h"
#include "harness/runner/rank/context.h"
#include "harness/support/base/text.h"
#include "harness/support/os/of_this_thread.h"
#include "harness/support/stacks/frame.h"

namespace ranktest::internal {
namespace {

// nvcc's objects register their kernels during static initialisation.
class Kernels {
 public:
  static Kernels& Get() {
    static auto* const kernels = new Kernels;
    return *kernels;
  }

  void Name(const void* kernel, const char* mangled) {
    const std::scoped_lock lock(mutex_);
    names_.try_emplace(kernel, ShortFunctionName(boost::core::demangle(mangled)));
  }

  // It lasts for good.
  const std::string& NameOf(const void* kernel) {
    Dl_info info{};
    if (!HasName(kernel))
      Name(kernel,
           dladdr(kernel, &info) != 0 && info.dli_saddr == kernel ? info.dli_sname : "kernel");
    const std::scoped_lock lock(mutex_);
    return names_.at(kernel);
  }

  // One that a rank gives lasts for its case, since it may refer to the test's variables.
  void Add(const void* kernel, detail::KernelTwin twin) {
    const std::scoped_lock lock(mutex_);
    (InRank() ? OfThisCase<Twins>() : twins_)[kernel] =
        std::make_shared<detail::KernelTwin>(std::move(twin));
  }

  std::shared_ptr<detail::KernelTwin> TwinOf(const void* kernel) {
    const std::scoped_lock lock(mutex_);
    for (const Twins* twins : {&OfThisCase<Twins>(), &twins_}) {
      if (const auto found = twins->find(kernel); found != twins->end()) return found->second;
    }
    return nullptr;
  }

 private:
  using Twins = std::map<const void*, std::shared_ptr<detail::KernelTwin>>;

  bool HasName(const void* kernel) {
    const std::scoped_lock lock(mutex_);
    return names_.contains(kernel);
  }

  std::mutex mutex_;
  std::map<const void*, std::string> names_;
  Twins twins_;
};

// The most dynamic shared memory that the kernel may have on the current GPU, after any change.
std::size_t SharedMemoryLimit(const void* kernel, std::optional<std::size_t> change = {}) {
  struct Limits {
    std::mutex mutex;
    std::map<std::pair<const void*, int>, std::size_t> by_kernel;
  };
  auto& limits = OfThisCase<Limits>();
  const std::scoped_lock lock(limits.mutex);
  const auto [own, is_new] = limits.by_kernel.try_emplace({kernel, CurrentGpu()});
  if (is_new) own->second = PropertiesOf(CurrentGpu()).sharedMemPerBlock;
  return own->second = change.value_or(own->second);
}

thread_local const KernelLaunch* running_launch = nullptr;
// Between <<<...>>> and the launch. An argument may launch a kernel itself.
std::vector<cudaLaunchConfig_t>& PushedLaunches() {
  return OfThisThread<std::vector<cudaLaunchConfig_t>>();
}

bool IsPossible(dim3 grid, dim3 block) {
  const std::uint64_t threads = std::uint64_t{block.x} * block.y * block.z;
  return threads > 0 && threads <= 1024 && block.z <= 64 && grid.x > 0 && grid.x <= INT_MAX &&
         grid.y > 0 && grid.y <= 65535 && grid.z > 0 && grid.z <= 65535;
}

[[noreturn]] void RefuseKernel(cudaError_t code, GpuMisused misused,
                               std::optional<std::uint64_t> failures_before = {}) {
  const std::string why = misused.who + " " + misused.did;
  ReportGpuMisuse(std::move(misused), failures_before);
  throw CudaError(code, why);
}

void CheckPointer(const std::string& who, int site, std::size_t index, const void* argument,
                  std::size_t alignment) {
  const char* const pointer = *static_cast<const char* const*>(argument);
  if (pointer == nullptr) return;
  if (gpu::AddressOf(pointer) % alignment != 0) {
    RefuseKernel(cudaErrorMisalignedAddress,
                 {who, site,
                  "was given, as argument " + std::to_string(index + 1) +
                      ", a pointer that is no multiple of " + std::to_string(alignment),
                  "A GPU loads and stores only values that are aligned to their size."});
  }
  const Located found = LocateFor(CurrentGpu(), pointer, 0, true);
  // It may be the end of a range.
  if (found.flaw.empty() || LocateFor(CurrentGpu(), pointer - 1, 0, true).flaw.empty()) return;
  RefuseKernel(
      cudaErrorIllegalAddress,
      {who, site, "was given, as argument " + std::to_string(index + 1) + ", " + found.flaw,
       "A kernel can use live memory of its own GPU or of an enabled peer, and pinned or managed "
       "memory.",
       found.origin, found.origin_site});
}

// A launch from when it is queued, with its own copy of the arguments.
class TwinLaunch {
 public:
  TwinLaunch(std::shared_ptr<detail::KernelTwin> twin, const cudaLaunchConfig_t& config,
             void** arguments)
      : twin_(std::move(twin)), dimensions_{AsArray(config.gridDim), AsArray(config.blockDim)} {
    for (const detail::KernelTwin::Parameter& parameter : twin_->parameters) {
      void* const value = values_.emplace_back(parameter.size / sizeof(Chunk) + 1).data();
      std::memcpy(value, *arguments++, parameter.size);
    }
  }

  void operator()(const gpu::Event& own) {
    KernelMemory memory;
    std::vector<void*> arguments;
    for (const auto& [size, element] : twin_->parameters) {
      void* const value = arguments.emplace_back(values_[arguments.size()].data());
      memory.Translate({static_cast<char*>(value), size}, std::max<std::size_t>(element, 1));
    }
    RunTwin(arguments.data());
    TheGpus().Touch(own, memory.Compare());
    memory.WriteBack();
    const gpu::Allocation* const overrun = memory.Overrun();
    if (overrun == nullptr) return;
    RefuseKernel(cudaErrorIllegalAddress,
                 {"the launch of " + std::string(own->launch.op), own->launch.site,
                  "wrote past the end of an allocation of " + Count(overrun->bytes, "byte"),
                  "Check the sizes that it is given.", "That was made", overrun->site},
                 own->launch.failures_before);
  }

 private:
  struct alignas(128) Chunk {
    std::array<char, 128> bytes;
  };

  static std::array<unsigned, 3> AsArray(dim3 size) { return {size.x, size.y, size.z}; }

  void RunTwin(void** arguments) const {
    const KernelLaunch* const outer = std::exchange(running_launch, &dimensions_);
    try {
      twin_->run(arguments);
    } catch (const std::exception& error) {
      ThisRank().Report(Failed{
          "", 0, std::string("The function given to EmulateKernel() threw: ") + error.what()});
    }
    running_launch = outer;
  }

  std::shared_ptr<detail::KernelTwin> twin_;
  KernelLaunch dimensions_;
  std::vector<std::vector<Chunk>> values_;
  std::shared_ptr<void> freed_memory_ = TheGpus().memory().KeepFreedMemory();
};

void LaunchKernel(const void* kernel, const cudaLaunchConfig_t& config, void** arguments) {
  const gpu::Stream stream = StreamOf(config.stream);
  Require(stream->info().gpu == CurrentGpu(), cudaErrorInvalidResourceHandle,
          "the stream belongs to another GPU than the current one");
  Require(IsPossible(config.gridDim, config.blockDim), cudaErrorInvalidConfiguration,
          "the grid or the block is empty or too large");
  Require(config.dynamicSmemBytes <= SharedMemoryLimit(kernel), cudaErrorInvalidValue,
          "it asks for more shared memory than the kernel may have. cudaFuncSetAttribute() raises "
          "the limit");
  const std::string& name = Kernels::Get().NameOf(kernel);
  const std::string who = "the launch of " + name;
  const int site = CallerSite();
  const auto twin = Kernels::Get().TwinOf(kernel);
  if (!twin) {
    RefuseKernel(
        cudaErrorInvalidDeviceFunction,
        {who, site, "has nothing to run, since the emulated GPU runs no device code",
         "Before it, give a host function with the same parameters: ranktest::EmulateKernel(" +
             name + ", function)."});
  }
  for (std::size_t i = 0; i < twin->parameters.size(); ++i) {
    if (twin->parameters[i].element > 0)
      CheckPointer(who, site, i, arguments[i], twin->parameters[i].element);
  }
  TheGpus().Enqueue(
      stream, {gpu::Command::Kind::kKernel, name, site, {}, TwinLaunch(twin, config, arguments)});
}

}  // namespace
}  // namespace ranktest::internal

using namespace ranktest::internal;  // NOLINT(google-build-using-namespace)

void ranktest::detail::AddKernelTwin(const void* kernel, KernelTwin twin) {
  Kernels::Get().Add(kernel, std::move(twin));
}

ranktest::KernelLaunch ranktest::ThisLaunch() {
  if (running_launch != nullptr) return *running_launch;
  throw std::logic_error(
      "ranktest::ThisLaunch() works only within a function given to EmulateKernel().");
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* launch, const void* kernel,
                                void** arguments) {
  return CudaCall("cudaLaunchKernel", [&] { LaunchKernel(kernel, Out(launch), arguments); });
}

cudaError_t cudaLaunchKernel(const void* kernel, dim3 grid, dim3 block, void** arguments,
                             size_t shared_bytes, cudaStream_t stream) {
  const cudaLaunchConfig_t launch{grid, block, shared_bytes, stream, nullptr, 0};
  return cudaLaunchKernelExC(&launch, kernel, arguments);
}

cudaError_t cudaFuncSetAttribute(const void* kernel, cudaFuncAttribute attribute, int value) {
  return CudaCall(__func__, [&] {
    Require(kernel != nullptr, cudaErrorInvalidDeviceFunction, "the kernel is null");
    if (attribute != cudaFuncAttributeMaxDynamicSharedMemorySize) return;
    const auto bytes = static_cast<std::size_t>(value);
    Require(bytes <= PropertiesOf(CurrentGpu()).sharedMemPerBlockOptin, cudaErrorInvalidValue,
            "it is more shared memory than the GPU has for a block");
    SharedMemoryLimit(kernel, bytes);
  });
}

// A twin has no registers, so those set no limit.
cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, const void* kernel,
                                                          int threads, size_t shared_bytes) {
  return CudaCall(__func__, [&] {
    const cudaDeviceProp gpu = PropertiesOf(CurrentGpu());
    Require(kernel != nullptr && threads > 0, cudaErrorInvalidValue,
            "it needs a kernel and threads");
    const int in_whole_warps = (threads + gpu.warpSize - 1) / gpu.warpSize * gpu.warpSize;
    const auto by_memory =
        static_cast<int>(gpu.sharedMemPerMultiprocessor / std::max<size_t>(shared_bytes, 1));
    const bool fits =
        threads <= gpu.maxThreadsPerBlock && shared_bytes <= SharedMemoryLimit(kernel);
    Out(blocks) = fits ? std::min({kMostBlocksPerMultiprocessor,
                                   gpu.maxThreadsPerMultiProcessor / in_whole_warps, by_memory})
                       : 0;
  });
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks, const void* kernel,
                                                                   int threads, size_t shared_bytes,
                                                                   unsigned /*flags*/) {
  return cudaOccupancyMaxActiveBlocksPerMultiprocessor(blocks, kernel, threads, shared_bytes);
}

// NOLINTBEGIN(*-reserved-identifier, *-identifier-naming, misc-use-internal-linkage)
extern "C" {

void** __cudaRegisterFatBinary(void* binary) { return static_cast<void**>(binary); }
void __cudaRegisterFatBinaryEnd(void** /*binary*/) {}
void __cudaUnregisterFatBinary(void** /*binary*/) {}
void __cudaRegisterVar(void**, char*, char*, const char*, int, size_t, int, int) {}
void __cudaRegisterManagedVar(void**, void**, char*, const char*, int, size_t, int, int) {}

void __cudaRegisterFunction(void** /*binary*/, const char* kernel, char* /*on_gpu*/,
                            const char* name, int, void*, void*, void*, void*, int*) {
  Kernels::Get().Name(kernel, name);
}

// Only the first use of a __managed__ variable calls it, and goes on to follow a null pointer.
char __cudaInitModule(void** /*binary*/) {
  if (VisibleGpus() > 0) {
    ReportGpuMisuse({"host code", CallerSite(),
                     "used a __managed__ variable, which is not emulated",
                     "Use cudaMallocManaged().", "", 0, true});
  }
  return 0;
}

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared_bytes,
                                     cudaStream_t stream) {
  PushedLaunches().push_back({grid, block, shared_bytes, stream, nullptr, 0});
  return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block, size_t* shared_bytes,
                                       void* stream) {
  if (PushedLaunches().empty()) return cudaErrorMissingConfiguration;
  const cudaLaunchConfig_t launch = PushedLaunches().back();
  PushedLaunches().pop_back();
  *grid = launch.gridDim;
  *block = launch.blockDim;
  *shared_bytes = launch.dynamicSmemBytes;
  *static_cast<cudaStream_t*>(stream) = launch.stream;
  return cudaSuccess;
}

// A kernel's handle is its address.
cudaError_t __cudaGetKernel(cudaKernel_t* handle, const void* kernel) {
  *handle = reinterpret_cast<cudaKernel_t>(gpu::AsPointer(gpu::AddressOf(kernel)));
  return cudaSuccess;
}

cudaError_t __cudaLaunchKernel(cudaKernel_t kernel, dim3 grid, dim3 block, void** arguments,
                               size_t shared_bytes, cudaStream_t stream) {
  return cudaLaunchKernel(static_cast<const void*>(kernel), grid, block, arguments, shared_bytes,
                          stream);
}
}
// NOLINTEND(*-reserved-identifier, *-identifier-naming, misc-use-internal-linkage)
