// Heat spreads along a rod whose ends meet. Each rank holds a piece on its GPU. With --hurry, a
// rank sends the ends of its piece while its kernel may still be writing them.

#include <mpi.h>

#include <cstdio>
#include <cstring>
#include <utility>
#include <vector>

constexpr int kCells = 256;  // Of each rank, between two that are its neighbours'.

__global__ void Relax(const float* now, float* next) {
  const int i = 1 + blockIdx.x * blockDim.x + threadIdx.x;
  next[i] = (now[i - 1] + 2 * now[i] + now[i + 1]) / 4;
}

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  const bool hurry = argc > 1 && std::strcmp(argv[1], "--hurry") == 0;
  int rank, size, gpus;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  if (cudaGetDeviceCount(&gpus) != cudaSuccess) MPI_Abort(MPI_COMM_WORLD, 1);
  cudaSetDevice(rank % gpus);
  const int left = (rank + size - 1) % size;
  const int right = (rank + 1) % size;
  const int ends[2][4] = {{1, left, kCells + 1, right}, {kCells, right, 0, left}};

  std::vector<float> cells(kCells + 2);
  if (rank == 0) cells[2] = 1024;
  const size_t bytes = cells.size() * sizeof(float);
  float *now, *next;
  cudaMalloc(&now, bytes);
  cudaMalloc(&next, bytes);
  cudaMemcpy(now, cells.data(), bytes, cudaMemcpyHostToDevice);

  for (int step = 0; step < 20; ++step) {
    Relax<<<kCells / 128, 128>>>(now, next);
    if (!hurry) cudaDeviceSynchronize();
    for (const auto& [own, to, theirs, from] : ends) {
      MPI_Sendrecv(next + own, 1, MPI_FLOAT, to, 0, next + theirs, 1, MPI_FLOAT, from, 0,
                   MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
    std::swap(now, next);
  }

  cudaMemcpy(cells.data(), now, bytes, cudaMemcpyDeviceToHost);
  double heat = 0;
  for (int i = 1; i <= kCells; ++i) heat += cells[i];
  MPI_Allreduce(MPI_IN_PLACE, &heat, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
  if (rank == 0) std::printf("The rod has kept %.1f of its 1024 units of heat.\n", heat);
  MPI_Finalize();
  return heat > 1023.9 && heat < 1024.1 ? 0 : 1;
}
