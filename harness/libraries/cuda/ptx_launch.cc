#include "harness/libraries/cuda/ptx_launch.h"

#include <cstdio>
#include <cstring>
#include <thread>

#include "harness/emulator/kernels/fat_binary.h"
#include "harness/emulator/kernels/grid.h"
#include "harness/libraries/cuda/devices.h"
#include "harness/libraries/cuda/errors.h"
#include "harness/libraries/cuda/memory.h"
#include "harness/libraries/cuda/variables.h"
#include "harness/runner/rank/context.h"
#include "harness/support/base/text.h"

namespace ranktest::internal {
namespace {

// One launch runs at a time, and says what it has used before the next goes on. So whoever sees its
// flags also knows what they stand for.
std::mutex& TurnOfLaunches() {
  static auto* const mutex = new std::mutex;
  return *mutex;
}

cudaError_t CodeOf(ptx::Fault::Kind kind) {
  return std::array{cudaErrorIllegalAddress, cudaErrorMisalignedAddress, cudaErrorAssert,
                    cudaErrorLaunchFailure, cudaErrorNotSupported}
      .at(static_cast<std::size_t>(kind));
}

class PtxLaunch final : public ptx::Device, public std::enable_shared_from_this<PtxLaunch> {
 public:
  PtxLaunch(const ptx::Module& module, const ptx::Kernel& kernel, ptx::Launch launch,
            bool is_cooperative)
      : module_(module),
        launch_(std::move(launch)),
        is_cooperative_(is_cooperative),
        grid_(kernel, launch_, *this) {}

  // One that has to wait goes on with a thread of its own.
  void Start(const gpu::Event& own) {
    own_ = own;
    constexpr std::size_t kBarrierBytes = 64;
    if (is_cooperative_) {
      launch_.grid_barrier = NewMemoryOfKernels(gpu::Allocation::Kind::kRaw, kBarrierBytes);
      std::memset(Find(launch_.grid_barrier)->Reach(launch_.grid_barrier, kBarrierBytes), 0,
                  kBarrierBytes);
    }
    const ptx::Grid::State state = Advance();
    if (state == ptx::Grid::State::kEnded) return;
    TheGpus().AwaitChange(own_, grid_.LineOfPoll(), nullptr);
    std::thread([self = shared_from_this(), state] { self->GoOn(state); }).detach();
  }

  std::shared_ptr<gpu::Allocation> Find(ptx::U64 address) override {
    return TheGpus().memory().FindForKernel(gpu::AsPointer(address));
  }

  std::shared_ptr<gpu::Allocation> FindUsable(ptx::U64 address, const std::string& did) override {
    std::shared_ptr<gpu::Allocation> found = Find(address);
    const bool awaits_graph = found && found->awaits_graph;
    if (found && !awaits_graph && MayUse(gpu_, *found)) return found;
    constexpr ptx::U64 kNearNull = 1 << 20;
    const Located flawed = awaits_graph ? OutsideItsTime(*found, address)
                                        : LocateFor(gpu_, gpu::AsPointer(address), 1, true);
    throw ptx::Fault{ptx::Fault::Kind::kIllegalAddress,
                     did + (address < kNearNull ? "what a null pointer leads to" : flawed.flaw),
                     "A kernel can use live memory of its own GPU or of an enabled peer, and "
                     "pinned or managed memory.",
                     flawed.origin, flawed.origin_site};
  }

  ptx::U64 AddressOf(const ptx::Variable& variable) override {
    return MemoryOf(module_, variable, gpu_)->begin;
  }

  ptx::U64 Allocate(ptx::U64 bytes) override {
    const ptx::U64 limit = LimitOf(gpu_, cudaLimitMallocHeapSize);
    if (bytes == 0 || bytes > limit - std::min(limit, TheGpus().memory().UsageOf(gpu_).heap))
      return 0;
    return NewMemoryOfKernels(gpu::Allocation::Kind::kOfHeap, bytes);
  }

  bool Free(ptx::U64 address) override {
    const auto found = TheGpus().memory().Find(gpu::AsPointer(address));
    if (!found || found->begin != address || !found->is_of_kernels) return false;
    TheGpus().Free(found);
    return true;
  }

  void Print(std::string_view text) override {
    std::ignore = std::fwrite(text.data(), 1, text.size(), stdout);
  }

