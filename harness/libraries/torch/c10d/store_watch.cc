#include "harness/libraries/torch/c10d/store_watch.h"

#include <set>

#include "harness/libraries/torch/tensor_watch.h"
#include "harness/runner/rank/context.h"
#include "harness/support/os/of_this_thread.h"
#include "harness/support/stacks/unwind.h"

namespace ranktest::internal {
namespace {

bool IsInGloosConstructor() {
  return IsCalledFrom(
      "_ZN4c10d16ProcessGroupGlooC2ERKN3c1013intrusive_ptrINS_5StoreENS1_6detail34intrusive_target_"
      "default_null_typeIS3_EEEEiiNS2_INS0_7OptionsENS5_ISA_EEEE");
}

// What this thread's constructor of Gloo has written. A group of one reads nothing back, and so
// does no harm.
struct Rendezvous {
  int site = 0;
  std::set<std::string> written;
  std::string overwritten;
};
thread_local int open_operations = 0;

// Whether the thread has read the key before, with no write or call since.
bool IsRepeat(const std::string* read) {
  auto& keys = OfThisThread<std::set<std::string>, struct KeysRead>();
  thread_local std::uint64_t calls = 0;
  if (std::exchange(calls, ThisRank().calls().count()) != ThisRank().calls().count() ||
      read == nullptr)
    keys.clear();
  return read != nullptr && !keys.insert(*read).second;
}

// A thread of ProcessGroupNCCL polls it all the time.
bool IsNcclsOwnKey(const std::string* read) {
  return read != nullptr && read->ends_with("exception_dump");
}

}  // namespace

StoreOperation::StoreOperation(const std::string* read)
    : is_outermost_(open_operations++ == 0 && !ThisRank().uplink().InForkedChild()),
      is_the_tests_(is_outermost_ && !IsBackendThread() && !IsNcclsOwnKey(read)) {
  if (is_the_tests_) ThisRank().calls().waits().NoteStoreUse(read);
  if (Turns& turns = ThisRank().turns(); is_the_tests_ && turns.active())
    IsRepeat(read) ? turns.AtPoll() : turns.AtStore();
}

StoreOperation::~StoreOperation() { --open_operations; }

void StoreOperation::Wait(std::chrono::milliseconds timeout,
                          const std::function<std::optional<std::string>()>& look,
                          const std::function<void(std::chrono::milliseconds)>& pause,
                          const std::function<void()>& finish) const {
  RankContext& rank = ThisRank();
  CallLog& log = rank.calls();
  const std::optional<std::string> missing = is_the_tests_ ? look() : std::nullopt;
  if (!is_outermost_ || (is_the_tests_ && !missing)) {
    finish();
    return;
  }
  const bool endless = missing && rank.spec().check && !log.EndsInTime(timeout);
  const bool is_scheduled = missing && rank.turns().active();
  const auto end = std::chrono::steady_clock::now() + timeout;
  {
    Waits::OnStore wait(log.waits(), missing ? KeyWait{*missing, log.SiteOfCall()} : KeyWait{},
                        endless);
    for (int looks = 0; (endless || is_scheduled) && wait.IsMissing(look); ++looks) {
      TORCH_CHECK_WITH(DistStoreError,
                       !log.EndsInTime(timeout) || std::chrono::steady_clock::now() < end,
                       "Wait timeout after ", timeout.count(), " ms, for the key: ", *missing);
      pause(std::chrono::milliseconds(looks < 20 || is_scheduled ? 1 : 10));
    }
    finish();
  }
  if (is_scheduled) rank.turns().AtStore();
}

void StoreOperation::BeforeSet(c10d::Store& store, const std::string& key,
                               const std::vector<std::uint8_t>& value) const {
  if (!is_the_tests_ || !ThisRank().spec().check || !IsInGloosConstructor()) return;
  auto& rendezvous = OfThisThread<Rendezvous>();
  // Its first key comes again with each new group.
  const int site = ThisRank().calls().SiteOfCall();
  const std::string folder = key.substr(0, key.rfind('/'));
  if (rendezvous.written.contains(key) ||
      (!rendezvous.written.empty() && !rendezvous.written.begin()->starts_with(folder)))
    rendezvous = {};
  rendezvous.site = site;
  rendezvous.written.insert(key);
  if (store.compareSet(key, {}, value) != value) rendezvous.overwritten = key;
}

void StoreOperation::BeforeRead(const std::string& key) const {
  auto& rendezvous = OfThisThread<Rendezvous>();
  if (!is_the_tests_ || rendezvous.overwritten.empty() || rendezvous.written.contains(key)) return;
  const Rendezvous shared = std::exchange(rendezvous, {});
  const std::string folder = shared.overwritten.substr(0, shared.overwritten.rfind('/'));
  if (key.starts_with(folder) && IsInGloosConstructor())
    ThisRank().calls().Report({Misuse::kSharedKeys, {}, shared.overwritten, shared.site});
}

}  // namespace ranktest::internal
