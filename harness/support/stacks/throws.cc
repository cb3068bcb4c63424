#include "harness/support/stacks/throws.h"

#include <dlfcn.h>
#include <unistd.h>
#include <unwind.h>

#include <atomic>
#include <cstring>
#include <map>
#include <mutex>
#include <typeinfo>
#include <utility>

#include "harness/support/stacks/unwind.h"

#ifdef __GLIBCXX__
// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" _Unwind_Reason_Code __gxx_personality_v0(int, _Unwind_Action, _Unwind_Exception_Class,
                                                    _Unwind_Exception*, _Unwind_Context*);
#endif

namespace ranktest::internal {

using Destructor = void (*)(void*);

struct Throws {  // NOLINT(misc-use-internal-linkage): LivingThrows() is not local either.
  struct Throw {
    Addresses stack;
    Destructor destructor;
  };
  std::mutex mutex;
  std::map<const void*, Throw> by_object;
};

// Not local to this file: where the harness is linked twice, a throw passes through both copies.
Throws& LivingThrows() {  // NOLINT(misc-use-internal-linkage)
  static auto* const throws = new Throws;
  return *throws;
}

namespace {

std::atomic<pid_t> recording_process{0};
thread_local std::uintptr_t watched_frame = 0;
thread_local void (*stop_at_throw)(const char*, const RawStack&) = nullptr;

void ForgetAndDestroy(void* object) {
  std::unique_lock lock(LivingThrows().mutex);
  const Destructor destructor = LivingThrows().by_object.extract(object).mapped().destructor;
  lock.unlock();
  if (destructor != nullptr) destructor(object);
}

#ifdef __GLIBCXX__
// The first phase of unwinding, which only looks for the handler.
bool LeavesWatchedFrame(void* object, std::type_info* type, Destructor destructor) {
  __cxxabiv1::__cxa_init_primary_exception(object, type, destructor);
  struct Search {
    _Unwind_Exception* header;
    bool leaves = false;
  } search{static_cast<_Unwind_Exception*>(object) - 1};
  _Unwind_Backtrace(
      [](_Unwind_Context* context, void* data) {
        auto& [header, leaves] = *static_cast<Search*>(data);
        leaves = _Unwind_GetCFA(context) > watched_frame;
        return leaves || __gxx_personality_v0(1, _UA_SEARCH_PHASE, header->exception_class, header,
                                              context) == _URC_HANDLER_FOUND
                   ? _URC_END_OF_STACK
                   : _URC_NO_REASON;
      },
      &search);
  return search.leaves;
}

void StopIfUncaught(void* object, std::type_info* type, Destructor destructor) {
  if (stop_at_throw == nullptr || !LeavesWatchedFrame(object, type, destructor)) return;
  const bool is_standard = typeid(std::exception).__do_catch(type, &object, 1);
  std::exchange(stop_at_throw, nullptr)(
      is_standard ? static_cast<std::exception*>(object)->what() : nullptr,
      PortableStack(CurrentStack().view()));
}
#else
void StopIfUncaught(void* /*object*/, std::type_info* /*type*/, Destructor /*destructor*/) {}
#endif

// Returns the destructor that the exception is to have.
Destructor Record(void* object, std::type_info* type, Destructor destructor) {
  if (recording_process == 0 || recording_process != getpid()) return destructor;
  StopIfUncaught(object, type, destructor);
  const Addresses stack = CurrentStack();
  const std::scoped_lock lock(LivingThrows().mutex);
  const bool is_new =
      LivingThrows().by_object.try_emplace(object, Throws::Throw{stack, destructor}).second;
  return is_new ? ForgetAndDestroy : destructor;
}

}  // namespace

void RecordThrows() { recording_process = getpid(); }

// The CMake target names this to the linker. Since it is hidden, the program gets this file even if
// a shared library has the harness, whose __cxa_throw would come after that of libstdc++.
extern "C" [[gnu::visibility("hidden")]] void RanktestSeeThrows() {}

RawStack StackOfThrow(const std::exception_ptr& exception) {
  // In libstdc++ and in libc++ it is the address of the object.
  const void* object = nullptr;
  static_assert(sizeof exception == sizeof object);
  std::memcpy(static_cast<void*>(&object), static_cast<const void*>(&exception), sizeof object);
  const std::scoped_lock lock(LivingThrows().mutex);
  const auto found = LivingThrows().by_object.find(object);
  return found == LivingThrows().by_object.end() ? "" : PortableStack(found->second.stack.view());
}

void StopAtUncaughtThrows(const void* frame, void (*stop)(const char*, const RawStack&)) {
  watched_frame = reinterpret_cast<std::uintptr_t>(frame);
  stop_at_throw = stop;
}

// Every throw of the program and of its libraries comes here. It is weak, so that a static
// libstdc++ wins, and then there are no stacks.
// NOLINTNEXTLINE(misc-use-internal-linkage)
[[gnu::weak]] void Throw(void* object, std::type_info* type,
                         Destructor destructor) __asm__("__cxa_throw");
void Throw(void* object, std::type_info* type, Destructor destructor) {
  static const auto next = reinterpret_cast<decltype(&Throw)>(dlsym(RTLD_NEXT, "__cxa_throw"));
  next(object, type, Record(object, type, destructor));
}

}  // namespace ranktest::internal
