#include "harness/emulator/gpu/memory.h"

#include <algorithm>
#include <ranges>
#include <string>

namespace ranktest::internal::gpu {

namespace {

void ResetPeaks(MemoryUsage& usage) {
  usage.tensors.peak = usage.tensors.now;
  usage.blocks.peak = usage.blocks.now;
}

}  // namespace

void Memory::BeginCase(std::uint64_t bytes_per_gpu) {
  const std::scoped_lock lock(mutex_);
  bytes_per_gpu_ = bytes_per_gpu;
  held_.peak = held_.now;
  for (auto& [gpu, usage] : usage_) ResetPeaks(usage);
  // Each case numbers its sites anew.
  for (auto& [begin, allocation] : live_) allocation->site = 0;
  shared_.Leave();
}

void Memory::Count(const Allocation& allocation, bool is_new) {
  if (allocation.is_shared()) is_new ? ++live_shared_ : --live_shared_;
  const std::uint64_t change = is_new ? allocation.bytes : -allocation.bytes;
  if (allocation.kind == Allocation::Kind::kOfHeap) usage_[allocation.gpu].heap += change;
  if (allocation.gpu == kPinned || allocation.is_of_kernels) return;
  const auto add = [&](MemoryUsage::Amount& amount, std::uint64_t unit = 1) {
    const std::uint64_t bytes = RoundUp(allocation.bytes, unit);
    amount.peak = std::max(amount.peak, amount.now += is_new ? bytes : -bytes);
  };
  MemoryUsage& usage = usage_[allocation.gpu];
  // Managed memory moves to the host when the GPU is full.
  if (allocation.kind != Allocation::Kind::kManaged) usage.held += change;
  if (allocation.kind == Allocation::Kind::kTensor) {
    add(usage.tensors);
    add(usage.blocks, 512);
  }
  add(held_);
}

std::uint64_t Memory::SizeOf(const MemoryUsage& usage) const {
  // What a GPU with no limit says that it has.
  constexpr std::uint64_t kNominalSize = std::uint64_t{80} << 30;
  return std::max(usage.held, bytes_per_gpu_ == 0 ? kNominalSize : bytes_per_gpu_);
}

void Memory::RequireRoom(const Allocation::Request& request) {
  const auto require = [&](std::uint64_t limit, std::uint64_t held, const char* for_whom) {
    if (request.bytes <= limit - std::min(held, limit)) return;
    throw OutOfMemory("CUDA out of memory. Tried to allocate " + std::to_string(request.bytes) +
                      " bytes. GPU " + std::to_string(request.gpu) + " has " +
                      std::to_string(limit) + " bytes" + for_whom + ", of which " +
                      std::to_string(held) + " are allocated.");
  };
  const MemoryUsage& usage = usage_[request.gpu];
  if (request.kind == Allocation::Kind::kTensor && usage.fraction < 1) {
    require(static_cast<std::uint64_t>(usage.fraction * static_cast<double>(SizeOf(usage))),
            usage.tensors.now, " in this process's memory fraction");
  }
  if (bytes_per_gpu_ != 0) require(bytes_per_gpu_, usage.held, "");
}

std::shared_ptr<Allocation> Memory::Allocate(const Allocation::Request& request) {
  const std::scoped_lock lock(mutex_);
  const bool is_shared = request.gpu == kPinned || request.kind == Allocation::Kind::kManaged;
  if (!is_shared) RequireRoom(request);
  AddressSpace::Range range{AddressOf(request.data.get()), nullptr, nullptr};
  if (request.kind != Allocation::Kind::kRegistered)
    range = (is_shared ? shared_ : of_gpus_).Take(request.bytes);
  std::shared_ptr<Allocation> allocation(new Allocation(request, std::move(range)),
                                         [this](const Allocation* own) {
                                           if (own->is_freed) freed_but_held_ -= own->bytes;
                                           delete own;
                                         });
  Count(*allocation, true);
  live_.emplace(allocation->begin, allocation);
  return allocation;
}

void Memory::Free(const std::shared_ptr<Allocation>& allocation) {
  // A closed range between two open ones takes mappings of its own.
  constexpr std::size_t kMostOpenRanges = 12'000;
  const std::scoped_lock lock(mutex_);
  if (std::exchange(allocation->is_freed, true)) return;
  freed_but_held_ += allocation->bytes;
  Count(*allocation, false);
  live_.erase(allocation->begin);
  if (allocation->is_shared() && live_shared_ < kMostOpenRanges)
    Protect(allocation->begin, RoundUp(allocation->end(), PageSize()) + PageSize(), Rights::kNone);
  if (keepers_.empty()) return;
  kept_.emplace(allocation->begin, allocation);
  kept_for_.emplace_back(keepers_made_, allocation->begin);
}

std::shared_ptr<Allocation> Memory::FindIn(const Table& table, const void* pointer) {
  const auto after = table.upper_bound(AddressOf(pointer));
  if (after == table.begin() || AddressOf(pointer) >= std::prev(after)->second->end())
    return nullptr;
  return std::prev(after)->second;
}

std::shared_ptr<Allocation> Memory::Find(const void* pointer) {
  const std::scoped_lock lock(mutex_);
  return FindIn(live_, pointer);
}

std::vector<std::shared_ptr<Allocation>> Memory::All() {
  const std::scoped_lock lock(mutex_);
  const auto all = std::views::values(live_);
  return {all.begin(), all.end()};
}

bool Memory::IsGpuPointer(const void* pointer) {
  const std::scoped_lock lock(mutex_);
  const std::shared_ptr<Allocation> allocation = FindIn(live_, pointer);
  return allocation ? !allocation->host_may_use() : of_gpus_.IsRecent(AddressOf(pointer));
}

bool Memory::Overlaps(const void* pointer, std::size_t bytes) {
  const std::scoped_lock lock(mutex_);
  const auto after = live_.lower_bound(AddressOf(pointer) + bytes);
  return after != live_.begin() && std::prev(after)->second->end() > AddressOf(pointer);
}

bool Memory::IsReserved(const void* pointer) {
  const std::scoped_lock lock(mutex_);
  return of_gpus_.IsRecent(AddressOf(pointer)) || shared_.IsRecent(AddressOf(pointer));
}

std::pair<std::uintptr_t, std::uintptr_t> Memory::Bounds() {
  std::pair<std::uintptr_t, std::uintptr_t> bounds{UINTPTR_MAX, 0};
  const std::scoped_lock lock(mutex_);
  for (const Table* table : {&live_, &kept_}) {
    if (table->empty()) continue;
    bounds.first = std::min(bounds.first, table->begin()->first);
    bounds.second = std::max(bounds.second, table->rbegin()->second->end());
  }
  return bounds;
}

bool Memory::HasSharedMemory() {
  const std::scoped_lock lock(mutex_);
  return live_shared_ > 0;
}

std::shared_ptr<void> Memory::KeepFreedMemory() {
  const std::scoped_lock lock(mutex_);
  keepers_.insert(++keepers_made_);
  return {nullptr, [this, own = keepers_made_](void* /*nothing*/) {
            const std::scoped_lock again(mutex_);
            keepers_.erase(own);
            const std::uint64_t first = keepers_.empty() ? UINT64_MAX : *keepers_.begin();
            for (; !kept_for_.empty() && kept_for_.front().first < first; kept_for_.pop_front())
              kept_.erase(kept_for_.front().second);
          }};
}

std::shared_ptr<Allocation> Memory::FindForKernel(const void* pointer) {
  const std::scoped_lock lock(mutex_);
  const std::shared_ptr<Allocation> live = FindIn(live_, pointer);
  return live ? live : FindIn(kept_, pointer);
}

MemoryUsage Memory::UsageOf(int gpu) {
  const std::scoped_lock lock(mutex_);
  MemoryUsage usage = usage_[gpu];
  usage.size = SizeOf(usage);
  return usage;
}

void Memory::ResetPeakOfTensors(int gpu) {
  const std::scoped_lock lock(mutex_);
  ResetPeaks(usage_[gpu]);
}

void Memory::LimitTensors(int gpu, double fraction) {
  const std::scoped_lock lock(mutex_);
  usage_[gpu].fraction = fraction;
}

MemoryUsage::Amount Memory::Held() {
  const std::scoped_lock lock(mutex_);
  return held_;
}

}  // namespace ranktest::internal::gpu
