// A user's library, for the shell's %load.
#pragma once

#include <ATen/core/Tensor.h>

at::Tensor Triple(const at::Tensor& tensor);
