#include "harness/libraries/cuda/twins.h"

#include <algorithm>
#include <cstring>

#include <ranktest/context.h>
#include <ranktest/gpu.h>

#include "harness/libraries/cuda/errors.h"
#include "harness/libraries/cuda/kernel_memory.h"
#include "harness/libraries/cuda/memory.h"
#include "harness/runner/rank/context.h"
#include "harness/support/base/text.h"

namespace ranktest::internal {
namespace {

using Twins = std::map<const void*, std::shared_ptr<detail::KernelTwin>>;

// Those that a rank gives last only for its case, since they may refer to the test's variables.
struct LastingTwins {
  std::mutex mutex;  // For both kinds.
  Twins twins;

  static LastingTwins& Get() {
    static auto* const lasting = new LastingTwins;
    return *lasting;
  }
};

std::shared_ptr<detail::KernelTwin> TwinOf(const void* kernel) {
  const std::scoped_lock lock(LastingTwins::Get().mutex);
  for (const Twins* twins : {&OfThisCase<Twins>(), &LastingTwins::Get().twins}) {
    if (const auto found = twins->find(kernel); found != twins->end()) return found->second;
  }
  return nullptr;
}

thread_local const KernelLaunch* running_launch = nullptr;

void CheckPointer(const std::string& who, int site, std::size_t index, const void* argument,
                  std::size_t alignment) {
  const char* const pointer = *static_cast<const char* const*>(argument);
  if (pointer == nullptr) return;
  if (gpu::AddressOf(pointer) % alignment != 0) {
    RefuseWork(cudaErrorMisalignedAddress,
               {who, site,
                "was given, as argument " + std::to_string(index + 1) +
                    ", a pointer that is no multiple of " + std::to_string(alignment),
                "A GPU loads and stores only values that are aligned to their size."});
  }
  const Located found = LocateFor(CurrentGpu(), pointer, 0, true);
  // It may be the end of a range.
  if (found.flaw.empty() || LocateFor(CurrentGpu(), pointer - 1, 0, true).flaw.empty()) return;
  RefuseWork(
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
    const GpuMisused misused{
        "the launch of " + std::string(own->launch.op),
        own->launch.site,
        "wrote past the end of an allocation of " + Count(overrun->bytes, "byte"),
        "Check the sizes that it is given.",
        "That was made",
        overrun->site};
    ReportGpuMisuse(misused, own->launch.failures_before);
    throw LastingError(cudaErrorIllegalAddress, misused.who + " " + misused.did,
                       own->launch.tick.stream->info.gpu);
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

}  // namespace

bool HasTwin(const void* kernel) { return TwinOf(kernel) != nullptr; }

std::optional<std::vector<std::size_t>> ParametersOfTwin(const void* kernel) {
  const auto twin = TwinOf(kernel);
  if (!twin) return std::nullopt;
  std::vector<std::size_t> sizes(twin->parameters.size());
  std::ranges::transform(twin->parameters, sizes.begin(), &detail::KernelTwin::Parameter::size);
  return sizes;
}

std::function<void(const gpu::Event&)> RunnerOfTwin(const void* kernel,
                                                    const cudaLaunchConfig_t& config,
                                                    void** arguments, const std::string& name,
                                                    int site) {
  const auto twin = TwinOf(kernel);
  if (!twin) return nullptr;
  for (std::size_t i = 0; i < twin->parameters.size(); ++i) {
    if (twin->parameters[i].element > 0)
      CheckPointer("the launch of " + name, site, i, arguments[i], twin->parameters[i].element);
  }
  return TwinLaunch(twin, config, arguments);
}

}  // namespace ranktest::internal

using namespace ranktest::internal;  // NOLINT(google-build-using-namespace)

void ranktest::detail::AddKernelTwin(const void* kernel, KernelTwin twin) {
  const std::scoped_lock lock(LastingTwins::Get().mutex);
  (InRank() ? OfThisCase<Twins>() : LastingTwins::Get().twins)[kernel] =
      std::make_shared<KernelTwin>(std::move(twin));
}

ranktest::KernelLaunch ranktest::ThisLaunch() {
  if (running_launch != nullptr) return *running_launch;
  throw std::logic_error(
      "ranktest::ThisLaunch() works only within a function given to EmulateKernel().");
}
