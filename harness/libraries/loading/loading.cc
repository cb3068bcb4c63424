#include "harness/libraries/loading/loading.h"

#include <dlfcn.h>

#include <algorithm>

namespace ranktest::internal {
namespace {

using Open = void* (*)(const char*, int);

Open NextOpen() {
  static const auto next = reinterpret_cast<Open>(dlsym(RTLD_NEXT, "dlopen"));
  return next;
}

[[gnu::noinline]] Open ChooseOpen(const char* path, const void* caller) {
  std::string_view file = path == nullptr ? "" : path;
  file.remove_prefix(file.rfind('/') + 1);
  Loading how = HowToLoadCuda != nullptr ? HowToLoadCuda(file, caller) : Loading::kAsUsual;
  if (how == Loading::kAsUsual && HowToLoadMpi != nullptr) how = HowToLoadMpi(file);
  if (how == Loading::kStoodIn)
    return [](const char*, int) { return NextOpen()(nullptr, RTLD_LAZY); };
  // So that dlerror() has something to say.
  if (how == Loading::kMissing)
    return [](const char*, int) { return NextOpen()("/dev/null/no GPU driver", RTLD_LAZY); };
  return NextOpen();
}

}  // namespace

bool IsOneOf(std::string_view file, std::initializer_list<std::string_view> libraries) {
  return std::ranges::count(libraries, file.substr(0, file.find(".so"))) > 0;
}

// The C library looks at its caller for the run path, so this must end in a jump. The file is
// compiled for that.
// NOLINTNEXTLINE(misc-use-internal-linkage)
[[gnu::weak]] void* OpenLibrary(const char* path, int flags) __asm__("dlopen");
void* OpenLibrary(const char* path, int flags) {
  return ChooseOpen(path, __builtin_return_address(0))(path, flags);
}

}  // namespace ranktest::internal
