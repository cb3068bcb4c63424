// Stands in for Gloo's header, with what ProcessGroupGloo.hpp names. The code is in libtorch.
#pragma once

// Only a Gloo that is recent enough for libtorch has this file.
#if __has_include(<gloo/common/store.h>)
#include_next <gloo/context.h>
#else

#include <chrono>

namespace gloo {

class Context {
 public:
  Context() = delete;
  void setTimeout(std::chrono::milliseconds timeout);
};

}  // namespace gloo

#endif
