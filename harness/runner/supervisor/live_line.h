// One line at the foot of a terminal, which is redrawn in place and leaves nothing behind.
#pragma once

#include <string>

namespace ranktest::internal {

class LiveLine {
 public:
  LiveLine() = default;
  LiveLine(const LiveLine&) = delete;
  LiveLine& operator=(const LiveLine&) = delete;
  ~LiveLine() { Show(""); }

  // Does nothing unless standard output is a terminal that can do it.
  void Show(const std::string& text);

 private:
  std::string shown_;
};

}  // namespace ranktest::internal
