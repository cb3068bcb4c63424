#include "harness/libraries/torch/device/hooks.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/detail/CUDAHooksInterface.h>

#include "harness/libraries/torch/device/memory.h"
#include "harness/libraries/torch/device/streams.h"

namespace ranktest::internal {
namespace {

class GpuGenerator final : public c10::GeneratorImpl {
 public:
  GpuGenerator(c10::Device device, at::Generator host)
      : GeneratorImpl(device, c10::DispatchKeySet(c10::DispatchKey::CUDA)),
        host_(std::move(host)) {}

  const at::Generator& host() const { return host_; }

  void set_current_seed(std::uint64_t seed) override { host_.set_current_seed(seed); }
  std::uint64_t current_seed() const override { return host_.current_seed(); }
  std::uint64_t seed() override { return host_.seed(); }
  void set_offset(std::uint64_t offset) override { host_.set_offset(offset); }
  std::uint64_t get_offset() const override { return host_.get_offset(); }
  void set_state(const c10::TensorImpl& state) override {
    host_.unsafeGetGeneratorImpl()->set_state(state);
  }
  c10::intrusive_ptr<c10::TensorImpl> get_state() const override {
    return host_.unsafeGetGeneratorImpl()->get_state();
  }

 protected:
  GpuGenerator* clone_impl() const override { return new GpuGenerator(device_, host_.clone()); }

 private:
  at::Generator host_;
};

std::vector<at::Generator>& DefaultGenerators() {
  static auto* const generators = new std::vector<at::Generator>;
  return *generators;
}

const at::Generator& DefaultGenerator(c10::Device device) {
  return DefaultGenerators().at(static_cast<unsigned char>(Resolve(device).index()));
}

const c10::impl::DeviceGuardImplInterface& Guard() {
  return *c10::impl::getDeviceGuardImpl(c10::kCUDA);
}

class EmulatedHooks final : public at::CUDAHooksInterface {
 public:
  void init() const override { TORCH_CHECK(hasCUDA(), "No CUDA GPUs are available"); }
  bool isBuilt() const override { return hasCUDA(); }
  bool isAvailable() const override { return hasCUDA(); }
  bool hasCUDA() const override { return VisibleGpus() > 0; }
  bool hasPrimaryContext(c10::DeviceIndex /*index*/) const override { return true; }
  int getNumGPUs() const override { return VisibleGpus(); }
  c10::DeviceIndex deviceCount() const override {
    return static_cast<c10::DeviceIndex>(VisibleGpus());
  }
  c10::DeviceIndex current_device() const override { return getCurrentDevice(); }
  c10::DeviceIndex getCurrentDevice() const override {
    return hasCUDA() ? Guard().getDevice().index() : c10::DeviceIndex{-1};
  }
  void deviceSynchronize(c10::DeviceIndex index) const override {
    Guard().synchronizeDevice(index);
  }
  double batchnormMinEpsilonCuDNN() const override { return 0; }

  c10::Allocator* getCUDADeviceAllocator() const override { return GpuAllocator(); }
  c10::Allocator* getPinnedMemoryAllocator() const override { return PinnedAllocator(); }
  bool isPinnedPtr(const void* pointer) const override {
    const auto allocation = TheGpus().memory().Find(pointer);
    return allocation != nullptr && allocation->gpu == gpu::kPinned;
  }
  c10::Device getDeviceFromPtr(void* pointer) const override {
    const auto allocation = TheGpus().memory().Find(pointer);
    TORCH_CHECK(allocation != nullptr && allocation->gpu != gpu::kPinned,
                "The specified pointer resides on host memory.");
    return {c10::kCUDA, static_cast<c10::DeviceIndex>(allocation->gpu)};
  }

  const at::Generator& getDefaultGenerator(c10::DeviceIndex index) const override {
    return DefaultGenerator({c10::kCUDA, index});
  }
  at::Generator getNewGenerator(c10::DeviceIndex index) const override {
    return at::make_generator<GpuGenerator>(Resolve({c10::kCUDA, index}),
                                            at::detail::createCPUGenerator());
  }
};

}  // namespace

void RegisterCudaHooks() {
  at::CUDAHooksRegistry()->Register(
      "CUDAHooks", [](at::CUDAHooksArgs) { return std::make_unique<EmulatedHooks>(); },
      c10::REGISTRY_PREFERRED);
}

void SeedGpus(int count, std::uint64_t seed) {
  DefaultGenerators().clear();
  for (int gpu = 0; gpu < count; ++gpu) {
    DefaultGenerators().push_back(at::make_generator<GpuGenerator>(
        c10::Device(c10::kCUDA, static_cast<c10::DeviceIndex>(gpu)),
        at::detail::createCPUGenerator(seed)));
  }
}

at::Generator GeneratorForOp(const std::optional<at::Generator>& given, c10::Device device) {
  const at::Generator& generator = given && given->defined() ? *given : DefaultGenerator(device);
  TORCH_CHECK(generator.device().is_cuda(),
              "Expected a 'cuda' device type for generator but found 'cpu'");
  at::Generator host = generator.get<GpuGenerator>()->host();
  const std::scoped_lock lock(host.mutex());
  return at::detail::createCPUGenerator(host.get<at::CPUGeneratorImpl>()->random64());
}

}  // namespace ranktest::internal
