// A library as one that ships: it links NVIDIA's libraries, and knows nothing of ranktest.

#include <cuda_runtime_api.h>
#include <dlfcn.h>

int CountGpus() {  // NOLINT(misc-use-internal-linkage)
  int count = -1;
  return cudaGetDeviceCount(&count) == cudaSuccess ? count : -1;
}

// Only its own run path leads there.
bool FindsItsPlugin() {  // NOLINT(misc-use-internal-linkage)
  return dlopen("libplugin_of_library.so", RTLD_NOW) != nullptr;
}
