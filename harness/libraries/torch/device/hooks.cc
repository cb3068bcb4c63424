#include "harness/libraries/torch/device/hooks.h"

#include <array>
#include <cstring>
#include <random>

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/EmptyTensor.h>
#include <ATen/cuda/CUDAGeneratorImpl.h>
#include <ATen/detail/CUDAHooksInterface.h>

#include "harness/libraries/torch/device/memory.h"
#include "harness/libraries/torch/device/streams.h"

namespace ranktest::internal {
namespace {

// Like CUDA's, its state is a seed and an offset, which each op advances: CUDAGeneratorImpl.cpp.
class GpuGenerator final : public c10::GeneratorImpl {
 public:
  struct State {
    std::uint64_t seed;
    std::uint64_t offset;
  };

  GpuGenerator(c10::Device device, std::shared_ptr<State> state)
      : GeneratorImpl(device, c10::DispatchKeySet(c10::DispatchKey::CUDA)),
        state_(std::move(state)) {}
  GpuGenerator(c10::Device device, std::uint64_t seed, std::uint64_t offset = 0)
      : GpuGenerator(device, std::make_shared<State>(State{seed, offset})) {}

  std::uint32_t NextSeed() {
    const std::scoped_lock lock(mutex_);
    std::seed_seq mixer{state_->seed, state_->seed >> 32, state_->offset, state_->offset >> 32};
    state_->offset += kStep;
    std::array<std::uint32_t, 1> seed{};
    mixer.generate(seed.begin(), seed.end());
    return seed[0];
  }

  void set_current_seed(std::uint64_t seed) override { *state_ = {seed, 0}; }
  std::uint64_t current_seed() const override { return state_->seed; }
  std::uint64_t seed() override {
    set_current_seed(c10::detail::getNonDeterministicRandom(/*is_cuda=*/true));
    return state_->seed;
  }
  void set_offset(std::uint64_t offset) override {
    TORCH_CHECK(offset % kStep == 0, "offset must be a multiple of 4");
    state_->offset = offset;
  }
  std::uint64_t get_offset() const override { return state_->offset; }
  void set_state(const c10::TensorImpl& state) override {
    at::detail::check_rng_state(state);
    TORCH_CHECK(state.numel() == sizeof(State), "RNG state is wrong size");
    std::memcpy(state_.get(), state.data(), sizeof(State));
  }
  c10::intrusive_ptr<c10::TensorImpl> get_state() const override {
    const at::TensorBase bytes = at::detail::empty_cpu({sizeof(State)}, at::kByte);
    std::memcpy(bytes.mutable_data_ptr(), state_.get(), sizeof(State));
    return bytes.getIntrusivePtr();
  }

  // With these, two generators share a state. torch.compile uses them for a checkpoint's dropout.
  c10::intrusive_ptr<c10::GeneratorImpl> graphsafe_get_state() const override {
    return c10::make_intrusive<GpuGenerator>(device_, state_);
  }
  void graphsafe_set_state(const c10::intrusive_ptr<c10::GeneratorImpl>& other) override {
    const auto* const of_gpu = dynamic_cast<const GpuGenerator*>(other.get());
    TORCH_CHECK(of_gpu != nullptr, "Expected a CUDA Generator");
    state_ = of_gpu->state_;
  }

 protected:
  GpuGenerator* clone_impl() const override {
    return new GpuGenerator(device_, state_->seed, state_->offset);
  }

 private:
  static constexpr std::uint64_t kStep = 4;
  std::shared_ptr<State> state_;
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
  std::string showConfig() const override { return "  - CUDA is emulated by ranktest\n"; }
  long versionCUDART() const override { return 13000; }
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
                                            c10::default_rng_seed_val);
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
        c10::Device(c10::kCUDA, static_cast<c10::DeviceIndex>(gpu)), seed));
  }
}

at::Generator GeneratorForOp(const std::optional<at::Generator>& given, c10::Device device) {
  const at::Generator& generator = given && given->defined() ? *given : DefaultGenerator(device);
  TORCH_CHECK(generator.device().is_cuda(),
              "Expected a 'cuda' device type for generator but found 'cpu'");
  return at::detail::createCPUGenerator(generator.get<GpuGenerator>()->NextSeed());
}

}  // namespace ranktest::internal

namespace at::cuda::detail {

const Generator& getDefaultCUDAGenerator(DeviceIndex device_index) {
  return at::detail::getCUDAHooks().getDefaultGenerator(device_index);
}

Generator createCUDAGenerator(DeviceIndex device_index) {
  return at::detail::getCUDAHooks().getNewGenerator(device_index);
}

}  // namespace at::cuda::detail
