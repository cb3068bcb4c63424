// All that the supervisor hears about a rank, and all that it says to one.
#pragma once

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "harness/runner/config/platform.h"
#include "harness/runner/protocol/call.h"
#include "harness/runner/protocol/greeting.h"
#include "harness/runner/protocol/shared_value.h"
#include "harness/support/stacks/frame.h"

namespace ranktest::internal {

// In place of a rank: the case as a whole.
inline constexpr int kAllRanks = -1;

enum class Phase : std::uint8_t {
  kStarting,
  kEnvironmentSetUp,
  kSuiteSetUp,
  kJoining,
  kConstructor,
  kSetUp,
  kBody,
  kTearDown,
  kDestructor,
  kSuiteTearDown,
  kEnvironmentTearDown,
  kProgram,  // All of a program that is run whole, or a main() that has started MPI.
  kFinished,
  kIdle,  // Kept after one case, and not yet in the next.
  kLast = kIdle,
};

// ---- The test's course ----

struct PhaseEntered {
  Phase phase = Phase::kStarting;
  std::int64_t time_us = 0;
};
struct Failed {
  std::string file;
  int line = 0;
  std::string message;
  bool fatal = false;
  std::uint64_t failures_before = 0;
  RawStack thrown_at{};     // If it is an exception.
  std::string traceback{};  // In its place, from an interpreter that writes its own.
};
struct Skipped {
  std::string file;
  int line = 0;
  std::string reason;
};
struct PropertyRecorded {
  std::string key;
  std::string value;
};
struct SetupFailed {
  std::string message;
  bool machine_lost = false;
};
struct PlatformChosen {
  Platform platform;
};
// The rank's test is over. It now waits for Release or Keep.
struct Finished {
  bool ran_test = false;
  bool reusable = false;
};
// Its static objects have made calls, and are gone. It now waits for Proceed.
struct Leaving {};

// It has obeyed Keep, and waits for another Assignment, or for Release, which it answers with
// Finished.
struct WasReset {};
// The rank has come to this entry of CaseSpec::faults. Before a lethal one it waits for Proceed.
struct FaultDue {
  std::uint64_t index = 0;
};
// The first word of a rank that is to be debugged.
struct Debuggable {
  int pid = 0;
  std::string machine;
};
// It waits until a debugger has attached.
struct Held {};
// While a person is at a prompt of the rank's own, the case's time stands still.
struct AtPrompt {
  bool is_open = false;
};

// ---- The process ----

struct Printed {
  std::string bytes;
};
struct Crashed {
  int signal = 0;     // 0 takes back the last one: the other handler has recovered from it.
  bool fatal = true;  // False if another handler gets the signal next, and may recover.
  RawStack stack;
  std::string exception;      // The uncaught exception that led to it.
  bool to_sanitizer = false;  // That handler is a sanitizer's, which does not.
  bool near_null = false;     // It used an address in the first page.
};
struct ExitCalled {
  RawStack stack;
  // With these the rank has failed, whatever a script around the program makes of its status.
  int status = 0;
  std::string how{};  // Such as "called MPI_Abort with code 3".
};
struct ThreadStack {
  bool main = false;
  RawStack stack;
  std::string obstacle;  // Why there is no stack.
  bool busy = false;     // It kept the rank from being stuck.
};
// A thread waits for this key of the case's store.
struct KeyWait {
  std::string key;
  int site = 0;
};
struct StacksTaken {
  std::vector<ThreadStack> threads;
  std::vector<std::uint64_t> awaited;  // Calls that the rank is waiting for.
  bool waits_on_store = false;
  std::vector<KeyWait> keys{};  // Those that the test itself waits for.
  std::string polled_key{};     // The last that the test did was to read it again and again.
};
// Stopped by a signal such as SIGSTOP, or continued.
struct Suspended {
  bool suspended = true;
};
struct Exited {
  int status = 0;
  int signal = 0;
  bool stopped_by_harness = false;
};
// A rank parent's last event of a case: the files are gone, and so is each process that was not
// reset.
struct Cleared {};

// The warm process's first answer to its client.
struct CopyStarted {
  int pid = 0;
};

// ---- Communication ----

// A place from which calls are made: a file and line where they are known, or else a stack.
struct SiteSeen {
  int site = 0;
  std::string file;
  int line = 0;
  RawStack stack;
};
struct GroupJoined {
  int group = 0;
  std::string key;  // The same on all members.
  std::vector<int>
      members;  // The rank that holds each. A rank may hold several, and joins as each.
  int member = 0;
  Transport transport = Transport::kGloo;
};
// Written before the backend sees the call, so that it is known even if the backend aborts.
struct CallMade {
  Call call;
};
// The backend took the call, or threw at once, in which case the call does not count.
struct CallSettled {
  std::uint64_t number = 0;
  bool refused = false;
};
// A queued call has come to the head of its stream.
struct CallStarted {
  std::uint64_t number = 0;
};
struct CallCompleted {
  std::uint64_t number = 0;
  int source = -1;  // Of recvAnysource.
  std::int64_t time_us = 0;
};
struct CallFailed {
  std::uint64_t number = 0;
  std::string message;
  bool seen = true;  // By the test, which may then go on without the call.
};
// The rank waits for the call, polls it or has taken its future, and no timeout will end that.
struct CallNeeded {
  std::uint64_t number = 0;
};
// The test has called a method of the call's Work that NCCL's may lack.
struct WorkAsked {
  enum class Method : std::uint8_t { kIsSuccess, kSourceRank, kLast = kSourceRank };
  Method method = Method::kIsSuccess;
  Call call;
};
struct CallAborted {
  std::uint64_t number = 0;
};
struct CallAwaited {
  std::uint64_t number = 0;
  std::int64_t begin_us = 0;
  std::int64_t end_us = 0;
};
inline constexpr int kNoHostFunction = -1;
inline constexpr std::string_view kAfterTheTest = "for its GPU after the test";
// A thread waits for an emulated GPU.
struct GpuWait {
  std::string op;  // The program's call, or kAfterTheTest.
  int site = 0;
  int host_function = kNoHostFunction;  // The site of the first that has not ended.
  bool may_give_way = false;            // A GPU would not make it wait, so it goes on at GiveWay.
  // The site of the first launch whose threads only poll, and the line at which they do.
  std::optional<int> waiting_launch{};
  std::string line{};
  std::string loading{};  // A kernel or library whose loading waits for the work of its GPU.

