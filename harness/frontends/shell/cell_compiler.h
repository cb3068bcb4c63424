// Compiles cells with clang, against a header unit that it keeps in the user's cache.
#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

namespace ranktest::internal {

class CellCompiler {
 public:
  using Progress = std::function<void(const std::string& text)>;

  // `home` has the files that the build has written. These throw std::runtime_error.
  CellCompiler(const std::filesystem::path& home, bool with_gpu);
  // Makes the header unit, unless the cache has one whose headers are unchanged.
  void Prepare(const Progress& progress);

  void AddIncludeFolder(const std::filesystem::path& folder);
  // The first line of a cell's source.
  std::string prelude() const { return "import \"" + header_ + "\";\n"; }
  std::vector<std::string> flags() const;

  // Returns the compiler's errors, or nothing.
  std::string Compile(const std::string& source, const std::filesystem::path& library) const;

 private:
  // Of the files that the header unit was made from.
  std::string Stamp(const std::filesystem::path& list) const;

  std::string clang_;
  std::string header_;
  std::vector<std::string> flags_;
  std::vector<std::string> own_flags_;  // The user's, which the header unit does not get.
  std::filesystem::path unit_;
};

// ranktest's folder in the user's cache. It may not exist yet.
std::filesystem::path ShellCacheDir();

}  // namespace ranktest::internal
