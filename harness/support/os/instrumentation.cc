#include "harness/support/os/instrumentation.h"

#include <dlfcn.h>

#include <atomic>

// These names belong to the compilers' runtimes. The weak ones are null without their runtime.
// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming)
namespace {

// libgcov's list of instrumented modules. Its __gcov_dump() walks this list, but lies in an
// archive member that no weak reference pulls in.
struct GcovRoot {
  void* objects;
  unsigned flags;
  GcovRoot* next;
};
struct GcovMaster {
  unsigned version;
  GcovRoot* root;
};

std::atomic<bool> sanitizer_reported{false};

}  // namespace

extern "C" {

[[gnu::weak]] extern GcovMaster __gcov_master;
[[gnu::weak]] void __gcov_dump_one(GcovRoot* root);
[[gnu::weak]] void __gcov_dump();
[[gnu::weak]] int __llvm_profile_write_file();
[[gnu::weak]] void __lsan_do_leak_check();
[[gnu::weak]] void __tsan_acquire(void* address);
[[gnu::weak]] void __sanitizer_set_report_path(const char* path);

// The sanitizers call these on each report. A program that defines its own keeps them.
[[gnu::weak, gnu::visibility("default")]] void __ubsan_on_report() { sanitizer_reported = true; }
[[gnu::weak, gnu::visibility("default")]] void __asan_on_error() { sanitizer_reported = true; }

}  // extern "C"
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)

namespace ranktest::internal {

void WriteCoverage() {
  if (__llvm_profile_write_file != nullptr) __llvm_profile_write_file();
  if (__gcov_dump != nullptr) {
    __gcov_dump();
  } else if (__gcov_dump_one != nullptr && &__gcov_master != nullptr) {
    for (GcovRoot* root = __gcov_master.root; root != nullptr; root = root->next) {
      __gcov_dump_one(root);
    }
  }
}

void CheckForLeaks() {
  if (__lsan_do_leak_check != nullptr) __lsan_do_leak_check();
}

bool SanitizerHasReported() { return sanitizer_reported; }

bool UnderThreadSanitizer() { return __tsan_acquire != nullptr; }

bool BelongsToSanitizer(const void* function) {
  Dl_info runtime{};
  Dl_info owner{};
  return __sanitizer_set_report_path != nullptr &&
         dladdr(reinterpret_cast<void*>(__sanitizer_set_report_path), &runtime) != 0 &&
         dladdr(function, &owner) != 0 && owner.dli_fbase == runtime.dli_fbase;
}

}  // namespace ranktest::internal
