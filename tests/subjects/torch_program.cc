// A program with a main() of its own that links libtorch and nothing of ranktest's.

#include <cstdio>

#include <ATen/core/Tensor.h>
#include <ATen/ops/ones.h>

int main() {  // NOLINT(bugprone-exception-escape): ranktest-run would report it.
  const at::Tensor ones = at::ones({4}, at::Device(at::kCUDA, 1));
  std::printf("%d on %s\n", ones.sum().item<int>(), ones.device().str().c_str());
}
