// The CUDA runtime's functions that launch kernels and tell of them.

#include <algorithm>
#include <cstring>
#include <span>

#include "harness/emulator/kernels/fat_binary.h"
#include "harness/libraries/cuda/binaries.h"
#include "harness/libraries/cuda/capture.h"
#include "harness/libraries/cuda/devices.h"
#include "harness/libraries/cuda/errors.h"
#include "harness/libraries/cuda/lazy_loading.h"
#include "harness/libraries/cuda/ptx_launch.h"
#include "harness/libraries/cuda/streams.h"
#include "harness/libraries/cuda/twins.h"
#include "harness/runner/rank/context.h"
#include "harness/support/os/of_this_thread.h"

namespace ranktest::internal {
namespace {

// Null if there is no PTX of it.
const DeviceSymbol::Code* CodeOf(DeviceSymbol& symbol) try {
  return symbol.code();
} catch (const ptx::Damaged& error) {
  RefuseWork(cudaErrorInvalidPtx, {"the kernel " + symbol.name(), CallerSite(),
                                   std::string("has PTX that cannot be read: ") + error.what(),
                                   "If nvcc 12 or 13 has made it, this is a fault of ranktest's. "
                                   "Meanwhile give it a twin with ranktest::EmulateKernel()."});
}

// What a launch of one kernel is held to on the current GPU.
struct KernelLimits {
  std::size_t static_shared = 0;
  std::size_t dynamic_shared = 0;
  unsigned threads = 1024;

  // Registers set no limit, since only a GPU's own compiler knows how many there are.
  int BlocksPerMultiprocessor(std::uint64_t block, std::size_t shared) const {
    static const cudaDeviceProp gpu = PropertiesOf(0);
    if (block > threads || shared > dynamic_shared) return 0;
    const auto by_threads = static_cast<std::size_t>(gpu.maxThreadsPerMultiProcessor) /
                            gpu::RoundUp(block, ptx::kLanes);
    return static_cast<int>(std::min<std::size_t>(
        {kMostBlocksPerMultiprocessor, by_threads,
         gpu.sharedMemPerMultiprocessor / std::max<std::size_t>(static_shared + shared, 1)}));
  }
};

KernelLimits LimitsOf(const void* kernel, std::optional<std::size_t> new_dynamic_shared = {}) {
  struct AllLimits {
    std::mutex mutex;
    std::map<std::pair<const void*, int>, KernelLimits> by_kernel;
  };
  Require(kernel != nullptr, cudaErrorInvalidDeviceFunction, "the kernel is null");
  auto& all = OfThisCase<AllLimits>();
  const std::scoped_lock lock(all.mutex);
  auto own = all.by_kernel.find({kernel, CurrentGpu()});
  if (own == all.by_kernel.end()) {
    KernelLimits limits;
    if (const auto* const code = HasTwin(kernel) ? nullptr : CodeOf(DeviceSymbol::OfKernel(kernel)))
      limits = {code->kernel.shared_bytes, 0, code->function->most_threads};
    const std::size_t usual = PropertiesOf(CurrentGpu()).sharedMemPerBlock;
    limits.dynamic_shared = usual - std::min(usual, limits.static_shared);
    own = all.by_kernel.try_emplace({kernel, CurrentGpu()}, limits).first;
  }
  own->second.dynamic_shared = new_dynamic_shared.value_or(own->second.dynamic_shared);
  return own->second;
}

// Loading an object file blocks the host, and loading one of its kernels only that kernel.
void LoadFileOf(DeviceSymbol& kernel, std::string_view op) {
  if (kernel.binary != nullptr && !kernel.binary->is_loaded_by_host && LoadsLazily(kernel.binary))
    TheGpus().AwaitLoading(CurrentGpu(), kernel.name(), op);
}

// A question about a kernel loads it.
KernelLimits AskAbout(const void* kernel, std::optional<std::size_t> new_dynamic_shared = {}) {
  const KernelLimits limits = LimitsOf(kernel, new_dynamic_shared);
  LoadFileOf(DeviceSymbol::OfKernel(kernel), "a question about a kernel");
  LoadsLazily(kernel);
  return limits;
}

// Between <<<...>>> and the launch. An argument may launch a kernel itself.
std::vector<cudaLaunchConfig_t>& PushedLaunches() {
  return OfThisThread<std::vector<cudaLaunchConfig_t>>();
}

bool IsPossible(dim3 grid, dim3 block) {
  const std::uint64_t threads = std::uint64_t{block.x} * block.y * block.z;
  return threads > 0 && threads <= 1024 && block.z <= 64 && grid.x > 0 && grid.x <= INT_MAX &&
         grid.y > 0 && grid.y <= 65535 && grid.z > 0 && grid.z <= 65535;
}

bool IsCooperative(const cudaLaunchConfig_t& config) {
  // As cudaLaunchAttribute.
  struct Attribute {
    int id;
    alignas(8) std::array<int, 16> value;
  };
  constexpr int kCooperative = 2;
  constexpr int kClusterSize = 4;
  const std::span attributes(reinterpret_cast<const Attribute*>(config.attrs), config.numAttrs);
  Require(std::ranges::none_of(attributes,
                               [](const Attribute& a) {
                                 return a.id == kClusterSize &&
                                        a.value[0] * a.value[1] * a.value[2] > 1;
                               }),
          cudaErrorNotSupported, "clusters of blocks are not emulated");
  return std::ranges::any_of(
      attributes, [](const Attribute& a) { return a.id == kCooperative && a.value[0] != 0; });
}

// A launch whose configuration is valid.
struct KernelCall {
  const void* kernel;
  cudaLaunchConfig_t config;
  bool is_cooperative;
  ptx::U32 most_resident_blocks;
  int site;
  DeviceSymbol& symbol = DeviceSymbol::OfKernel(kernel);

