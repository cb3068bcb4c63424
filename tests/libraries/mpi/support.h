// For tests of MPI on ranks.
#pragma once

#include <mpi.h>

#include "tests/libraries/cuda/support.h"

namespace mpi_tests {

using cuda_tests::Ints;
using cuda_tests::NewStream;
using cuda_tests::OnHost;
using cuda_tests::Pinned;
using ranktest::Rank;
using ranktest::WorldSize;
using testing::ElementsAre;
using Numbers = std::vector<int>;

inline constexpr MPI_Comm kWorld = MPI_COMM_WORLD;

template <int Size>
class WithMpi : public testing::Test {
 protected:
  static ranktest::Options DistOptions() {
    return {ranktest::WorldSizes(Size), ranktest::NoGroup()};
  }
  void SetUp() override {
    OK(cudaSetDevice(Rank()));
    OK(MPI_Init(nullptr, nullptr));
  }
  void TearDown() override { OK(MPI_Finalize()); }
};

using MpiPair = WithMpi<2>;

inline int Other() { return 1 - Rank(); }

inline void Send(const int* values, int count, int to, int tag = 0) {
  OK(MPI_Send(values, count, MPI_INT, to, tag, kWorld));
}

inline void Send(int value, int to, int tag = 0) { Send(&value, 1, to, tag); }

inline int Receive(int from, int tag = 0) {
  int value = -1;
  OK(MPI_Recv(&value, 1, MPI_INT, from, tag, kWorld, MPI_STATUS_IGNORE));
  return value;
}

inline MPI_Request StartSend(const int* values, int count, int to, int tag = 0) {
  MPI_Request request = MPI_REQUEST_NULL;
  OK(MPI_Isend(values, count, MPI_INT, to, tag, kWorld, &request));
  return request;
}

inline MPI_Request StartReceive(int* values, int count, int from, int tag = 0) {
  MPI_Request request = MPI_REQUEST_NULL;
  OK(MPI_Irecv(values, count, MPI_INT, from, tag, kWorld, &request));
  return request;
}

inline MPI_Status Wait(MPI_Request request) {
  MPI_Status status{};
  OK(MPI_Wait(&request, &status));
  return status;
}

}  // namespace mpi_tests
