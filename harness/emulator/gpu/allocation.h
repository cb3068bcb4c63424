// Memory that the emulated GPUs can use.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <mutex>
#include <vector>

#include "harness/emulator/gpu/address_space.h"
#include "harness/emulator/gpu/guarded_pages.h"
#include "harness/emulator/gpu/race_detector.h"
#include "harness/support/base/limits.h"

namespace ranktest::internal::gpu {

// What new memory holds. Bytes of all ones are NaN in every floating-point type.
inline constexpr int kPoison = 0xff;

// In place of a GPU: pinned memory of the host.
inline constexpr int kPinned = -1;

// A write that a kernel may be polling for, and what that then follows.
struct Signal {
  Use use;
  Tick tick;
  Clock clock;
};

// Where memory in stream order comes from. Peer access does not count for it.
struct Pool {
  const int gpu;
  std::array<std::atomic<bool>, kMaxEmulatedGpus> is_open_to{};
  std::atomic<std::uint64_t> used{0};
  std::atomic<std::uint64_t> most_used{0};
  std::array<std::atomic<std::uint64_t>, 4> settings{1, 1, 1, 0};  // They change no result.
};

class Queue;
struct Node;

// Whoever holds one may go on using its bytes after the program has freed them.
class Allocation {
 public:
  enum class Kind : std::uint8_t {
    kTensor,      // libtorch's, on a GPU or pinned.
    kRaw,         // From the C interface, on a GPU or pinned.
    kPooled,      // The same, from the allocator that works in stream order.
    kManaged,     // It counts for a GPU, and the host may use it too.
    kRegistered,  // The program's own bytes, which it has pinned.
    kOfHeap,      // From a kernel's malloc().
  };
  struct Request {
    Kind kind;
    int gpu;
    std::size_t bytes;
    int site = 0;
    // The bytes, if they exist already. With `is_filled` they are to stay as they are.
    std::shared_ptr<char> data{};
    bool is_filled = false;
    bool is_of_kernels = false;  // It is a variable of device code, or from its malloc().
  };

  Allocation(const Request& request, AddressSpace::Range range);

  // Whether the program frees it through the C interface.
  bool is_raw() const {
    return kind != Kind::kTensor && kind != Kind::kRegistered && !is_of_kernels;
  }
  bool host_may_use() const { return gpu == kPinned || kind == Kind::kManaged; }
  // Whether it has pages of its own, and the emulation a second mapping of them.
  bool is_shared() const { return host_may_use() && kind != Kind::kRegistered; }
  std::uintptr_t end() const { return begin + bytes; }
  // CUDA aligns each allocation to 256 bytes, so none uses those up to here. They can be reached
  // too.
  std::uintptr_t padded_end() const { return is_raw() ? RoundUp(end(), 256) : end(); }
  ByteRegion whole() const { return ByteRegion::Between(begin, end()); }

  // The pointer through which the emulation reaches the program's `address`. It may use `count`
  // bytes from there. Any thread may call it.
  char* Reach(std::uintptr_t address, std::size_t count);
  bool has_untouched_bytes() const { return untouched_blocks_ > 0; }
  // Of registered memory, only those that hold nothing else. Null if there are none.
  GuardedPages* pages() const { return pages_; }

  const Kind kind;
  const int gpu;
  const std::uintptr_t begin;
  const std::size_t bytes;
  const bool is_of_kernels;
  int site;
  std::shared_ptr<Pool> pool;
  // If a graph allocates it at each launch, it stays while that lives, and this says whether it is
  // in use.
  std::weak_ptr<bool> is_in_use_by_graph;
  // The opposite, as far as the streams have run.
  std::atomic<bool> awaits_graph{false};

  // The rest belongs to the machine.
  AccessLog log;
  std::vector<Signal> signals;
  std::atomic<bool> has_signals{false};  // This alone may be read without its lock.
  std::shared_ptr<Node> last_upload;     // By a synchronous copy from pageable memory.
  bool is_freed = false;
  bool is_left_unguarded = false;  // A race of the host's has been reported.
  // libtorch's allocator gives freed memory back to the stream that was current when it was made.
  std::shared_ptr<Timeline> home;
  std::vector<std::shared_ptr<Queue>> recorded;  // The allocator waits for these first.
  std::vector<Access> last_uses;                 // Of each stream.
  std::vector<Access> inherited;  // Those of freed memory that this one may have got.

 private:
  std::shared_ptr<void> addresses_;
  std::shared_ptr<char> data_;
  std::unique_ptr<GuardedPages> registered_pages_;
  GuardedPages* pages_ = nullptr;
  // Large memory is poisoned in blocks, each when it is first reached.
  std::mutex mutex_;
  std::vector<bool> untouched_;
  std::atomic<std::size_t> untouched_blocks_{0};
};

}  // namespace ranktest::internal::gpu
