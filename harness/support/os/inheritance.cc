#include "harness/support/os/inheritance.h"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include <cstddef>
#include <cstdint>
#include <span>

#include "harness/support/os/process.h"

namespace ranktest::internal {
namespace {

// A program for seccomp, which decides on each system call.
class CallFilter {
 public:
  void Skip(int call) {
    Load(offsetof(seccomp_data, nr));
    SkipIfEqual(call);
  }

  void SkipFor(int call, std::span<const int> first_arguments) {
    for (const int argument : first_arguments) {
      Load(offsetof(seccomp_data, nr));
      code_.push_back({BPF_JMP | BPF_JEQ | BPF_K, 0, 3, static_cast<std::uint32_t>(call)});
      Load(offsetof(seccomp_data, args));
      SkipIfEqual(argument);
    }
  }

  bool Install() && {
    code_.push_back({BPF_RET | BPF_K, 0, 0, SECCOMP_RET_ALLOW});
    const sock_fprog program{static_cast<std::uint16_t>(code_.size()), code_.data()};
    return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
           prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0;
  }

 private:
  void Load(std::uint32_t offset) { code_.push_back({BPF_LD | BPF_W | BPF_ABS, 0, 0, offset}); }

  // An error number of 0 is success.
  void SkipIfEqual(int value) {
    code_.push_back({BPF_JMP | BPF_JEQ | BPF_K, 0, 1, static_cast<std::uint32_t>(value)});
    code_.push_back({BPF_RET | BPF_K, 0, 0, SECCOMP_RET_ERRNO});
  }

  std::vector<sock_filter> code_;
};

}  // namespace

Inheritance ListInheritance() {
  return {NumberedEntries("/proc/self/fd"), HasChildren() ? Children() : std::vector<pid_t>()};
}

bool SpareInheritance(const Inheritance& inheritance) {
  CallFilter filter;
#ifdef SYS_unlink
  filter.Skip(SYS_unlink);
  filter.Skip(SYS_rmdir);
#endif
  filter.Skip(SYS_unlinkat);
  filter.Skip(SYS_mq_unlink);
  filter.SkipFor(SYS_shutdown, inheritance.descriptors);
  filter.SkipFor(SYS_flock, inheritance.descriptors);
  std::vector<pid_t> targets = inheritance.children;
  for (const pid_t child : inheritance.children) targets.push_back(-child);  // Its process group.
  filter.SkipFor(SYS_kill, targets);
  return std::move(filter).Install();
}

}  // namespace ranktest::internal
