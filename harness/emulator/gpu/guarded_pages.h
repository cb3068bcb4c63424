// Pages of pinned or managed memory, from which the host can be kept.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <vector>

namespace ranktest::internal::gpu {

// Any thread may use it. All but the constructor and the destructor are safe in a signal's handler.
class GuardedPages {
 public:
  // A page that a command reads can only be read, and one that a command writes is out of reach.
  // But it is open while it is borrowed.
  enum class Claim : std::uint8_t { kRead, kWrite, kBorrow };

  // For whole pages. `second` is where their bytes are always in reach, or null.
  GuardedPages(std::uintptr_t begin, std::uintptr_t end, char* second);
  GuardedPages(const GuardedPages&) = delete;
  GuardedPages& operator=(const GuardedPages&) = delete;
  ~GuardedPages();

  // Whether there have ever been any.
  static bool AnyExist();
  // Those that hold the address, or null.
  static GuardedPages* Find(std::uintptr_t address);

  // The same byte in the second mapping, or null.
  char* InReach(std::uintptr_t address) const {
    return second_ == nullptr ? nullptr : second_ + (address - begin_);
  }
  // `change` is 1 or -1. It is for those of these pages that hold any of the bytes.
  void Count(Claim claim, int change, std::uintptr_t begin, std::uintptr_t end);

  // These are for the page that holds the address.
  bool IsClaimed(std::uintptr_t address) const;
  // Until Close(), or until its claims change.
  static void Open(std::uintptr_t address);
  void Close(std::uintptr_t address) const;
  void OpenForGood(std::uintptr_t address);

 private:
  using Claims = std::array<std::atomic<int>, 3>;

  std::size_t IndexOf(std::uintptr_t address) const;
  // Gives the pages from `first` to before `last` the rights that their claims ask for.
  void Apply(std::size_t first, std::size_t last) const;

  const std::uintptr_t begin_;
  char* const second_;
  std::vector<Claims> pages_;
  std::size_t slot_ = 0;
};

}  // namespace ranktest::internal::gpu
