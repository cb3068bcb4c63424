#include "harness/support/os/scratch_dir.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <string>

namespace ranktest::internal {
namespace {

namespace fs = std::filesystem;

// Version 1 of what later runs rely on: a folder of this name is in use while it is flock()ed.
constexpr std::string_view kPattern = "ranktest-v1-XXXXXX";
constexpr std::string_view kPrefix = kPattern.substr(0, kPattern.find('X'));

fs::path Parent() {
  const char* const variable = std::getenv("TMPDIR");
  std::error_code error;
  return fs::absolute(variable != nullptr && *variable != '\0' ? variable : "/tmp", error);
}

int OpenFolder(const fs::path& path) {
  return open(path.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
}

void MakeRemovable(const fs::path& path) {
  std::error_code error;
  if (!fs::is_directory(fs::symlink_status(path, error))) return;
  fs::permissions(path, fs::perms::owner_all, fs::perm_options::add, error);
  for (fs::directory_iterator it(path, error), end; !error && it != end; it.increment(error)) {
    MakeRemovable(it->path());
  }
}

void Remove(const fs::path& path) {
  std::error_code error;
  fs::remove_all(path, error);
  if (!error) return;
  MakeRemovable(path);
  fs::remove_all(path, error);
}

}  // namespace

ScratchDir::ScratchDir(const std::string& parent) {
  // Another run may take the folder for abandoned in the moment before it is locked.
  while (true) {
    std::string path = (parent.empty() ? Parent() : fs::path(parent)) / kPattern;
    if (mkdtemp(path.data()) == nullptr)
      ThrowErrno("make a folder in " + (parent.empty() ? "TMPDIR, " + Parent().string() : parent));
    const int fd = OpenFolder(path);
    if (fd < 0 && errno == ENOENT) continue;
    if (fd < 0) {
      const int error = errno;
      rmdir(path.c_str());
      errno = error;
    }
    lock_ = Own(fd, "open " + path);
    flock(lock_.get(), LOCK_EX);
    struct stat status{};
    if (stat(path.c_str(), &status) == 0 || errno != ENOENT) {
      path_ = path;
      return;
    }
  }
}

ScratchDir::~ScratchDir() {
  if (lock_) Remove(path_);
}

void ScratchDir::Disown() { lock_ = {}; }

Descriptor MakeNamelessFile() {
  const ScratchDir folder;
  const fs::path path = folder.path() / "file";
  return Own(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600), "make " + path.string());
}

void RemoveAbandonedScratchDirs() {
  std::error_code error;
  for (fs::directory_iterator it(Parent(), error), end; !error && it != end; it.increment(error)) {
    const std::string name = it->path().filename();
    if (!name.starts_with(kPrefix) || name.size() != kPattern.size()) continue;
    const Descriptor folder(OpenFolder(it->path()));
    struct stat status{};
    if (folder && fstat(folder.get(), &status) == 0 && status.st_uid == geteuid() &&
        flock(folder.get(), LOCK_EX | LOCK_NB) == 0) {
      Remove(it->path());
    }
  }
}

}  // namespace ranktest::internal
