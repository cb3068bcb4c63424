#include "harness/libraries/cuda/refusals.h"

#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <ranges>

#include "harness/libraries/cuda/errors.h"
#include "harness/libraries/loading/loading.h"
#include "harness/runner/rank/context.h"
#include "harness/runner/rank/exit_reporting.h"
#include "harness/support/os/loaded_files.h"
#include "harness/support/stacks/unwind.h"

namespace ranktest::internal {
namespace {

bool IsNvidias(std::string_view file) {
  return IsOneOf(file,
                 {"libcudart", "libcublas", "libcublasLt", "libcurand", "libcufft", "libcusparse",
                  "libcusolver", "libcusolverMg", "libcusparseLt", "libcutensor", "libcufile",
                  "libcupti", "libnccl", "libnvrtc", "libnvJitLink", "libnvshmem_host"}) ||
         file.starts_with("libcudnn") || file.starts_with("libnpp");
}

// One of NVIDIA's own libraries wants the driver. Unless it is only being loaded, the program has
// called a function of it that has no stand-in.
void ReportCallOfNvidias() {
  const Addresses stack = CurrentStack();
  const auto frames = std::views::reverse(stack.view());
  const auto outermost = std::ranges::find_if(
      frames, [](std::uintptr_t frame) { return IsNvidias(LibraryOf(frame)); });
  if (outermost == frames.end() || outermost == frames.begin() ||
      LibraryOf(outermost[-1]).starts_with("ld-"))
    return;
  Dl_info info{};
  dladdr(gpu::AsPointer(*outermost), &info);
  ReportUnemulated(info.dli_sname != nullptr
                       ? info.dli_sname
                       : "a function of " + std::string(LibraryOf(*outermost)));
}

[[noreturn]] void RefuseStaticRuntime(std::string_view library) {
  const GpuMisused misused{
      library.empty() ? "the program" : std::string(library), 0,
      "has a static CUDA runtime, which is nvcc's default. ranktest cannot take the place of that",
      "Link it again with -cudart shared. That needs no edit:\n"
      "  with make:   NVCC_APPEND_FLAGS='-cudart shared' make -B\n"
      "  with CMake:  cmake -DCMAKE_CUDA_RUNTIME_LIBRARY=Shared\n"
      "Where a project names the library itself, it needs cudart in place of cudart_static."};
  if (!CanReport()) {
    std::fprintf(stderr, "ranktest: %s %s.\n%s\n", misused.who.c_str(), misused.did.c_str(),
                 misused.advice.c_str());
    ExitQuickly(EXIT_FAILURE);
  }
  ThisRank().uplink().Send(misused);
  EndRank(EXIT_FAILURE, "has a static CUDA runtime");
}

// A static runtime has its texts of errors, and asks for the driver at its first call. This one is
// put together so that the harness does not have it too.
bool HasStaticRuntime(const void* code) {
  return HasConstant(
      code, ReplaceAll("CUDA driver version is @ for CUDA runtime version", "@", "insufficient"));
}

constexpr int kDriverNotSupported = 801;

}  // namespace

bool CanReport() { return RankContext::Find() != nullptr || LocalContextSource() != nullptr; }

void ReportUnemulated(const std::string& what) {
  if (!CanReport()) return;
  ReportGpuMisuse({what, CallerSite(), "is not emulated",
                   "It has done nothing, and has returned an error. docs/functions.md lists "
                   "what is emulated."});
}

int RefuseFunction(NvidiaLibrary library, const char* name) {
  if (library == NvidiaLibrary::kRuntime && CanReport()) {
    return CudaCall(name, [&] {
      ReportUnemulated(name);
      throw CudaError(cudaErrorNotSupported, "it is not emulated");
    });
  }
  ReportUnemulated(name);
  // NCCL and cuRAND have no such code, and give those of invalid usage and of a wrong type.
  constexpr std::array<int, 7> kCodes{
      cudaErrorNotSupported, kDriverNotSupported, 5, 15, 103, 3000, 3};
  return kCodes.at(static_cast<std::size_t>(library));
}

Loading HowToLoadCuda(std::string_view file, const void* caller) {
  if (file == kNvtxLibrary) return Loading::kStoodIn;
  if (!IsOneOf(file, {"libcuda", "libcudart", "libnccl", "libcublas", "libcublasLt", "libcurand",
                      "libcudnn", "libnvidia-ml", "libnvToolsExt"}))
    return Loading::kAsUsual;
  const std::string_view library = LibraryOf(gpu::AddressOf(caller));
  if (IsNvidias(library)) {
    if (!IsOneOf(file, {"libnvidia-ml"})) ReportCallOfNvidias();
    return Loading::kMissing;
  }
  if (IsOneOf(file, {"libcuda"}) && HasStaticRuntime(caller)) RefuseStaticRuntime(library);
  return Loading::kStoodIn;
}

// What a program calls to print the error that it has got.
// NOLINTNEXTLINE(readability-identifier-naming, misc-use-internal-linkage)
extern "C" [[gnu::weak]] const char* cudnnGetErrorString(int status) {
  return status == 0 ? "success" : "not emulated by ranktest";
}

}  // namespace ranktest::internal
