// Memory in pages of its own, so that its address is not soon given out again, and so that the
// host can be kept from it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace ranktest::internal {

std::size_t PageSize();

class Pages {
 public:
  // What the program may do through address().
  enum class Rights : std::uint8_t { kNone, kRead, kAll };

  // Only pages that are `guardable` can be restricted. Throws std::bad_alloc.
  Pages(std::size_t bytes, bool guardable);
  Pages(const Pages&) = delete;
  Pages& operator=(const Pages&) = delete;
  ~Pages();

  std::uintptr_t address() const { return reinterpret_cast<std::uintptr_t>(guarded_); }
  // The same bytes, never restricted.
  char* data() const { return data_; }
  // Up to the end of the last page.
  std::size_t capacity() const { return capacity_; }

  // Affects only pages that hold no other bytes, so that every fault is a use of these.
  void Restrict(std::uintptr_t begin, std::uintptr_t end, Rights rights);
  void Open();

 private:
  std::size_t bytes_;
  std::size_t capacity_;
  char* data_;
  char* guarded_;
  std::vector<Rights> rights_;  // By page. Empty while all are open.
};

}  // namespace ranktest::internal
