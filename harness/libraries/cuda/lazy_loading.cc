#include "harness/libraries/cuda/lazy_loading.h"

#include <cstdlib>
#include <mutex>
#include <set>

#include "harness/emulator/gpu/own_gpus.h"

namespace ranktest::internal {
namespace {

template <typename Key>
bool IsFirstUse(Key key) {
  struct Used {
    std::mutex mutex;
    std::set<std::pair<Key, int>> on_gpus;
  };
  auto& used = OfThisCase<Used>();
  const std::scoped_lock lock(used.mutex);
  return used.on_gpus.emplace(key, CurrentGpu()).second;
}

}  // namespace

bool LoadsLazily(const void* code) {
  if (!IsFirstUse(code)) return false;
  const char* const mode = std::getenv("CUDA_MODULE_LOADING");
  return mode == nullptr || std::string_view(mode) != "EAGER";
}

void LoadLibraryCode(std::string_view name, std::string_view op) {
  if (IsFirstUse(name)) TheGpus().AwaitLoading(CurrentGpu(), name, op);
}

}  // namespace ranktest::internal
