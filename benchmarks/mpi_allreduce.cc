// A whole program for ranktest-run: it starts MPI and NCCL, and does one allreduce.

#include <mpi.h>
#include <nccl.h>

int main(int argc, char** argv) {
  int rank = 0;
  int size = 0;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  ncclUniqueId id;
  if (rank == 0) ncclGetUniqueId(&id);
  MPI_Bcast(&id, sizeof id, MPI_BYTE, 0, MPI_COMM_WORLD);
  cudaSetDevice(rank);
  ncclComm_t comm = nullptr;
  ncclCommInitRank(&comm, size, id, rank);
  int sum = 1;
  int* on_gpu = nullptr;
  cudaMalloc(&on_gpu, sizeof sum);
  cudaMemcpy(on_gpu, &sum, sizeof sum, cudaMemcpyHostToDevice);
  ncclAllReduce(on_gpu, on_gpu, 1, ncclInt, ncclSum, comm, nullptr);
  cudaMemcpy(&sum, on_gpu, sizeof sum, cudaMemcpyDeviceToHost);
  ncclCommDestroy(comm);
  MPI_Finalize();
  return sum == size ? 0 : 1;
}
