// A library that makes its own Gloo backend, and knows nothing of ranktest.
#pragma once

#include <torch/csrc/distributed/c10d/Backend.hpp>

// Connects the ranks that torchrun's variables describe.
c10::intrusive_ptr<c10d::Backend> ConnectGloo();
