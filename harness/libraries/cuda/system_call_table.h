// The functions of the C library that system_calls.cc stands before, and what each gives the
// kernel.
#pragma once

#include <sys/syscall.h>

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace ranktest::internal {

// How the arguments, from the one that a call's row names, give the buffers with its data.
enum Shape : std::uint8_t {
  kBytes,         // A pointer and a size.
  kItems,         // A pointer, the size of an item and their number.
  kCheckedItems,  // The same with the size of the buffer after the pointer.
  kParts,         // iovecs and their number.
  kMessage,       // A msghdr.
  kMessages,      // mmsghdrs and their number.
  kRequest,       // The request of an ioctl, which may say its size and direction, and a pointer.
  kNoBuffers,
};
constexpr bool kFills = true;
constexpr bool kEmpties = false;
constexpr long kNoNumber = -1;

struct SystemCall {
  const char* name;
  long number;  // For syscall().
  // A letter for each argument: whether it is another pointer, through which it reads or writes.
  std::string_view pointers;
  std::size_t argument = 0;
  Shape shape = kNoBuffers;
  bool fills = false;  // What it does with the buffers.
};

// getrlimit() must stay out, since a sanitizer calls it before instrumented code can run.
#define RANKTEST_SYSTEM_CALLS(X)                                           \
  X(read, SYS_read, "", 1, kBytes, kFills)                                 \
  X(__read_chk, kNoNumber, "", 1, kBytes, kFills)                          \
  X(write, SYS_write, "", 1, kBytes, kEmpties)                             \
  X(pread, SYS_pread64, "", 1, kBytes, kFills)                             \
  X(pread64, kNoNumber, "", 1, kBytes, kFills)                             \
  X(__pread_chk, kNoNumber, "", 1, kBytes, kFills)                         \
  X(__pread64_chk, kNoNumber, "", 1, kBytes, kFills)                       \
  X(pwrite, SYS_pwrite64, "", 1, kBytes, kEmpties)                         \
  X(pwrite64, kNoNumber, "", 1, kBytes, kEmpties)                          \
  X(readv, SYS_readv, "-r", 1, kParts, kFills)                             \
  X(writev, SYS_writev, "-r", 1, kParts, kEmpties)                         \
  X(preadv, SYS_preadv, "-r", 1, kParts, kFills)                           \
  X(preadv64, kNoNumber, "-r", 1, kParts, kFills)                          \
  X(preadv2, SYS_preadv2, "-r", 1, kParts, kFills)                         \
  X(preadv64v2, kNoNumber, "-r", 1, kParts, kFills)                        \
  X(pwritev, SYS_pwritev, "-r", 1, kParts, kEmpties)                       \
  X(pwritev64, kNoNumber, "-r", 1, kParts, kEmpties)                       \
  X(pwritev2, SYS_pwritev2, "-r", 1, kParts, kEmpties)                     \
  X(pwritev64v2, kNoNumber, "-r", 1, kParts, kEmpties)                     \
  X(process_vm_readv, SYS_process_vm_readv, "-r-r", 1, kParts, kFills)     \
  X(process_vm_writev, SYS_process_vm_writev, "-r-r", 1, kParts, kEmpties) \
  X(vmsplice, SYS_vmsplice, "-r", 1, kParts, kEmpties)                     \
  X(recv, kNoNumber, "", 1, kBytes, kFills)                                \
  X(__recv_chk, kNoNumber, "", 1, kBytes, kFills)                          \
  X(recvfrom, SYS_recvfrom, "----ww", 1, kBytes, kFills)                   \
  X(__recvfrom_chk, kNoNumber, "-----ww", 1, kBytes, kFills)               \
  X(recvmsg, SYS_recvmsg, "-w", 1, kMessage, kFills)                       \
  X(recvmmsg, SYS_recvmmsg, "-w--w", 1, kMessages, kFills)                 \
  X(send, kNoNumber, "", 1, kBytes, kEmpties)                              \
  X(sendto, SYS_sendto, "----r", 1, kBytes, kEmpties)                      \
  X(sendmsg, SYS_sendmsg, "-r", 1, kMessage, kEmpties)                     \
  X(sendmmsg, SYS_sendmmsg, "-w", 1, kMessages, kEmpties)                  \
  X(getrandom, SYS_getrandom, "", 0, kBytes, kFills)                       \
  X(ioctl, SYS_ioctl, "", 1, kRequest, kFills)                             \
  X(fread, kNoNumber, "", 0, kItems, kFills)                               \
  X(fread_unlocked, kNoNumber, "", 0, kItems, kFills)                      \
  X(__fread_chk, kNoNumber, "", 0, kCheckedItems, kFills)                  \
  X(__fread_unlocked_chk, kNoNumber, "", 0, kCheckedItems, kFills)         \
  X(fwrite, kNoNumber, "", 0, kItems, kEmpties)                            \
  X(fwrite_unlocked, kNoNumber, "", 0, kItems, kEmpties)                   \
  X(poll, kNoNumber, "w")                                                  \
  X(__poll_chk, kNoNumber, "w")                                            \
  X(ppoll, SYS_ppoll, "w-rr")                                              \
  X(__ppoll_chk, kNoNumber, "w-rr")                                        \
  X(select, kNoNumber, "-wwww")                                            \
  X(pselect, kNoNumber, "-wwwrr")                                          \
  X(epoll_ctl, SYS_epoll_ctl, "---r")                                      \
  X(epoll_wait, kNoNumber, "-w")                                           \
  X(epoll_pwait, SYS_epoll_pwait, "-w--r")                                 \
  X(nanosleep, SYS_nanosleep, "rw")                                        \
  X(clock_nanosleep, SYS_clock_nanosleep, "--rw")                          \
  X(pipe, kNoNumber, "w")                                                  \
  X(pipe2, SYS_pipe2, "w")                                                 \
  X(socketpair, SYS_socketpair, "---w")                                    \
  X(bind, SYS_bind, "-r")                                                  \
  X(connect, SYS_connect, "-r")                                            \
  X(accept, SYS_accept, "-ww")                                             \
  X(accept4, SYS_accept4, "-ww")                                           \
  X(getsockname, SYS_getsockname, "-ww")                                   \
  X(getpeername, SYS_getpeername, "-ww")                                   \
  X(getsockopt, SYS_getsockopt, "---ww")                                   \
  X(setsockopt, SYS_setsockopt, "---r")                                    \
  X(sendfile, SYS_sendfile, "--w")                                         \
  X(sendfile64, kNoNumber, "--w")                                          \
  X(splice, SYS_splice, "-w-w")                                            \
  X(copy_file_range, SYS_copy_file_range, "-w-w")                          \
  X(eventfd_read, kNoNumber, "-w")                                         \
  X(mq_send, kNoNumber, "-r")                                              \
  X(mq_receive, kNoNumber, "-w-w")                                         \
  X(msgsnd, SYS_msgsnd, "-r")                                              \
  X(msgrcv, SYS_msgrcv, "-w")                                              \
  X(waitpid, kNoNumber, "-w")                                              \
  X(wait4, SYS_wait4, "-w-w")                                              \
  X(waitid, kNoNumber, "--w")                                              \
  X(fstat, SYS_fstat, "-w")                                                \
  X(fstat64, kNoNumber, "-w")                                              \
  X(statx, SYS_statx, "-r--w")                                             \
  X(statfs, SYS_statfs, "rw")                                              \
  X(readlink, kNoNumber, "rw")                                             \
  X(getcwd, kNoNumber, "w")                                                \
  X(chdir, SYS_chdir, "r")                                                 \
  X(getentropy, kNoNumber, "w")                                            \
  X(getrusage, SYS_getrusage, "-w")                                        \
  X(sysinfo, SYS_sysinfo, "w")                                             \
  X(uname, SYS_uname, "w")

}  // namespace ranktest::internal
