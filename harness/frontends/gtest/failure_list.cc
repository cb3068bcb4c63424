#include "harness/frontends/gtest/failure_list.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <filesystem>
#include <fstream>

#include "harness/support/base/text.h"
#include "harness/support/os/descriptor.h"

namespace ranktest::internal {

namespace {

// Version 1: this line, a name per line, and the last line, which shows that nothing is missing.
constexpr const char* kFirstLine = "ranktest last_failed 1";
constexpr const char* kLastLine = "end";

// Whoever holds the lock on the draft may write it, and then renames or removes it.
Descriptor LockDraft(const std::string& draft) {
  while (true) {
    Descriptor file(open(draft.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666));
    struct stat locked{};
    struct stat named{};
    if (!file || flock(file.get(), LOCK_EX) != 0 || fstat(file.get(), &locked) != 0) return file;
    if (stat(draft.c_str(), &named) == 0 && named.st_ino == locked.st_ino) return file;
  }
}

}  // namespace

std::optional<Names> ReadFailureList(const std::string& path, std::string& problem) {
  const std::optional<std::string> text = ReadFile(path);
  const std::vector<std::string> lines = Split(Trim(text.value_or("")), '\n');
  if (lines.size() >= 2 && lines.front() == kFirstLine && lines.back() == kLastLine)
    return Names(lines.begin() + 1, lines.end() - 1);
  problem = text ? path + " is damaged, or of another version"
                 : "there is no list of failed tests at " + path;
  return std::nullopt;
}

bool UpdateFailureList(const std::string& path, const Names& failed, const Names& cleared) {
  std::error_code error;
  if (failed.empty() && !std::filesystem::exists(path, error)) return true;
  std::optional<Names> before;
  const auto updated = [&] {
    std::string problem;
    before = ReadFailureList(path, problem);
    Names names = before.value_or(Names());
    std::erase_if(names, [&](const std::string& name) { return cleared.contains(name); });
    names.insert(failed.begin(), failed.end());
    return names;
  };
  if (const Names names = updated(); names == before) return true;
  const std::string draft = path + ".new";
  const Descriptor lock = LockDraft(draft);
  const Names names = updated();
  std::ofstream file(draft);
  file << kFirstLine << "\n";
  for (const std::string& name : names) file << name << "\n";
  file << kLastLine << "\n";
  file.close();
  if (file) std::filesystem::rename(draft, path, error);
  if (file && !error) return true;
  std::filesystem::remove(draft, error);
  return false;
}

}  // namespace ranktest::internal