  const ptx::Kernel& Code() const {
    if (const DeviceSymbol::Code* const code = CodeOf(symbol)) return code->kernel;
    const std::string twin =
        "give it a host function with the same parameters: ranktest::EmulateKernel(" +
        symbol.name() + ", function).";
    RefuseWork(
        symbol.binary == nullptr ? cudaErrorInvalidDeviceFunction : cudaErrorNoKernelImageForDevice,
        {"the launch of " + symbol.name(), site, "has nothing to run, since there is no PTX of it",
         symbol.binary == nullptr
             ? "Compile it with nvcc, or " + twin
             : "Add -gencode=arch=compute_80,code=compute_80 to nvcc's flags, or " + twin});
  }

  // The bytes of each.
  std::vector<std::size_t> Parameters() const {
    if (auto of_twin = ParametersOfTwin(kernel)) return *of_twin;
    std::vector<std::size_t> sizes;
    std::ranges::transform(Code().parameters, std::back_inserter(sizes), &ptx::Slot::bytes);
    return sizes;
  }

  void Enqueue(const gpu::Stream& stream, void** arguments) const {
    gpu::Command command{gpu::Command::Kind::kKernel, symbol.name(), site};
    command.run = RunnerOfTwin(kernel, config, arguments, symbol.name(), site);
    if (!command.run) {
      const ptx::Kernel& code = Code();
      const auto [grid, block] = std::pair(config.gridDim, config.blockDim);
      ptx::Launch launch{{grid.x, grid.y, grid.z},
                         {block.x, block.y, block.z},
                         static_cast<ptx::U32>(config.dynamicSmemBytes),
                         most_resident_blocks,
                         std::vector<char>(code.parameter_bytes),
                         0,
                         ThisRank().spec().check};
      for (const auto& [offset, bytes] : code.parameters)
        std::memcpy(launch.parameters.data() + offset, *arguments++, bytes);
      command.kind = gpu::Command::Kind::kLaunch;
      command.run = RunnerOf(symbol.binary->module(), code, std::move(launch), is_cooperative);
    }
    LoadFileOf(symbol, "cudaLaunchKernel");
    command.loads = LoadsLazily(kernel);
    TheGpus().Enqueue(stream, std::move(command));
  }
};

void LaunchKernel(const void* kernel, const cudaLaunchConfig_t& config, void** arguments,
                  bool is_cooperative) {
  static const auto multiprocessors = static_cast<ptx::U32>(PropertiesOf(0).multiProcessorCount);
  const gpu::Stream stream = StreamOf(config.stream);
  const auto [grid, block] = std::pair(config.gridDim, config.blockDim);
  Require(stream->info().gpu == CurrentGpu(), cudaErrorInvalidResourceHandle,
          "the stream belongs to another GPU than the current one");
  // Before CUDA 13 it was cudaErrorInvalidConfiguration.
  Require(IsPossible(grid, block), cudaErrorInvalidValue,
          "the grid or the block is empty or too large");
  const KernelLimits limits = LimitsOf(kernel);
  const unsigned threads = block.x * block.y * block.z;
  Require(config.dynamicSmemBytes <= limits.dynamic_shared, cudaErrorInvalidValue,
          "it asks for more shared memory than the kernel may have. cudaFuncSetAttribute() raises "
          "the limit");
  Require(threads <= limits.threads, cudaErrorInvalidValue,
          "the block is larger than the kernel's __launch_bounds__");
  const auto resident = multiprocessors * static_cast<ptx::U32>(limits.BlocksPerMultiprocessor(
                                              threads, config.dynamicSmemBytes));
  Require(!is_cooperative || std::uint64_t{grid.x} * grid.y * grid.z <= resident,
          cudaErrorCooperativeLaunchTooLarge, "not all of its blocks fit on the GPU at once");

  const KernelCall call{kernel, config, is_cooperative, std::max(resident, 1U), CallerSite()};
  if (!IsCaptured(stream)) return call.Enqueue(stream, arguments);
  // A graph has its kernels loaded before it is launched.
  LoadsLazily(call.symbol.binary);
  LoadsLazily(kernel);
  std::vector<std::string> values;
  for (const std::size_t bytes : call.Parameters())
    values.emplace_back(static_cast<const char*>(*arguments++), bytes);
  CaptureWork({stream},
              {cudaGraphNodeTypeKernel, [call, values](const gpu::Stream& branch) mutable {
                 std::vector<void*> kept(values.size());
                 std::ranges::transform(values, kept.begin(),
                                        [](std::string& value) { return value.data(); });
                 call.Enqueue(branch, kept.data());
               }});
}

}  // namespace
}  // namespace ranktest::internal

