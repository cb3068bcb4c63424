#include "harness/frontends/program/preload/libtorch.h"

#include <dlfcn.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>

#include "harness/runner/rank/runtime.h"
#include "harness/support/base/text.h"
#include "harness/support/os/environment.h"

namespace ranktest::internal {
namespace {

// It has the earlier LD_PRELOAD, which is the one for the program's children.
constexpr const char* kRestartVariable = "RANKTEST_INTERNAL_PRELOAD";

// As in "2.14.1". Nothing before 2.9.
std::string VersionOfLibtorch() {
  const auto version =
      reinterpret_cast<std::uint64_t (*)()>(dlsym(RTLD_DEFAULT, "aoti_torch_abi_version"));
  if (version == nullptr) return "";
  return JoinNumbers(std::vector{version() >> 56, version() >> 48 & 0xff, version() >> 40 & 0xff},
                     ".");
}

}  // namespace

bool LacksEmulatorForLibtorch() {
  if (InstalledRuntime() != nullptr) return false;
  const bool has_libtorch = dlopen("libtorch_cpu.so", RTLD_LAZY | RTLD_NOLOAD) != nullptr;
  dlerror();
  return has_libtorch;
}

std::string RestartForLibtorch(char** argv) {
  const std::string built_with = RANKTEST_TORCH_VERSION;
  if (const std::string own = VersionOfLibtorch(); own.empty() || own != built_with) {
    return "the program has libtorch " + (own.empty() ? "2.8 or older" : own) +
           ", and ranktest was built with " + (built_with.empty() ? "none" : built_with) +
           ". Build ranktest with the program's libtorch.";
  }
  Dl_info own{};
  dladdr(reinterpret_cast<const void*>(&VersionOfLibtorch), &own);
  const std::filesystem::path path = own.dli_fname;
  const std::filesystem::path other = path.parent_path() / "torch" / path.filename();
  const char* const libraries = std::getenv("LD_PRELOAD");
  if (libraries != nullptr && Contains(libraries, path.string()) &&
      std::filesystem::exists(other)) {
    setenv(kRestartVariable, libraries, /*replace=*/1);
    setenv("LD_PRELOAD", ReplaceAll(libraries, path.string(), other.string()).c_str(),
           /*replace=*/1);
    execv(OwnProgram().c_str(), argv);
  }
  return "the program has libtorch, and cannot be started with " + other.string() + ".";
}

bool WasRestartedForLibtorch() {
  const char* const earlier = std::getenv(kRestartVariable);
  if (earlier == nullptr) return false;
  setenv("LD_PRELOAD", earlier, /*replace=*/1);
  unsetenv(kRestartVariable);
  return true;
}

}  // namespace ranktest::internal
