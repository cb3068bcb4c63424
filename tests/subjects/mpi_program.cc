// A program with a main() of its own, for ranktest-run. It is built against each MPI, and knows
// nothing of ranktest. Its first argument says what it is to do.

#include <dlfcn.h>
#include <mpi.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <iostream>
#include <map>
#include <string>
#include <vector>

namespace {

int rank = 0;
int size = 0;

void Check(bool holds, int line) {
  if (holds) return;
  std::printf("line %d is wrong\n", line);
  MPI_Abort(MPI_COMM_WORLD, 1);
}
#define CHECK(condition) Check(condition, __LINE__)

// NOLINTNEXTLINE(readability-non-const-parameter): MPI has it so.
void KeepEarlier(void* earlier, void* later, int* count, MPI_Datatype* type) {
  int bytes = 0;
  MPI_Type_size(*type, &bytes);
  std::memcpy(later, earlier, static_cast<std::size_t>(*count) * static_cast<std::size_t>(bytes));
}

// All in which the binary interfaces differ: handles, constants, statuses and codes.
void Interface() {
  const int next = (rank + 1) % size;
  const int previous = (rank + size - 1) % size;
  std::array<double, 4> got{};
  const std::array<double, 3> own{1, 2, static_cast<double>(rank)};
  std::array<MPI_Request, 3> requests{MPI_REQUEST_NULL, MPI_REQUEST_NULL, MPI_REQUEST_NULL};
  std::array<MPI_Status, 3> statuses{};
  MPI_Isend(own.data(), 3, MPI_DOUBLE, next, 7, MPI_COMM_WORLD, &requests.front());
  MPI_Irecv(got.data(), 4, MPI_DOUBLE, MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD,
            &requests.back());
  MPI_Waitall(3, requests.data(), statuses.data());
  int count = 0;
  MPI_Get_count(&statuses.back(), MPI_DOUBLE, &count);
  CHECK(count == 3 && got[2] == previous && requests.back() == MPI_REQUEST_NULL);
  CHECK(statuses.back().MPI_SOURCE == previous && statuses.back().MPI_TAG == 7);
  MPI_Recv(got.data(), 1, MPI_DOUBLE, MPI_PROC_NULL, 0, MPI_COMM_WORLD, statuses.data());
  CHECK(statuses.front().MPI_SOURCE == MPI_PROC_NULL);
  MPI_Sendrecv_replace(&count, 1, MPI_INT, next, 0, previous, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);

  MPI_Comm some = MPI_COMM_WORLD;
  MPI_Comm_split(MPI_COMM_WORLD, rank == 0 ? MPI_UNDEFINED : 1, -rank, &some);
  CHECK((some == MPI_COMM_NULL) == (rank == 0));
  if (rank != 0) {
    MPI_Datatype pair = MPI_DATATYPE_NULL;
    MPI_Op first = MPI_OP_NULL;
    MPI_Type_contiguous(2, MPI_LONG, &pair);
    MPI_Type_commit(&pair);
    MPI_Op_create(KeepEarlier, 0, &first);
    std::array<long, 2> values{rank, rank};
    MPI_Allreduce(MPI_IN_PLACE, values.data(), 1, pair, first, some);
    CHECK(values.back() == size - 1);
    MPI_Op_free(&first);
    MPI_Type_free(&pair);
    MPI_Comm_free(&some);
    CHECK(first == MPI_OP_NULL && pair == MPI_DATATYPE_NULL && some == MPI_COMM_NULL);
  }

  int* highest_tag = nullptr;
  MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_TAG_UB, static_cast<void*>(&highest_tag), &count);
  CHECK(count == 1 && *highest_tag >= 32767);
  MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
  MPI_Error_class(MPI_Bcast(&count, 1, MPI_INT, size, MPI_COMM_WORLD), &count);
  CHECK(count == MPI_ERR_ROOT);
  std::printf("the interface fits\n");
}

void Surroundings() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size());
  MPI_Comm node = MPI_COMM_NULL;
  MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
  int local = 0;
  MPI_Comm_rank(node, &local);
  std::string input;
  std::getline(std::cin, input);
  std::printf("%d %s [%s]", local, name.data(), input.c_str());
  for (const char* variable : {"RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "SLURM_PROCID", "PMI_SIZE"})
    std::printf(" %s", std::getenv(variable));
  std::printf("\n");
}

template <typename Function>
Function* Load(const char* library, const char* name) {
  return reinterpret_cast<Function*>(dlsym(dlopen(library, RTLD_NOW), name));
}

void Gpus() {
  int count = 0;
  Load<int(int*)>("/no/such/folder/libcudart.so", "cudaGetDeviceCount")(&count);
  std::printf("%d GPUs\n", count);
}

void Unemulated() {
  void* handle = nullptr;
  CHECK(Load<int(void**)>("libcudnn.so.9", "cudnnCreate")(&handle) != 0);  // <cudnn>
  if (rank == 1) Load<int()>("libmpi.so", "MPI_Win_create")();             // <window>
}

void HeadToHead() {
  for (int step = 0; step < 200; ++step) {
    int value = rank;
    MPI_Send(&value, 1, MPI_INT, 1 - rank, 0, MPI_COMM_WORLD);  // <head to head>
    MPI_Recv(&value, 1, MPI_INT, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  }
}

void Deadlock() {
  int value = 0;
  MPI_Recv(&value, 1, MPI_INT, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);  // <deadlock>
}

// It counts on the order in which the messages come.
void Wildcard() {
  int value = rank;
  if (rank != 0) MPI_Send(&value, 1, MPI_INT, 0, 0, MPI_COMM_WORLD);
  for (int source = 1; source < size && rank == 0; ++source) {
    MPI_Recv(&value, 1, MPI_INT, MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    CHECK(value == source);
  }
}

void Hang() {
  std::printf("ready\n");
  while (rank == 1) pause();  // <hang>
  MPI_Barrier(MPI_COMM_WORLD);
}

// Rank 0 meets the others only as it exits.
void LateBarrier() {
  std::atexit([] {
    if (rank == 0) MPI_Barrier(MPI_COMM_WORLD);
    MPI_Finalize();
  });
  if (rank != 0) MPI_Barrier(MPI_COMM_WORLD);
  std::exit(0);
}

void OnRankOne(void (*act)()) {
  if (rank == 1) act();
  MPI_Barrier(MPI_COMM_WORLD);
}

}  // namespace

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);  // <init>
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  const std::string task = argc > 1 ? argv[1] : "";
  const std::map<std::string, void (*)()> tasks{
      {"interface", Interface},
      {"surroundings", Surroundings},
      {"gpus", Gpus},
      {"unemulated", Unemulated},
      {"head-to-head", HeadToHead},
      {"deadlock", Deadlock},
      {"wildcard", Wildcard},
      {"hang", Hang},
      {"late-barrier", LateBarrier},
      {"barrier", [] { MPI_Barrier(MPI_COMM_WORLD); }},
      {"abort", [] { OnRankOne([] { MPI_Abort(MPI_COMM_WORLD, 0); }); }},  // <abort>
      {"exit", [] { OnRankOne([] { std::exit(3); }); }},                   // <exit>
      {"crash", [] { OnRankOne([] { std::raise(SIGSEGV); }); }}};          // <crash>
  if (const auto found = tasks.find(task); found != tasks.end()) found->second();
  if (task == "no-finalize") return 0;
  MPI_Finalize();
  if (task == "quick-exit") _exit(0);
  for (int i = 2; i < argc; ++i) std::printf("<%s>", argv[i]);
  return task == "return" && rank == 1 ? 4 : 0;
}
