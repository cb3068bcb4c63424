// Stands in for Gloo's header, with what ProcessGroupGloo.hpp names. The code is in libtorch.
#pragma once

// Only a Gloo that is recent enough for libtorch has this file.
#if __has_include(<gloo/common/store.h>)
#include_next <gloo/transport/device.h>
#else

namespace gloo::transport {

class Device;

class UnboundBuffer {
 public:
  virtual ~UnboundBuffer() = 0;
};

}  // namespace gloo::transport

#endif
