// Lets the processes of one machine wake each other, through a small file that they all map.
#pragma once

#include <chrono>
#include <cstdint>
#include <string>

namespace ranktest::internal {

class SharedWakeup {
 public:
  // Throws std::system_error.
  explicit SharedWakeup(const std::string& path);
  SharedWakeup(const SharedWakeup&) = delete;
  SharedWakeup& operator=(const SharedWakeup&) = delete;
  ~SharedWakeup();

  void Wake();
  std::uint32_t count() const;
  // Returns at once if it has been woken since count() was `seen`.
  void Wait(std::uint32_t seen, std::chrono::milliseconds at_most) const;

 private:
  std::uint32_t* count_;
};

}  // namespace ranktest::internal
