// However a library comes by CUDA, NCCL and the rest, its calls reach the emulation or fail by
// name.

#include <dlfcn.h>

#include <ranktest/ranktest.h>

int CountGpus();
bool FindsItsPlugin();

namespace {

class Linking : public testing::Test {
 protected:
  static ranktest::Options DistOptions() {
    return {ranktest::WorldSizes(1), ranktest::NoGroup(), ranktest::Gpus(3)};
  }
};

template <typename Function>
Function* Load(const char* library, const char* name) {
  return reinterpret_cast<Function*>(dlsym(dlopen(library, RTLD_NOW), name));
}

DIST_TEST_F(Linking, AStaticLibraryMayNameTheStaticRuntime) { EXPECT_EQ(CountGpus(), 3); }

DIST_TEST_F(Linking, ASharedLibraryMayLinkTheSharedRuntime) {
  EXPECT_EQ(Load<int()>(WITH_SHARED_RUNTIME, "_Z9CountGpusv")(), 3);
}

DIST_TEST_F(Linking, ASharedLibraryWithTheStaticRuntimeIsExplained,
            ExpectFailure("^Misuse: on rank 0, libwith_static_runtime.so has a static CUDA "
                          "runtime.*-cudart shared")) {
  Load<int()>(WITH_STATIC_RUNTIME, "_Z9CountGpusv")();
}

DIST_TEST_F(Linking, ALibraryKeepsItsRunPath) {
  EXPECT_FALSE(FindsItsPlugin());
  EXPECT_TRUE(Load<bool()>(WITH_SHARED_RUNTIME, "_Z14FindsItsPluginv")());
}

DIST_TEST_F(Linking, NcclMayBeLoadedByItsName) {
  std::array<void*, 2> comms{};
  EXPECT_EQ(
      Load<int(void**, int, int*)>("libnccl.so.2", "ncclCommInitAll")(comms.data(), 2, nullptr), 0);
}

DIST_TEST_F(
    Linking, EachLibraryRefusesByName,
    ExpectFailure("^Misuse: .*(cudaIpcGetMemHandle|cuMemCreate|cudnnCreate|ncclDevCommCreate) at "
                  "linking_test.cc:[0-9]+ is not emulated")) {
  EXPECT_EQ(Load<int()>("libcudart.so.12", "cudaIpcGetMemHandle")(), 801);
  EXPECT_EQ(Load<int()>("libcudart.so", "cudaGetLastError")(), 801);
  EXPECT_EQ(Load<int()>("libcuda.so.1", "cuMemCreate")(), 801);
  EXPECT_EQ(Load<int()>("libcudnn.so.9", "cudnnCreate")(), 3000);
  EXPECT_EQ(Load<int()>("libnccl.so", "ncclDevCommCreate")(), 5);
}

}  // namespace
