// Stands in for Gloo's header, with what ProcessGroupGloo.hpp names. The code is in libtorch.
#pragma once

namespace gloo::transport {

class Device;

class UnboundBuffer {
 public:
  virtual ~UnboundBuffer() = 0;
};

}  // namespace gloo::transport