  void BeforePoll(const gpu::Operand& flags) override {
    TheGpus().Acquire(own_, flags, [this] { TheGpus().Touch(own_, grid_.TakeUses(false)); });
  }

  void BeforeFlag(const gpu::Operand& flag) override {
    gpu::Operands operands = grid_.TakeUses(false);
    operands.push_back(flag);
    TheGpus().Touch(own_, operands);
  }

  void OnRace(const ptx::ThreadRace& race) override {
    const auto describe = [this](const ptx::ThreadUse& use) {
      MemoryUse own{use.thread, use.writes, std::string(own_->launch.op), own_->launch.site};
      own.line = use.line;
      if (!use.is_copy_in_flight) return own;
      own.stream = "a cp.async of " + use.thread;
      own.advice =
          "That thread must first wait for its copy, as with __pipeline_wait_prior() or "
          "cp.async.wait_group. Other threads need a barrier after that.";
      return own;
    };
    TheGpus().ReportOnce({race.is_in_block ? BadAccess::Kind::kInBlock : BadAccess::Kind::kInGrid,
                          race.memory, describe(race.earlier), describe(race.later),
                          own_->launch.failures_before});
  }

 private:
  ptx::U64 NewMemoryOfKernels(gpu::Allocation::Kind kind, ptx::U64 bytes) const {
    return TheGpus().Allocate({kind, gpu_, bytes, own_->launch.site, nullptr, false, true})->begin;
  }

  void GoOn(ptx::Grid::State state) {
    const std::function<bool()> has_changed = [this] { return grid_.HasPolledWordChanged(); };
    for (; state != ptx::Grid::State::kEnded; state = Advance())
      TheGpus().AwaitChange(own_, grid_.LineOfPoll(),
                            state == ptx::Grid::State::kWaiting ? has_changed : nullptr);
  }

  // It finishes the command if the launch ends.
  ptx::Grid::State Advance() {
    std::optional<gpu::LateError> error;
    auto state = ptx::Grid::State::kEnded;
    {
      const std::scoped_lock turn(TurnOfLaunches());
      try {
        state = grid_.Run();
      } catch (const ptx::Fault& fault) {
        error = Report(fault);
      } catch (const std::exception& other) {
        error =
            Report({ptx::Fault::Kind::kOther, std::string("could not run: ") + other.what(), ""});
      }
      TheGpus().Touch(own_, grid_.TakeUses(state == ptx::Grid::State::kEnded));
    }
    if (state != ptx::Grid::State::kEnded) return state;
    if (is_cooperative_) Free(launch_.grid_barrier);
    freed_memory_.reset();
    TheGpus().Finish(std::exchange(own_, nullptr), {}, std::move(error));
    return state;
  }

  gpu::LateError Report(const ptx::Fault& fault) const {
    const std::string who = "the launch of " + std::string(own_->launch.op);
    std::string did = fault.did;
    if (!fault.thread.empty())
      did += ", in " + fault.thread + (fault.line.empty() ? "" : " at " + std::string(fault.line));
    const std::string advice =
        fault.advice + (fault.line.empty() && !fault.thread.empty()
                            ? " With -lineinfo, this report has the kernel's line."
                            : "");
    ReportGpuMisuse({who, own_->launch.site, did, advice, fault.origin, fault.origin_site, false, 0,
                     std::string(fault.line)},
                    own_->launch.failures_before);
    return {std::make_exception_ptr(LastingError(CodeOf(fault.kind), who + " " + did, gpu_))};
  }

  const ptx::Module& module_;
  ptx::Launch launch_;
  const bool is_cooperative_;
  const int gpu_ = CurrentGpu();
  std::shared_ptr<void> freed_memory_ = TheGpus().memory().KeepFreedMemory();
  ptx::Grid grid_;
  gpu::Event own_;
};

}  // namespace

std::function<void(const gpu::Event&)> RunnerOf(const ptx::Module& module,
                                                const ptx::Kernel& kernel, ptx::Launch launch,
                                                bool is_cooperative) {
  return [own = std::make_shared<PtxLaunch>(module, kernel, std::move(launch), is_cooperative)](
             const gpu::Event& event) { own->Start(event); };
}

}  // namespace ranktest::internal
