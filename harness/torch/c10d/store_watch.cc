#include "harness/torch/c10d/store_watch.h"

#include "harness/rank/context.h"
#include "harness/stacks/unwind.h"
#include "harness/torch/tensor_watch.h"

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
thread_local Rendezvous rendezvous;
thread_local int open_operations = 0;

}  // namespace

StoreOperation::StoreOperation()
    : is_outermost_(open_operations++ == 0 && !ThisRank().uplink().InForkedChild()),
      is_the_tests_(is_outermost_ && !IsBackendThread()) {}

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
  Waits::OnStore wait(log.waits(), missing ? KeyWait{*missing, log.SiteOfCall()} : KeyWait{},
                      endless);
  for (int looks = 0; endless && wait.IsMissing(look); ++looks)
    pause(std::chrono::milliseconds(looks < 20 ? 1 : 10));
  finish();
}

void StoreOperation::BeforeSet(c10d::Store& store, const std::string& key,
                               const std::vector<std::uint8_t>& value) const {
  if (!is_the_tests_ || !ThisRank().spec().check || !IsInGloosConstructor()) return;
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
  if (!is_the_tests_ || rendezvous.overwritten.empty() || rendezvous.written.contains(key)) return;
  const Rendezvous shared = std::exchange(rendezvous, {});
  const std::string folder = shared.overwritten.substr(0, shared.overwritten.rfind('/'));
  if (key.starts_with(folder) && IsInGloosConstructor())
    ThisRank().calls().Report({Misuse::kSharedKeys, {}, shared.overwritten, shared.site});
}

}  // namespace ranktest::internal
