// Stands in for Gloo's header, with what ProcessGroupGloo.hpp names. The code is in libtorch.
#pragma once

#include <chrono>

namespace gloo {

class Context {
 public:
  Context() = delete;
  void setTimeout(std::chrono::milliseconds timeout);
};

}  // namespace gloo
