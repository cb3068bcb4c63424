#include "harness/emulator/gpu/host_faults.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "harness/emulator/gpu/own_gpus.h"
#include "harness/support/os/of_this_thread.h"

namespace ranktest::internal {
namespace {

// Those that are open for the instruction that this thread is stepping over. A gather can use many.
thread_local std::array<std::uintptr_t, 16> open_addresses;
thread_local std::size_t open_count = 0;
thread_local bool is_polling = false;

struct PollInProgress {
  gpu::Poll poll;
  std::uintptr_t address = 0;
  const void* instruction = nullptr;
  std::string hidden;  // What the command has written, if the old bytes stand in its place.
};

AfterFault StepOver(std::uintptr_t address) {
  gpu::GuardedPages::Open(address);
  if (open_count < open_addresses.size()) open_addresses.at(open_count++) = address;
  return AfterFault::kStep;
}

// It takes no lock.
AfterFault LetPass(const Fault& fault, gpu::GuardedPages& pages) {
  const std::uintptr_t address = gpu::AddressOf(fault.address);
  // A lock lies there, and the kernel must be able to reach it too.
  if (fault.is_atomic || !TheGpus().TakeStep()) {
    pages.OpenForGood(address);
    return AfterFault::kRetry;
  }
  return StepOver(address);
}

// An error of the command is for the program's next wait, and cannot be thrown from here.
bool Learn(const gpu::Event& command, bool waits) try {
  if (waits && !TheGpus().LearnFromLaunch(command))
    TheGpus().HostWaits(command, gpu::kThroughPointer);
  return waits || TheGpus().LearnFromLaunch(command) || TheGpus().Query(command);
} catch (const std::exception&) {
  return true;
}

AfterFault LetPoll(const Fault& fault, gpu::GuardedPages& pages, gpu::Poll poll) {
  if (poll.is_repeated && Learn(poll.command, false)) return AfterFault::kRetry;
  const std::uintptr_t address = gpu::AddressOf(fault.address);
  auto& own = OfThisThread<PollInProgress>() = {std::move(poll), address, fault.instruction, ""};
  is_polling = true;
  if (own.poll.before != std::string_view(pages.InReach(address), own.poll.before.size()) &&
      TheGpus().HasBegun(own.poll.command)) {
    own.hidden.assign(pages.InReach(address), own.poll.before.size());
    std::ranges::copy(own.poll.before, pages.InReach(address));
  }
  return StepOver(address);
}

void EndPoll() {
  const PollInProgress own = std::exchange(OfThisThread<PollInProgress>(), {});
  char* const flag = gpu::GuardedPages::Find(own.address)->InReach(own.address);
  if (own.poll.before == std::string_view(flag, own.poll.before.size())) {
    std::ranges::copy(own.hidden, flag);
    return;
  }
  // It has been written just now, and the host may have seen that.
  TheGpus().NotePoll(own.address, own.instruction, 0);
  if (own.hidden.empty()) Learn(own.poll.command, true);
}

void ReportGpuMemoryUsed(const Fault& fault, const gpu::Allocation& allocation) {
  ReportGpuMisuse({"host code", CallerSite(),
                   std::string(fault.write ? "wrote" : "read") + " GPU memory: byte " +
                       std::to_string(gpu::AddressOf(fault.address) - allocation.begin) + " of " +
                       std::to_string(allocation.bytes),
                   allocation.kind == gpu::Allocation::Kind::kTensor
                       ? "Copy the tensor with cpu() first, or use item()."
                       : "Copy the bytes with cudaMemcpy(), or use pinned or managed memory.",
                   "It was allocated", allocation.site, true});
}

}  // namespace

AfterFault ExplainGpuFault(const Fault& fault) {
  gpu::Machine& gpus = TheGpus();
  const std::uintptr_t address = gpu::AddressOf(fault.address);
  gpu::GuardedPages* const pages = gpu::GuardedPages::Find(address);
  // Not every processor tells a write from a read.
  const bool may_write = fault.write || !kTellsWritesFromReads;
  if (pages != nullptr && pages->IsClaimed(address) && !gpus.MayBeBusy(fault.address, 1, may_write))
    return LetPass(fault, *pages);

  // The rest allocates, which is safe here: malloc() never follows such a pointer.
  const std::shared_ptr<gpu::Allocation> allocation = gpus.memory().Find(fault.address);
  if (allocation != nullptr && !allocation->host_may_use()) ReportGpuMemoryUsed(fault, *allocation);
  if (allocation == nullptr || pages == nullptr) return AfterFault::kCrash;
  const int site = CallerSite();
  if (!may_write && !is_polling && gpus.can_step()) {
    if (auto poll = gpus.NotePoll(address, fault.instruction, site))
      return LetPoll(fault, *pages, *std::move(poll));
  }
  gpu::Operand operand{allocation, {ByteRegion::Between(address, address + 1), fault.write}};
  operand.use.is_strong = fault.is_atomic;
  if (gpus.HostUses(operand, gpu::kThroughPointer, site)) return AfterFault::kRetry;
  operand.use.write = may_write;
  if (may_write != fault.write && gpus.HostUses(operand, gpu::kThroughPointer, site))
    return AfterFault::kRetry;
  if (pages->IsClaimed(address)) return LetPass(fault, *pages);
  // Another thread has waited meanwhile. But registered memory may be out of reach by itself.
  thread_local const void* last_retried = nullptr;
  const bool is_again = std::exchange(last_retried, fault.address) == fault.address;
  return allocation->is_shared() || !is_again ? AfterFault::kRetry : AfterFault::kCrash;
}

void AfterGpuStep() {
  for (; open_count > 0; --open_count) {
    const std::uintptr_t address = open_addresses.at(open_count - 1);
    if (const auto* const pages = gpu::GuardedPages::Find(address)) pages->Close(address);
  }
  if (std::exchange(is_polling, false)) EndPoll();
}

}  // namespace ranktest::internal
