#include "harness/support/stacks/frame.h"

#include <dlfcn.h>
#include <gnu/lib-names.h>

#include <algorithm>
#include <array>

#include "harness/support/base/text.h"
#include "harness/support/stacks/unwind.h"

namespace ranktest::internal {

// nvcc's name for the function that launches a kernel.
constexpr std::string_view kKernelStub = "__device_stub_";

bool IsLibraryModule(std::string_view path) {
  constexpr auto kPrefixes =
      std::to_array<std::string_view>({"libc.",          "libc-",
                                       "libm.",          "libpthread",
                                       "libdl",          "librt.",
                                       "ld-linux",       "linux-vdso",
                                       "libgcc_s",       "libstdc++",
                                       "libc++",         "libgomp",
                                       "libomp",         "libiomp",
                                       "libmkl",         "libtorch.",
                                       "libtorch_c",     "libc10",
                                       "libgtest",       "libgmock",
                                       "libnccl",        "libcuda",
                                       "libasan",        "libtsan",
                                       "libubsan",       "liblsan",
                                       "libclang_rt",    "libuv.",
                                       "libdnnl",        "libopenblas",
                                       "libgloo",        "libtorch_p",
                                       "libpython",      "libranktest_python",
                                       "_ranktest_torch"});
  const std::string_view name = path.substr(path.rfind('/') + 1);
  return StartsWithAny(name, kPrefixes);
}

const CallerFinder& SharedCallerFinder() {
  static const auto* const finder = new CallerFinder(IsLibraryModule);
  return *finder;
}

bool IsHarnessFrame(const Frame& frame) {
  constexpr std::string_view kThisFile = __FILE__;
  return frame.module.ends_with("/libranktest_program.so") ||
         Contains(frame.file, kThisFile.substr(0, kThisFile.rfind("support/stacks/")));
}

bool IsOfAnEmulatedLibrary(std::string_view function) {
  constexpr auto kPrefixes = std::to_array<std::string_view>(
      {"cuda", "nccl", "MPI_", "cublas", "curand", "cudnn", "nvml", "nvtx"});
  const bool is_of_driver =
      function.size() > 2 && function.starts_with("cu") && function[2] >= 'A' && function[2] <= 'Z';
  return is_of_driver || StartsWithAny(function, kPrefixes);
}

namespace {

// Whether it is one of the harness's functions with C's linkage, or a lambda in one. A function of
// the user's has its parameters in its name.
bool IsOfAStandIn(const std::string& function) {
  const std::string outer = function.substr(0, function.find("::"));
  const std::string_view inner = std::string_view(function).substr(outer.size());
  constexpr auto kLambdas = std::to_array<std::string_view>({"::'lambda", "::{lambda", "::$_"});
  if (Contains(outer, "(") || (!inner.empty() && !StartsWithAny(inner, kLambdas))) return false;
  static void* const c_library = dlopen(LIBC_SO, RTLD_LAZY | RTLD_NOLOAD);
  return IsOfAnEmulatedLibrary(outer) || dlsym(c_library, outer.c_str()) != nullptr;
}

}  // namespace

bool IsLibraryFrame(const Frame& frame) {
  if (frame.code != Frame::Code::kNative) return frame.code == Frame::Code::kScriptOfLibrary;
  if (IsLibraryModule(frame.module) || IsHarnessFrame(frame) ||
      Contains(frame.function, kKernelStub))
    return true;
  constexpr auto kFolders = std::to_array<std::string_view>(
      {"/include/c++/", "/usr/include/", "/include/gtest/", "/include/gmock/", "/googletest/src/",
       "/googlemock/src/", "/include/ATen/", "/include/c10/", "/include/torch/",
       "/include/ranktest/", "/crt/device_functions.h", "/cuda_runtime.h", "/cublas_api.h",
       "/cublasLt.h", ".cudafe1.stub.c"});
  // The file is the better witness: an inlined lambda may bear the name of the code around it.
  if (!frame.file.empty()) {
    return std::ranges::any_of(kFolders, [&](auto folder) { return Contains(frame.file, folder); });
  }
  const std::string name = ShortFunctionName(frame.function);
  // A test may be written in any namespace, libtorch's included.
  if (Contains(name, "_Test::TestBody")) return false;
  // An older addr2line leaves names with constraints as they are.
  constexpr auto kNamespaces = std::to_array<std::string_view>({"ranktest::",
                                                                "ranktest_eigen::",
                                                                "testing::",
                                                                "std::",
                                                                "__gnu_cxx::",
                                                                "boost::",
                                                                "c10::",
                                                                "c10d::ProcessGroup::",
                                                                "c10d::Backend::",
                                                                "c10d::emulated::",
                                                                "at::",
                                                                "gloo::",
                                                                "__sanitizer",
                                                                "__interceptor",
                                                                "__cuda",
                                                                "__cxa_",
                                                                "__wrap__ZN7testing",
                                                                "RUN_ALL_TESTS",
                                                                "_ZSt",
                                                                "_ZNSt",
                                                                "_ZNKSt"});
  return StartsWithAny(name, kNamespaces) || IsOfAStandIn(frame.function);
}

bool IsKernelOfStub(const Frame& frame, const Frame& callee) {
  const std::string name = ShortFunctionName(frame.function);
  return Contains(callee.function, kKernelStub) && !name.empty() &&
         Contains(callee.function, name.substr(name.rfind(':') + 1));
}

std::string ShortFunctionName(std::string_view function) {
  constexpr std::string_view kAnonymous = "(anonymous namespace)::";
  std::string name;
  int depth = 0;
  for (std::size_t i = 0; i < function.size(); ++i) {
    const std::string_view rest = function.substr(i);
    const char c = rest.front();
    if (depth == 0 && rest.starts_with("operator")) {
      return name + std::string(rest.substr(0, rest.find('(', sizeof("operator"))));
    }
    if (rest.starts_with(kAnonymous)) {
      i += kAnonymous.size() - 1;
    } else if (c == '<' || c == '(' || c == '[') {
      ++depth;
    } else if (c == '>' || c == ')' || c == ']') {
      depth = std::max(0, depth - 1);
    } else if (depth == 0 && rest.starts_with(" const")) {
      i += sizeof("const") - 1;
    } else if (depth == 0 && c == ' ') {
      // What went before was the return type, unless a remark such as "[clone .cold]" follows.
      if (!rest.starts_with(" [") && !rest.starts_with(" &")) name.clear();
    } else if (depth == 0) {
      name += c;
    }
  }
  return name;
}

}  // namespace ranktest::internal
