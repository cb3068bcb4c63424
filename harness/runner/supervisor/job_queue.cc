#include "harness/runner/supervisor/job_queue.h"

#include <cassert>
#include <utility>

#include "harness/runner/config/platform.h"

namespace ranktest::internal {
namespace {

std::vector<JobQueue::Id> IdsOf(const auto& entries) {
  std::vector<JobQueue::Id> ids;
  ids.reserve(entries.size());
  for (const auto& entry : entries) ids.push_back(entry.id);
  return ids;
}

}  // namespace

void JobQueue::Add(Id id, const CaseSpec& spec, bool urgent) {
  waiting_.insert(urgent ? waiting_.begin() : waiting_.end(),
                  {id, spec.world_size, spec.exclusive || MayUseGpus(spec)});
}

void JobQueue::AddRunningCleanUp(Id id) { running_.push_back({id, 0, false}); }

std::optional<JobQueue::Id> JobQueue::StartNext() {
  if (waiting_.empty()) return std::nullopt;
  const Entry next = waiting_.front();
  int cases = 0;
  int ranks = next.ranks;
  for (const Entry& entry : running_) {
    if (next.alone || entry.alone) return std::nullopt;
    cases += entry.ranks > 0 ? 1 : 0;
    ranks += entry.ranks;
  }
  if (cases > 0 && (jobs_ == 0 ? ranks > cores_ : cases >= jobs_)) return std::nullopt;
  waiting_.pop_front();
  return running_.emplace_back(next).id;
}

void JobQueue::End(Id id) {
  [[maybe_unused]] const auto ended = std::erase_if(running_, [&](Entry e) { return e.id == id; });
  assert(ended == 1);
}

std::vector<JobQueue::Id> JobQueue::DropWaiting() { return IdsOf(std::exchange(waiting_, {})); }

std::vector<JobQueue::Id> JobQueue::Running() const { return IdsOf(running_); }

}  // namespace ranktest::internal
