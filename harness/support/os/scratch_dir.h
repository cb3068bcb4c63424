// A temporary folder that goes with its owner or, if that is killed, with the next run.
#pragma once

#include <filesystem>
#include <string>

#include "harness/support/os/descriptor.h"

namespace ranktest::internal {

class ScratchDir {
 public:
  // In `parent`, or else in $TMPDIR or /tmp. Throws std::system_error.
  explicit ScratchDir(const std::string& parent);
  ScratchDir() : ScratchDir("") {}
  ScratchDir(const ScratchDir&) = delete;
  ScratchDir& operator=(const ScratchDir&) = delete;
  ~ScratchDir();

  const std::filesystem::path& path() const { return path_; }
  // For a forked child, which must neither hold the folder nor remove it.
  void Disown();

 private:
  std::filesystem::path path_;
  Descriptor lock_;
};

// In $TMPDIR or /tmp. It goes when it is closed. Throws std::system_error.
Descriptor MakeNamelessFile();

// Removes this user's scratch folders whose owners have died.
void RemoveAbandonedScratchDirs();

}  // namespace ranktest::internal
