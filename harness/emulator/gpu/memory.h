// The allocations of a rank's GPUs: which a pointer leads to, and how much they hold.
#pragma once

#include <atomic>
#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <stdexcept>

#include "harness/emulator/gpu/allocation.h"

namespace ranktest::internal::gpu {

struct OutOfMemory : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Of one GPU, in bytes.
struct MemoryUsage {
  struct Amount {
    std::uint64_t now = 0;
    std::uint64_t peak = 0;
  };
  std::uint64_t size = 0;
  std::uint64_t held = 0;
  Amount tensors;
  Amount blocks;           // The same, each rounded up as by libtorch's allocator.
  std::uint64_t heap = 0;  // What kernels have from malloc(). It is not among the rest.
  double fraction = 1;     // How much of the size tensors may take.
};

// Thread-safe. It must outlast its allocations.
class Memory {
 public:
  // Each GPU has `bytes_per_gpu`, or no limit if that is 0.
  void BeginCase(std::uint64_t bytes_per_gpu);

  // These two are the machine's to call. Throws OutOfMemory, or std::bad_alloc.
  std::shared_ptr<Allocation> Allocate(const Allocation::Request& request);
  void Free(const std::shared_ptr<Allocation>& allocation);

  // The live one that the pointer leads into, or null.
  std::shared_ptr<Allocation> Find(const void* pointer);
  bool Overlaps(const void* pointer, std::size_t bytes);
  std::vector<std::shared_ptr<Allocation>> All();
  // Whether the pointer is a GPU's, though perhaps to nothing.
  bool IsGpuPointer(const void* pointer);
  // Whether the address is still kept from the host's own memory.
  bool IsReserved(const void* pointer);
  // The lowest address of all allocations, and the one after the highest.
  std::pair<std::uintptr_t, std::uintptr_t> Bounds();
  bool HasSharedMemory();

  // For a kernel in a queue, which may follow pointers to memory that is freed in stream order.
  // While the result lives, FindForKernel() finds also what is freed from now on.
  std::shared_ptr<void> KeepFreedMemory();
  std::shared_ptr<Allocation> FindForKernel(const void* pointer);
  // The bytes that the program has freed, and that commands in the queues still hold.
  std::uint64_t freed_but_held() const { return freed_but_held_; }

  MemoryUsage UsageOf(int gpu);
  void ResetPeakOfTensors(int gpu);
  void LimitTensors(int gpu, double fraction);
  // Over all GPUs.
  MemoryUsage::Amount Held();

 private:
  using Table = std::map<std::uintptr_t, std::shared_ptr<Allocation>>;

  static std::shared_ptr<Allocation> FindIn(const Table& table, const void* pointer);
  std::uint64_t SizeOf(const MemoryUsage& usage) const;
  void RequireRoom(const Allocation::Request& request);
  void Count(const Allocation& allocation, bool is_new);

  std::atomic<std::uint64_t> freed_but_held_{0};
  std::mutex mutex_;
  std::uint64_t bytes_per_gpu_ = 0;
  AddressSpace of_gpus_{AddressSpace::Kind::kOfGpus};
  AddressSpace shared_{AddressSpace::Kind::kShared};
  Table live_;
  std::size_t live_shared_ = 0;
  std::map<int, MemoryUsage> usage_;
  MemoryUsage::Amount held_;

  std::set<std::uint64_t> keepers_;
  std::uint64_t keepers_made_ = 0;
  Table kept_;
  std::deque<std::pair<std::uint64_t, std::uintptr_t>> kept_for_;  // With the last keeper of each.
};

}  // namespace ranktest::internal::gpu
