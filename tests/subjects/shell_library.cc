#include "tests/subjects/shell_library.h"

at::Tensor Triple(const at::Tensor& tensor) { return tensor.mul(3); }
