// Bugs around cuBLAS, each of which expects its report, and correct programs that look like them.

#include "tests/libraries/cublas/support.h"

namespace cuda_tests {
namespace {

using CublasBug = Cublas;

DIST_TEST_F(Cublas, BadArgumentsGetTheirStatusAndAReason) {
  float* const c = Floats(16);
  testing::internal::CaptureStderr();
  EXPECT_EQ(Square(Floats(16), c, 3), CUBLAS_STATUS_INVALID_VALUE);
  EXPECT_THAT(testing::internal::GetCapturedStderr(),
              testing::HasSubstr("cublasSgemm: CUBLAS_STATUS_INVALID_VALUE: lda is 3"));
  EXPECT_EQ(
      cublasGemmEx(handle, CUBLAS_OP_N, CUBLAS_OP_N, 1, 1, 1, &one, c, CUDA_R_16F, 1, c, CUDA_R_32F,
                   1, &one, c + 1, CUDA_R_32F, 1, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT),
      CUBLAS_STATUS_NOT_SUPPORTED);
  OK(cublasDestroy(handle));
  EXPECT_EQ(Square(c, c), CUBLAS_STATUS_NOT_INITIALIZED);
}

DIST_TEST_F(CublasBug, TheResultIsReadEarly,
            ExpectFailure("^Race: .*writes +cublasSgemm +support.h")) {
  float* const c = Floats(16);
  cublasSetStream(handle, NewStream());
  Square(Floats(16), c);
  OnHost(c);
}

DIST_TEST_F(Cublas, TwoStreamsMayWriteTheHalvesOfEachColumn) {
  const float* const a = Floats(16);
  float* const c = Floats(32);
  for (const int half : {0, 4}) {
    OK(cublasSetStream(handle, NewStream()));
    OK(cublasSgemm(handle, CUBLAS_OP_N, CUBLAS_OP_N, 4, 4, 4, &one, a, 4, a, 4, &one, c + half, 8));
  }
  OK(cudaDeviceSynchronize());
  EXPECT_THAT(OnHost(c, 32), Each(5));
}

DIST_TEST_F(CublasBug, TwoStreamsShareAWorkspace, ExpectFailure("^Race: .*uint8.1024.")) {
  float* const workspace = Floats(256);
  for (int i = 0; i < 2; ++i) {
    cublasSetStream(handle, NewStream());
    cublasSetWorkspace(handle, workspace, 1024);
    Square(Floats(16), Floats(16));
  }
}

DIST_TEST_F(CublasBug, ALeadingDimensionIsTooLarge,
            ExpectFailure("^Misuse: .*as A, 76 bytes, which runs past")) {
  Square(Floats(16), Floats(16), 5);
}

DIST_TEST_F(CublasBug, TheResultIsAFactor, ExpectFailure("^Misuse: .*overlaps a factor")) {
  float* const c = Floats(16);
  Square(c, c);
}

DIST_TEST_F(CublasBug, TheHandleIsAnotherGpus, Gpus(2),
            ExpectFailure("^Misuse: .*a handle of GPU 0, and GPU 1 is current")) {
  cudaSetDevice(1);
  Square(Floats(16), Floats(16));
}

DIST_TEST_F(CublasBug, AScalarIsOnTheGpu, ExpectFailure("^Misuse: .*pointer mode")) {
  cublasSscal(handle, 1, Floats(1), Floats(1), 1);
}

DIST_TEST_F(CublasBug, ThePointersOfABatchAreTheHosts,
            ExpectFailure("^Misuse: .*as Aarray, pageable memory")) {
  const std::array pointers{Floats(1), Floats(1)};
  cublasSgemmBatched(handle, CUBLAS_OP_N, CUBLAS_OP_N, 1, 1, 1, &one, pointers.data(), 1,
                     pointers.data(), 1, &one, &pointers[1], 1, 1);
}

DIST_TEST_F(CublasBug, ABatchRacesThroughItsPointers,
            ExpectFailure("^Race: .*writes +cublasSgemmBatched")) {
  float* const c = Floats(1);
  auto* const pointers = OnGpu<float*>({Floats(1), c});
  cublasSetStream(handle, NewStream());
  cublasSgemmBatched(handle, CUBLAS_OP_N, CUBLAS_OP_N, 1, 1, 1, &one, pointers, 1, pointers, 1,
                     &one, pointers + 1, 1, 1);
  OnHost(c);
}

// Another stream is busy until the call has returned.
class CublasAtAGate : public Cublas {
 protected:
  void SetUp() override {
    Cublas::SetUp();
    x = Floats(16);
    y = Floats(16);
    pointers = OnGpu<float*>({x, y});
    OK(cublasSetStream(handle, NewStream()));
    OK(cublasSetPointerMode(handle, CUBLAS_POINTER_MODE_DEVICE));
    OK(cudaDeviceSynchronize());
  }
  static void Pass(const std::function<cublasStatus_t()>& call) {
    std::promise<void> gate;
    OK(cudaLaunchHostFunc(NewStream(), AwaitGate, &gate));
    OK(call());
    gate.set_value();
    OK(cudaDeviceSynchronize());
  }
  cublasStatus_t Product() {
    return cublasSgemm(handle, CUBLAS_OP_N, CUBLAS_OP_N, 1, 1, 1, x, x, 1, x, 1, x, y, 1);
  }

  float* x = nullptr;
  float* y = nullptr;
  float** pointers = nullptr;
};

constexpr const char* kWaitsForLoading = "^Deadlock: .*CUDA loads a kernel of cuBLAS";

DIST_TEST_F(CublasAtAGate, AFirstProductWaits, ExpectFailure(kWaitsForLoading)) {
  Pass([&] { return Product(); });
}

DIST_TEST_F(CublasAtAGate, AFirstBatchWaits, ExpectFailure(kWaitsForLoading)) {
  Pass([&] {
    return cublasSgemmBatched(handle, CUBLAS_OP_N, CUBLAS_OP_N, 1, 1, 1, x, pointers, 1, pointers,
                              1, x, pointers + 1, 1, 1);
  });
}

DIST_TEST_F(CublasAtAGate, AFirstSumWaits, ExpectFailure(kWaitsForLoading)) {
  Pass([&] { return cublasSdot(handle, 1, x, 1, x, 1, y); });
}

DIST_TEST_F(CublasAtAGate, ASecondProductDoesNotWait) {
  OK(Product());
  Pass([&] { return Product(); });
}

DIST_TEST_F(Cublas, IsCapturedWithItsScalars) {
  float* const x = Floats(1);
  cudaStream_t stream = NewStream();
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t executable = nullptr;
  float factor = 3;
  OK(cublasSetStream(handle, stream));
  OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  OK(cublasSscal(handle, 1, &factor, x, 1));
  OK(cudaStreamEndCapture(stream, &graph));
  OK(cudaGraphInstantiate(&executable, graph));
  factor = 0;
  for (int i = 0; i < 2; ++i) OK(cudaGraphLaunch(executable, nullptr));
  EXPECT_THAT(OnHost(x), ElementsAre(9));
}

}  // namespace
}  // namespace cuda_tests
