#include <cublas_v2.h>
#include <curand.h>

#include <stdexcept>
#include <string>

#include "trainer.h"

namespace {

// Each layer has a square matrix, and each sample is a column.
constexpr int kWidth = 16;
constexpr int kWeights = kWidth * kWidth;
constexpr int kSamples = 32;

void Check(int status) {
  if (status != 0) throw std::runtime_error("a call has failed with " + std::to_string(status));
}

__global__ void Rectify(float* hidden) {
  const int i = blockIdx.x * kWidth + threadIdx.x;
  hidden[i] = fmaxf(hidden[i], 0);
}

// The network is to give its input back. The output becomes the gradient of the loss.
__global__ void Compare(float* output, const float* input, float* loss) {
  const int i = blockIdx.x * kWidth + threadIdx.x;
  const float error = output[i] - input[i];
  atomicAdd(loss, error * error / kSamples);
  output[i] = 2 * error / kSamples;
}

__global__ void RectifyBackward(float* gradient, const float* hidden) {
  const int i = blockIdx.x * kWidth + threadIdx.x;
  if (hidden[i] == 0) gradient[i] = 0;
}

__global__ void Descend(float* weights, const float* gradients) {
  const int i = blockIdx.x * kWeights + threadIdx.x;
  weights[i] -= 0.05F * gradients[i];
}

float* Floats(int count) {
  float* memory = nullptr;
  Check(cudaMallocManaged(&memory, count * sizeof(float)));
  Check(cudaMemset(memory, 0, count * sizeof(float)));
  return memory;
}

}  // namespace

Trained Train(ncclComm_t comm, int steps, bool waits_for_sums) {
  int rank = 0;
  int size = 0;
  Check(ncclCommUserRank(comm, &rank));
  Check(ncclCommCount(comm, &size));
  const int own = kSamples / size;
  float* const weights = Floats(2 * kWeights);
  float* const gradients = Floats(2 * kWeights);
  float* const samples = Floats(kWidth * kSamples);
  float* const hidden = Floats(kWidth * own);
  float* const output = Floats(kWidth * own);
  float* const back = Floats(kWidth * own);
  float* const losses = Floats(steps);
  const float* const input = samples + rank * own * kWidth;

  cudaStream_t compute = nullptr;
  cudaStream_t sums = nullptr;
  cudaEvent_t event = nullptr;
  cublasHandle_t blas = nullptr;
  curandGenerator_t random = nullptr;
  Check(cudaStreamCreate(&compute));
  Check(cudaStreamCreate(&sums));
  Check(cudaEventCreate(&event));
  Check(cublasCreate(&blas));
  Check(cublasSetStream(blas, compute));
  Check(curandCreateGenerator(&random, CURAND_RNG_PSEUDO_DEFAULT));
  Check(curandGenerateNormal(random, weights, 2 * kWeights, 0, 0.25F));
  Check(curandGenerateNormal(random, samples, kWidth * kSamples, 0, 1));

  const auto multiply = [&](float* c, const float* a, cublasOperation_t on_a, const float* b,
                            cublasOperation_t on_b, int n, int k) {
    const float one = 1;
    const float zero = 0;
    Check(
        cublasSgemm(blas, on_a, on_b, kWidth, n, k, &one, a, kWidth, b, kWidth, &zero, c, kWidth));
  };
  const auto make_wait = [&](cudaStream_t waiting, cudaStream_t awaited) {
    Check(cudaEventRecord(event, awaited));
    Check(cudaStreamWaitEvent(waiting, event));
  };
  const auto sum = [&](float* values, int count) {
    make_wait(sums, compute);
    Check(ncclAllReduce(values, values, count, ncclFloat, ncclSum, comm, sums));
  };
  for (int step = 0; step < steps; ++step) {
    multiply(hidden, weights, CUBLAS_OP_N, input, CUBLAS_OP_N, own, kWidth);
    Rectify<<<own, kWidth, 0, compute>>>(hidden);
    multiply(output, weights + kWeights, CUBLAS_OP_N, hidden, CUBLAS_OP_N, own, kWidth);
    Compare<<<own, kWidth, 0, compute>>>(output, input, losses + step);
    // The second layer's gradient is summed while the first's is computed.
    multiply(gradients + kWeights, output, CUBLAS_OP_N, hidden, CUBLAS_OP_T, kWidth, own);
    sum(gradients + kWeights, kWeights);
    multiply(back, weights + kWeights, CUBLAS_OP_T, output, CUBLAS_OP_N, own, kWidth);
    RectifyBackward<<<own, kWidth, 0, compute>>>(back, hidden);
    multiply(gradients, back, CUBLAS_OP_N, input, CUBLAS_OP_T, kWidth, own);
    sum(gradients, kWeights);
    if (waits_for_sums) make_wait(compute, sums);
    Descend<<<2, kWeights, 0, compute>>>(weights, gradients);
  }
  sum(losses, steps);
  Check(cudaDeviceSynchronize());

  Trained trained{{weights, weights + 2 * kWeights}, {losses, losses + steps}};
  Check(curandDestroyGenerator(random));
  Check(cublasDestroy(blas));
  Check(cudaEventDestroy(event));
  for (cudaStream_t stream : {compute, sums}) Check(cudaStreamDestroy(stream));
  for (float* memory : {weights, gradients, samples, hidden, output, back, losses})
    Check(cudaFree(memory));
  return trained;
}
