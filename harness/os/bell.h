// Lets the processes of one machine wake each other, through a small file that they all map.
#pragma once

#include <chrono>
#include <cstdint>
#include <string>

namespace ranktest::internal {

class Bell {
 public:
  // Throws std::system_error.
  explicit Bell(const std::string& path);
  Bell(const Bell&) = delete;
  Bell& operator=(const Bell&) = delete;
  ~Bell();

  void Ring();
  std::uint32_t rings() const;
  // Returns at once if it has rung since rings() was `heard`.
  void Wait(std::uint32_t heard, std::chrono::milliseconds at_most) const;

 private:
  std::uint32_t* count_;
};

}  // namespace ranktest::internal