  bool operator==(const GpuWait&) const = default;
};
// No thread of the rank can run again unless one of these calls completes, or a key is set.
struct Stuck {
  std::vector<std::uint64_t> awaited;
  // Or until this much later, when a thread's own timeout ends.
  std::chrono::milliseconds first_timeout = std::chrono::milliseconds::max();
  std::vector<KeyWait> keys{};
  std::vector<GpuWait> gpu_waits{};
  bool times_out = false;  // One of the calls does so before the deadline.
};
// The answer to LookAgain: since then its keys have been missing, and no thread could run.
struct StillAtRest {
  std::uint64_t round = 0;
};
struct Resumed {};

enum class Misuse : std::uint8_t {
  kNeverAwaited,
  kWrittenInFlight,
  kReadInFlight,
  kChangedInFlight,  // By something that was not seen.
  kOutputsOverlap,
  kLayout,
  kSharedKeys,  // Two groups meet under one key of the store. The rank cannot go on.
  // The rest are only warnings.
  kCutsGraph,
  kStaleKeys,
  kLast = kStaleKeys
};
inline bool IsWarning(Misuse misuse) { return misuse >= Misuse::kCutsGraph; }
struct Misused {
  Misuse misuse = Misuse::kNeverAwaited;
  Call call;
  std::string by{};  // The op or other call that touched its tensor, or the key; and its site.
  int by_site = 0;
};
// In place of a stream.
inline constexpr std::string_view kTheHost = "the host";
inline constexpr std::string_view kMpiStream = "MPI";
struct MemoryUse {
  std::string stream;  // As a sentence names it.
  bool write = false;
  std::string op;
  int site = 0;
  bool by_group = false;  // The stream is a group's own, which the program cannot name.
  int stream_site = 0;    // Where the program has made the stream.
  std::string thread{};   // That has launched it, if the other use is another's.
  std::string advice{};   // In place of the usual.
  std::string line{};     // Within a kernel.
  std::string range{};    // Of NVTX, in which it was launched.

