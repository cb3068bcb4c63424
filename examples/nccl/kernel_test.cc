// A kernel that nvcc has compiled. It runs as it is, or a twin does in its place.
#include <array>

#include <ranktest/gpu.h>
#include <ranktest/ranktest.h>

#include "checked.h"
#include "scale.h"

namespace {

void ExpectTenfold() {
  std::array<float, 3> on_host{1, 2, 3};
  float* on_gpu = nullptr;
  Check(cudaMalloc(&on_gpu, sizeof on_host));
  Check(cudaMemcpy(on_gpu, on_host.data(), sizeof on_host, cudaMemcpyHostToDevice));

  Check(LaunchScale(on_gpu, 3, 10, nullptr));

  Check(cudaMemcpy(on_host.data(), on_gpu, sizeof on_host, cudaMemcpyDeviceToHost));
  EXPECT_EQ(on_host, (std::array<float, 3>{10, 20, 30}));
  Check(cudaFree(on_gpu));
}

DIST_TEST(Kernel, ScalesInStreamOrder, WorldSizes(1), NoGroup()) { ExpectTenfold(); }

DIST_TEST(Kernel, MayHaveATwin, WorldSizes(1), NoGroup()) {
  ranktest::EmulateKernel(Scale, [](float* values, int count, float factor) {
    for (int i = 0; i < count; ++i) values[i] *= factor;
  });
  ExpectTenfold();
}

}  // namespace
