#include "harness/gpu/host_guards.h"

namespace ranktest::internal {

void HostGuards::Guard(Allocation& allocation) {
  if (allocation.pages == nullptr || !allocation.host_may_use() || given_up_.contains(&allocation))
    return;
  guarded_.insert(&allocation);
  if (pauses_ == 0) Restrict(allocation, allocation.log.accesses.back());
}

void HostGuards::Restrict(Allocation& allocation, const Access& access) {
  const ByteRegion& region = access.region;
  const ByteRegion hull(region.begin(), static_cast<std::int64_t>(region.end() - region.begin()),
                        {}, {});
  if (access.extent != Extent::kAll || !region.Covers(hull)) return;
  const auto rights = access.write ? Pages::Rights::kNone : Pages::Rights::kRead;
  const Runs whole{{region.begin(), region.end()}};
  for (const auto& [begin, end] : access.runs ? *access.runs : whole)
    allocation.pages->Restrict(begin, end, rights);
}

void HostGuards::Refresh() {
  std::erase_if(guarded_, [this](Allocation* allocation) {
    allocation->pages->Open();
    std::erase_if(allocation->log.accesses,
                  [this](const Access& access) { return detector_.HasEnded(access.launch); });
    for (const Access& access : allocation->log.accesses) {
      if (pauses_ == 0) Restrict(*allocation, access);
    }
    return allocation->log.accesses.empty();
  });
}

void HostGuards::Release(Allocation& allocation, bool for_good) {
  if (guarded_.erase(&allocation) > 0) allocation.pages->Open();
  for_good ? static_cast<void>(given_up_.insert(&allocation))
           : static_cast<void>(given_up_.erase(&allocation));
}

void HostGuards::Pause(bool pause) {
  pauses_ += pause ? 1 : -1;
  if (pauses_ == (pause ? 1 : 0)) Refresh();
}

}  // namespace ranktest::internal