  bool operator==(const MemoryUse&) const = default;
};
// A race on the emulated GPU.
struct BadAccess {
  enum class Kind : std::uint8_t {
    kRace,
    kRaceWithHost,
    kReuse,     // Of freed memory that another stream than its own may still use.
    kRecycled,  // Of freed memory that its own stream may still use.
    kInBlock,   // Of two threads of one block. They stand in place of the streams.
    kInGrid,    // The same for threads of two blocks.
    kPossible,  // One of the two is a kernel that was given the memory and may not have read it.
    kLast = kPossible
  };
  Kind kind = Kind::kRace;
  std::string memory;
  MemoryUse earlier;
  MemoryUse later;
  std::uint64_t failures_before = 0;
};
constexpr bool IsWarning(BadAccess::Kind kind) { return kind == BadAccess::Kind::kPossible; }
// The rank will make no call on this group, and no call of another waits for it.
struct GroupLeft {
  int group = 0;
};
// Something was done that the emulated GPU cannot carry out. It reads "<who> at <site> <did>."
struct GpuMisused {
  std::string who;
  int site = 0;
  std::string did;
  std::string advice;
  std::string origin{};  // Such as "It was allocated", which the next site completes.
  int origin_site = 0;
  bool ends_rank = false;  // The crash that follows is no news.
  std::uint64_t failures_before = 0;
  std::string line{};  // Within a kernel. It is in `did` too.
};
// For the trace: work on a stream of an emulated GPU.
struct Launched {
  int stream = 0;
  std::string stream_name;
  std::string op;
  int site = 0;
  std::int64_t begin_us = 0;
  std::int64_t end_us = 0;
};
// For each rank, where it can reach this one. Once all have offered theirs, Proceed gives them out.
struct AddressesOffered {
  std::vector<std::string> addresses;
};

// ---- Under a schedule ----

enum class PointKind : std::uint8_t {
  kStart,
  kBeforeCall,
  kAfterWait,
  kStore,
  kFile,
  kFileChanged,  // It has removed the file, or opened it to write.
  kPoll,         // It asks again what it has asked before.
  kLast = kPoll
};
// A thread is held until it gets a Turn.
struct AtPoint {
  std::uint64_t ticket = 0;
  int thread = 0;  // 0 for the main thread, and for callbacks.
  PointKind kind = PointKind::kStart;
  std::uint64_t call = 0;         // That it is to make or has waited for, or else the rank's last.
  int wildcard_group = kNoGroup;  // Before a recvAnysource.
  int tag = 0;
  std::string file{};  // Without its folder.
};

inline bool IsAtFile(PointKind kind) {
  return kind == PointKind::kFile || kind == PointKind::kFileChanged;
}
// The answer to TellWhenQuiet: each thread is held, blocked, or not worth waiting for any longer.
struct Quiet {
  std::vector<std::uint64_t> awaited;
  bool waits_on_store = false;
  std::chrono::milliseconds slept{};  // Of the time until this answer.
};

// ---- In a case that has parts ----

// The rank is idle until the next PartBegun. It says so once at the start too.
struct PartEnded {
  std::string answer;  // For the front end.
};

// ---- Values ----

// The value's slices follow, and then a ValueEnded.
struct ValueShared {
  std::string file;
  int line = 0;
  std::string expression;
  std::string note;
  bool near = false;
  double tolerance = 0;
  std::uint64_t failures_before = 0;
  std::string group{};  // Its key, and the ranks of its members. Empty for all ranks.
  std::vector<int> members{};
};
struct ValueEnded {};

using Event =
    std::variant<PhaseEntered, Failed, Skipped, PropertyRecorded, SetupFailed, Finished, Printed,
                 Crashed, ExitCalled, StacksTaken, Suspended, Exited, Cleared, SiteSeen,
                 GroupJoined, CallMade, CallSettled, CallCompleted, CallFailed, CallAwaited, Stuck,
                 Resumed, Misused, ValueShared, PlatformChosen, WasReset, FaultDue, Debuggable,
                 Held, CopyStarted, ValueSlice, ValueEnded, CallNeeded, CallAborted, BadAccess,
                 AddressesOffered, CallStarted, GpuMisused, Launched, StillAtRest, AtPoint, Quiet,
                 PartEnded, WorkAsked, Leaving, GroupLeft, AtPrompt>;

// ---- From the supervisor ----

// What a rank may wait for besides its calls, which count from 1.
inline constexpr std::uint64_t kAllHaveJoined = 0;
inline constexpr std::uint64_t kFaultMayFire = UINT64_MAX;
inline constexpr std::uint64_t kDebuggerIsGone = UINT64_MAX - 1;
inline constexpr std::uint64_t kAllAreLeaving = UINT64_MAX - 2;
inline constexpr std::uint64_t kAllHaveOffered = UINT64_MAX - 3;

// What a member has brought to a meeting.
struct Arrival {
  int rank = 0;
  std::vector<int> numbers;
};

// The call has met its partners, or one of the above has happened.
struct Proceed {
  std::uint64_t number = 0;
  int lost_member = -1;                  // A rank without which the new group cannot be made.
  std::vector<Arrival> arrivals{};       // By member.
  std::vector<std::string> addresses{};  // By rank.
  std::optional<Envelope> envelope{};
};
// All ranks seem to be at rest, and some wait for what the supervisor cannot see.
struct LookAgain {
  std::uint64_t round = 0;
};
struct Turn {
  std::uint64_t ticket = 0;
  int source = -1;  // The member whose message a recvAnysource is to take, if it has a choice.
};
struct TellWhenQuiet {};
// All ranks are at rest, so no error can come to a wait that blocks only for the sake of one.
struct GiveWay {};
struct PartBegun {
  std::string request;  // From the front end.
};
// The rank is about to be killed. It also aborts its NCCL communicators before it answers.
struct TakeStacks {};
// All ranks have finished and may exit.
struct Release {};
// Kill the ranks.
struct Stop {};

// Stop the ranks and their children, as Ctrl-Z does, or let them go on.
struct SuspendRanks {
  bool suspend = true;
};

// In place of Release: the case has passed, and its ranks are to be ready for another.
struct Keep {};
// To an idle rank parent: fork the ranks of the next case now.
struct Prepare {
  int ranks = 0;
};

using Command =
    std::variant<Assignment, Proceed, TakeStacks, Release, Stop, Keep, Prepare, Farewell,
                 SuspendRanks, LookAgain, Turn, TellWhenQuiet, PartBegun, GiveWay>;

// Builds a visitor for std::visit from lambdas.
template <typename... Lambdas>
struct Overloaded : Lambdas... {
  using Lambdas::operator()...;
};
template <typename... Lambdas>
Overloaded(Lambdas...) -> Overloaded<Lambdas...>;

}  // namespace ranktest::internal
