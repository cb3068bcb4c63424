// Notices that the program, or a library that it has loaded, was built again.
#pragma once

#include <map>
#include <string>

namespace ranktest::internal {

class LoadedFiles {
 public:
  // `program` is the path by which this process was started.
  explicit LoadedFiles(const std::string& program);

  bool Changed() const;

 private:
  std::map<std::string, std::string> versions_;
};

}  // namespace ranktest::internal