using namespace ranktest::internal;  // NOLINT(google-build-using-namespace)

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* launch, const void* kernel,
                                void** arguments) {
  return CudaCall("cudaLaunchKernel", [&] {
    LaunchKernel(kernel, Out(launch), arguments, IsCooperative(Out(launch)));
  });
}

cudaError_t cudaLaunchKernel(const void* kernel, dim3 grid, dim3 block, void** arguments,
                             size_t shared_bytes, cudaStream_t stream) {
  const cudaLaunchConfig_t launch{grid, block, shared_bytes, stream, nullptr, 0};
  return cudaLaunchKernelExC(&launch, kernel, arguments);
}

cudaError_t cudaLaunchCooperativeKernel(const void* kernel, dim3 grid, dim3 block, void** arguments,
                                        size_t shared_bytes, cudaStream_t stream) {
  return CudaCall(__func__, [&] {
    LaunchKernel(kernel, {grid, block, shared_bytes, stream, nullptr, 0}, arguments, true);
  });
}

cudaError_t cudaFuncSetAttribute(const void* kernel, cudaFuncAttribute attribute, int value) {
  return CudaCall(__func__, [&] {
    const KernelLimits limits = AskAbout(kernel);
    if (attribute != cudaFuncAttributeMaxDynamicSharedMemorySize) return;
    const auto bytes = static_cast<std::size_t>(value);
    Require(value >= 0 &&
                limits.static_shared + bytes <= PropertiesOf(CurrentGpu()).sharedMemPerBlockOptin,
            cudaErrorInvalidValue, "it is more shared memory than the GPU has for a block");
    AskAbout(kernel, bytes);
  });
}

// There is no cache.
cudaError_t cudaFuncSetCacheConfig(const void* kernel, cudaFuncCache /*preference*/) {
  return CudaCall(__func__, [&] { AskAbout(kernel); });
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void* kernel) {
  return CudaCall(__func__, [&] {
    // As many as never limit the occupancy.
    constexpr int kRegisters = 32;
    const KernelLimits limits = AskAbout(kernel);
    DeviceSymbol& symbol = DeviceSymbol::OfKernel(kernel);
    const DeviceSymbol::Code* const code = HasTwin(kernel) ? nullptr : CodeOf(symbol);
    // CUB picks the sizes of its tiles by this, so it must be that of the code that runs.
    const int target = code == nullptr ? ptx::kOwnTarget : symbol.binary->module().target();
    Out(attributes) = {limits.static_shared,
                       0,
                       code == nullptr ? 0 : code->kernel.frame_bytes,
                       static_cast<int>(limits.threads),
                       kRegisters,
                       target,
                       std::max(target, ptx::kOwnTarget),
                       0,
                       static_cast<int>(limits.dynamic_shared),
                       -1,
                       {}};
  });
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, const void* kernel,
                                                          int threads, size_t shared_bytes) {
  return CudaCall(__func__, [&] {
    Require(threads > 0, cudaErrorInvalidValue, "the block is empty");
    Out(blocks) =
        AskAbout(kernel).BlocksPerMultiprocessor(static_cast<std::uint64_t>(threads), shared_bytes);
  });
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks, const void* kernel,
                                                                   int threads, size_t shared_bytes,
                                                                   unsigned /*flags*/) {
  return cudaOccupancyMaxActiveBlocksPerMultiprocessor(blocks, kernel, threads, shared_bytes);
}

// NOLINTBEGIN(*-reserved-identifier, *-identifier-naming, misc-use-internal-linkage)
extern "C" {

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
