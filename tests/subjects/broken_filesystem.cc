// A library that exports a broken part of std::filesystem, as the libtorch.so of some wheels does.
#include <cstdlib>
#include <filesystem>

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
std::uintmax_t std::filesystem::remove_all(const path& /*folder*/, std::error_code& /*error*/) {
  std::abort();
}
