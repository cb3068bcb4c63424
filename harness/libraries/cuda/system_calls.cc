// Stands before the C library's functions that give the kernel a buffer. The kernel raises no
// SIGSEGV for a page that the host is kept from: the call would fail with EFAULT, and a race would
// go unseen. So it gets the buffer's second mapping, and the bytes that it has moved are judged.
//
// The kernel itself could do this for all calls, through userfaultfd or seccomp. But the first is
// closed to most users, and the second would pass to the programs that this one starts.

#include <dlfcn.h>
#include <linux/ioctl.h>
#include <sys/socket.h>
#include <sys/uio.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <span>

#include "harness/emulator/gpu/own_gpus.h"
#include "harness/libraries/cuda/system_call_table.h"
#include "harness/support/os/file_hooks.h"

namespace ranktest::internal {
namespace {

// All of these functions take at most seven integers or pointers, and return one.
using Word = std::intptr_t;
using Words = std::array<Word, 7>;
using AnyFunction = Word (*)(Word, Word, Word, Word, Word, Word, Word);

struct NextFunction {
  const char* name;
  std::atomic<AnyFunction> next{nullptr};

  AnyFunction get() {
    if (next == nullptr) next = reinterpret_cast<AnyFunction>(dlsym(RTLD_NEXT, name));
    return next;
  }
};

Word Invoke(AnyFunction function, const Words& words) { return std::apply(function, words); }

template <typename Target>
Target* AsPointerTo(Word word) {
  return reinterpret_cast<Target*>(gpu::AsPointer(static_cast<std::uintptr_t>(word)));
}
Word AsWord(const void* pointer) { return static_cast<Word>(gpu::AddressOf(pointer)); }

bool IsGuardable(const iovec& buffer) {
  const std::uintptr_t begin = gpu::AddressOf(buffer.iov_base);
  return gpu::GuardedPages::Find(begin) != nullptr ||
         (gpu::GuardedPages::AnyExist() &&
          TheGpus().MayBeBusy(buffer.iov_base, buffer.iov_len, true));
}

// Unless it is a race, this takes no lock.
void JudgeBuffer(const SystemCall& call, const iovec& buffer) {
  if (buffer.iov_len == 0 || !TheGpus().MayBeBusy(buffer.iov_base, buffer.iov_len, call.fills))
    return;
  const int error = errno;
  const std::uintptr_t begin = gpu::AddressOf(buffer.iov_base);
  if (const auto allocation = TheGpus().memory().Find(buffer.iov_base))
    TheGpus().HostUses(
        {allocation, {ByteRegion::Between(begin, begin + buffer.iov_len), call.fills}}, call.name,
        CallerSite());
  errno = error;
}

// Registered memory has no second mapping. It is judged beforehand, and a race opens it.
void* InReach(const SystemCall& call, const iovec& buffer) {
  const std::uintptr_t begin = gpu::AddressOf(buffer.iov_base);
  const gpu::GuardedPages* const pages = gpu::GuardedPages::Find(begin);
  if (pages != nullptr && pages->InReach(begin) != nullptr) return pages->InReach(begin);
  JudgeBuffer(call, buffer);
  return buffer.iov_base;
}

std::vector<iovec> InReach(const SystemCall& call, std::span<const iovec> parts) {
  std::vector<iovec> open;
  for (const iovec& part : parts) open.push_back({InReach(call, part), part.iov_len});
  return open;
}

void JudgeParts(const SystemCall& call, std::span<const iovec> parts, Word moved) {
  auto left = static_cast<std::size_t>(std::max<Word>(moved, 0));
  for (const iovec& part : parts) {
    JudgeBuffer(call, {part.iov_base, std::min(left, part.iov_len)});
    left -= std::min(left, part.iov_len);
  }
}

std::span<const iovec> PartsOf(const msghdr& message) {
  return {message.msg_iov, message.msg_iov == nullptr ? 0 : message.msg_iovlen};
}

// `own` are the call's arguments among the `words`, from the one that its row names.
Word PassOnBytes(const SystemCall& call, AnyFunction next, Words& words, std::span<Word> own) {
  const std::size_t at = call.shape == kCheckedItems ? 2 : 1;
  const Word item = call.shape == kBytes ? 1 : own[at];
  const iovec buffer{AsPointerTo<void>(own[0]),
                     static_cast<std::size_t>(item * own[call.shape == kBytes ? at : at + 1])};
  if (!IsGuardable(buffer)) return Invoke(next, words);
  own[0] = AsWord(InReach(call, buffer));
  const Word moved = Invoke(next, words);
  JudgeParts(call, {&buffer, 1}, moved * item);
  return moved;
}

Word PassOnParts(const SystemCall& call, AnyFunction next, Words& words, std::span<Word> own) {
  const int count = static_cast<int>(own[1]);
  const std::span parts(
      AsPointerTo<const iovec>(own[0]),
      own[0] == 0 || count < 0 || count > UIO_MAXIOV ? 0 : static_cast<std::size_t>(count));
  if (std::ranges::none_of(parts, IsGuardable)) return Invoke(next, words);
  const std::vector<iovec> open = InReach(call, parts);
  own[0] = AsWord(open.data());
  const Word moved = Invoke(next, words);
  JudgeParts(call, parts, moved);
  return moved;
}

Word PassOnMessages(const SystemCall& call, AnyFunction next, Words& words, std::span<Word> own) {
  const bool is_one = call.shape == kMessage;
  // An mmsghdr begins with its msghdr.
  auto* const given = AsPointerTo<mmsghdr>(own[0]);
  const std::size_t count = is_one ? 1 : static_cast<unsigned>(own[1]);
  const auto header = [&](std::size_t i) -> msghdr& {
    return is_one ? *AsPointerTo<msghdr>(AsWord(given)) : given[i].msg_hdr;
  };
  bool is_guardable = false;
  for (std::size_t i = 0; given != nullptr && i < count; ++i)
    is_guardable = is_guardable || std::ranges::any_of(PartsOf(header(i)), IsGuardable);
  if (!is_guardable) return Invoke(next, words);
  std::vector<mmsghdr> open(count);
  std::vector<std::vector<iovec>> open_parts;
  for (std::size_t i = 0; i < count; ++i) {
    open[i].msg_hdr = header(i);
    open[i].msg_hdr.msg_iov = open_parts.emplace_back(InReach(call, PartsOf(header(i)))).data();
  }
  own[0] = AsWord(open.data());
  const Word result = is_one ? Invoke(next, words) : static_cast<int>(Invoke(next, words));
  for (std::size_t i = 0; std::cmp_less(i, is_one ? Word{result >= 0} : result); ++i) {
    JudgeParts(call, PartsOf(header(i)), is_one ? result : open[i].msg_len);
    open[i].msg_hdr.msg_iov = header(i).msg_iov;
    if (call.fills) header(i) = open[i].msg_hdr;
    if (!is_one) given[i].msg_len = open[i].msg_len;
  }
  return result;
}

Word PassOnRequest(SystemCall call, AnyFunction next, Words& words, std::span<Word> own) {
  const auto request = static_cast<unsigned>(own[0]);
  // One that does not say so is judged as a read of one byte.
  call.fills = (_IOC_DIR(request) & _IOC_READ) != 0;
  const iovec buffer{AsPointerTo<void>(own[1]), std::max<std::size_t>(_IOC_SIZE(request), 1)};
  if (gpu::GuardedPages::Find(gpu::AddressOf(buffer.iov_base)) == nullptr)
    return Invoke(next, words);
  own[1] = AsWord(InReach(call, buffer));
  const Word result = Invoke(next, words);
  if (static_cast<int>(result) >= 0) JudgeBuffer(call, buffer);
  return result;
}

// For a path, or any other pointer that comes without a size. Only the first byte is judged.
Word ArgumentInReach(const char* function, Word address, bool fills) {
  const iovec buffer{AsPointerTo<void>(address), 1};
  if (gpu::GuardedPages::Find(gpu::AddressOf(buffer.iov_base)) == nullptr) return address;
  const SystemCall call{function, kNoNumber, "", 0, kBytes, fills};
  void* const open = InReach(call, buffer);
  if (open != buffer.iov_base) JudgeBuffer(call, buffer);
  return AsWord(open);
}

// The call's arguments begin at `first`.
Word PassOn(const SystemCall& call, AnyFunction next, Words words, std::size_t first) {
  if (!gpu::GuardedPages::AnyExist()) return Invoke(next, words);
  const Word given = words.at(first);
  for (std::size_t i = 0; i < call.pointers.size(); ++i) {
    if (call.pointers[i] != '-')
      words.at(first + i) =
          ArgumentInReach(call.name, words.at(first + i), call.pointers[i] == 'w');
  }
  if (call.shape == kNoBuffers) {
    const Word result = Invoke(next, words);
    // getcwd() returns its argument.
    return result == words.at(first) ? given : result;
  }
  const std::span own = std::span(words).subspan(first + call.argument);
  if (call.shape <= kCheckedItems) return PassOnBytes(call, next, words, own);
  if (call.shape == kRequest) return PassOnRequest(call, next, words, own);
  return call.shape == kParts ? PassOnParts(call, next, words, own)
                              : PassOnMessages(call, next, words, own);
}

#define RANKTEST_ROW(name, ...) SystemCall{#name, __VA_ARGS__},
constexpr std::array kSystemCalls{RANKTEST_SYSTEM_CALLS(RANKTEST_ROW)};

constinit NextFunction next_syscall{"syscall"};

}  // namespace

// They are weak, so that a program's own win.
// NOLINTBEGIN(misc-use-*,readability-identifier-naming,bugprone-reserved-identifier)
namespace system_calls {

#define RANKTEST_STAND_IN(name, ...)                                                               \
  static constinit NextFunction next_for_##name{#name};                                            \
  [[gnu::weak]] Word stand_in_for_##name(Word, Word, Word, Word, Word, Word, Word) __asm__(#name); \
  Word stand_in_for_##name(Word a, Word b, Word c, Word d, Word e, Word f, Word g) {               \
    static constexpr SystemCall kCall{#name, __VA_ARGS__};                                         \
    return PassOn(kCall, next_for_##name.get(), {a, b, c, d, e, f, g}, 0);                         \
  }
RANKTEST_SYSTEM_CALLS(RANKTEST_STAND_IN)

[[gnu::weak]] Word AnySystemCall(Word, Word, Word, Word, Word, Word, Word) __asm__("syscall");
Word AnySystemCall(Word number, Word a, Word b, Word c, Word d, Word e, Word f) {
  const Words words{number, a, b, c, d, e, f};
  // std::atomic waits so.
  if (auto* const pages =
          number == SYS_futex ? gpu::GuardedPages::Find(static_cast<std::uintptr_t>(a)) : nullptr)
    pages->OpenForGood(static_cast<std::uintptr_t>(a));
  const auto* const call = std::ranges::find(kSystemCalls, number, &SystemCall::number);
  return call == kSystemCalls.end() ? Invoke(next_syscall.get(), words)
                                    : PassOn(*call, next_syscall.get(), words, 1);
}

// dlsym() takes a lock, so it must not be left to a signal's handler.
extern "C" [[gnu::constructor(103)]] void RanktestLoadSystemCalls() {
  TheGpus();
  ReachArgumentsWith(ArgumentInReach);
#define RANKTEST_FIND(name, ...) next_for_##name.get();
  RANKTEST_SYSTEM_CALLS(RANKTEST_FIND)
  next_syscall.get();
  dlerror();  // It would tell the program of those that are missing.
}

}  // namespace system_calls
// NOLINTEND(misc-use-*,readability-identifier-naming,bugprone-reserved-identifier)

}  // namespace ranktest::internal
