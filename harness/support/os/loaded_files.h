// The files that this process has loaded: what they need, and whether one was built again.
#pragma once

#include <map>
#include <set>
#include <string>
#include <string_view>

namespace ranktest::internal {

// The names by which the program and its libraries ask for others, such as "libc.so.6".
std::set<std::string> NeededLibraries();

// Whether the constants of the loaded file that holds this code contain the text.
bool HasConstant(const void* code, std::string_view text);

class LoadedFiles {
 public:
  // `program` is the path by which this process was started.
  explicit LoadedFiles(const std::string& program);

  bool Changed() const;

 private:
  std::map<std::string, std::string> versions_;
};

}  // namespace ranktest::internal
