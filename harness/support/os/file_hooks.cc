#include "harness/support/os/file_hooks.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <cstring>

namespace ranktest::internal {
namespace {

// All of these functions take at most five integers or pointers, and return one.
using Word = std::intptr_t;
using Arguments = std::array<Word, 5>;
using Function = Word (*)(Word, Word, Word, Word, Word);

// The last three say what follows the path.
enum class Kind : std::uint8_t { kOther, kRemoves, kStat, kOpenWithFlags, kOpenWithMode };

// The name, which argument is the path, which is a second path or a result if any, and the kind.
#define RANKTEST_FILE_FUNCTIONS(X)    \
  X(open, 0, 0, kOpenWithFlags)       \
  X(open64, 0, 0, kOpenWithFlags)     \
  X(__open_2, 0, 0, kOpenWithFlags)   \
  X(__open64_2, 0, 0, kOpenWithFlags) \
  X(openat, 1, 1, kOpenWithFlags)     \
  X(openat64, 1, 1, kOpenWithFlags)   \
  X(fopen, 0, 0, kOpenWithMode)       \
  X(fopen64, 0, 0, kOpenWithMode)     \
  X(creat, 0, 0, kRemoves)            \
  X(opendir, 0, 0, kOther)            \
  X(access, 0, 0, kOther)             \
  X(faccessat, 1, 1, kOther)          \
  X(mkdir, 0, 0, kOther)              \
  X(mkdirat, 1, 1, kOther)            \
  X(link, 1, 0, kOther)               \
  X(symlink, 1, 0, kOther)            \
  X(remove, 0, 0, kRemoves)           \
  X(rmdir, 0, 0, kRemoves)            \
  X(unlink, 0, 0, kRemoves)           \
  X(unlinkat, 1, 1, kRemoves)         \
  X(rename, 0, 1, kRemoves)           \
  X(renameat, 1, 3, kRemoves)         \
  X(truncate, 0, 0, kRemoves)         \
  X(stat, 0, 1, kStat)                \
  X(stat64, 0, 1, kStat)              \
  X(lstat, 0, 1, kStat)               \
  X(lstat64, 0, 1, kStat)             \
  X(fstatat, 1, 2, kStat)             \
  X(fstatat64, 1, 2, kStat)           \
  X(__xstat, 1, 2, kStat)             \
  X(__xstat64, 1, 2, kStat)           \
  X(__lxstat, 1, 2, kStat)            \
  X(__lxstat64, 1, 2, kStat)

struct Hook {
  const char* name;
  std::size_t path;
  std::size_t other;
  Kind kind;
  std::atomic<Function> next{nullptr};

  Function Next() {
    if (next == nullptr) next = reinterpret_cast<Function>(dlsym(RTLD_NEXT, name));
    return next;
  }
};

std::atomic<void (*)(const char*, FileMoment)> file_observer{nullptr};
std::atomic<Reach> reach_for_kernel{nullptr};

// glibc has either stat() or __xstat() for dlsym() to find, and programs may call both.
Word StatDirectly(const Hook& hook, const Arguments& given) {
  const Word path = given.at(hook.path);
  const Word result = given.at(hook.path + 1);
  if (hook.name[0] == 'f') return syscall(SYS_newfstatat, given[0], path, result, given[3]);
  return syscall(SYS_newfstatat, AT_FDCWD, path, result,
                 std::strchr(hook.name, 'l') != nullptr ? AT_SYMLINK_NOFOLLOW : 0);
}

// NOLINTBEGIN(performance-no-int-to-ptr)
bool HasChanged(const Hook& hook, const Arguments& given, Word result) {
  const Word how = given.at(hook.path + 1);
  if (hook.kind == Kind::kOpenWithMode)
    return result != 0 && std::strpbrk(reinterpret_cast<const char*>(how), "wa+") != nullptr;
  return static_cast<int>(result) >= 0 &&
         (hook.kind == Kind::kRemoves ||
          (hook.kind == Kind::kOpenWithFlags && (how & O_ACCMODE) != O_RDONLY));
}

Word CallThrough(Hook& hook, Arguments given) {
  if (const Reach reach = reach_for_kernel) {
    given.at(hook.path) = reach(hook.name, given.at(hook.path), false);
    if (hook.other != hook.path)
      given.at(hook.other) = reach(hook.name, given.at(hook.other), hook.kind == Kind::kStat);
  }
  const auto observer = file_observer.load();
  const auto* const path = reinterpret_cast<const char*>(given.at(hook.path));
  const auto tell = [&](FileMoment moment) {
    const int error = errno;
    if (path != nullptr) observer(path, moment);
    errno = error;
  };
  if (observer != nullptr) tell(FileMoment::kBefore);
  const Function next = hook.next != nullptr || hook.kind != Kind::kStat ? hook.Next() : nullptr;
  const Word result = next != nullptr ? next(given[0], given[1], given[2], given[3], given[4])
                                      : StatDirectly(hook, given);
  if (observer != nullptr && HasChanged(hook, given, result)) tell(FileMoment::kAfterChange);
  return result;
}
// NOLINTEND(performance-no-int-to-ptr)

}  // namespace

// They are weak, so that a program's own win.
// NOLINTBEGIN(misc-use-*,readability-identifier-naming,bugprone-reserved-identifier)
namespace file_hooks {
#define RANKTEST_DEFINE_HOOK(name, path, other, kind)                                  \
  static constinit Hook hook_of_##name{#name, path, other, Kind::kind};                \
  [[gnu::weak]] Word stand_in_for_##name(Word, Word, Word, Word, Word) __asm__(#name); \
  Word stand_in_for_##name(Word a, Word b, Word c, Word d, Word e) {                   \
    return CallThrough(hook_of_##name, {a, b, c, d, e});                               \
  }
RANKTEST_FILE_FUNCTIONS(RANKTEST_DEFINE_HOOK)

// dlsym() takes a lock, so it must not be left to a signal's handler.
[[gnu::constructor(101)]] static void FindAll() {
#define RANKTEST_FIND(name, path, other, kind) hook_of_##name.Next();
  RANKTEST_FILE_FUNCTIONS(RANKTEST_FIND)
  dlerror();  // It would tell the program of those that are missing.
}
}  // namespace file_hooks
// NOLINTEND(misc-use-*,readability-identifier-naming,bugprone-reserved-identifier)

void ObserveFiles(void (*observer)(const char* path, FileMoment moment)) {
  file_observer = observer;
}

void ReachArgumentsWith(Reach reach) { reach_for_kernel = reach; }

}  // namespace ranktest::internal
