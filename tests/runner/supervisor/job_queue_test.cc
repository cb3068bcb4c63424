// Drives the scheduler's decisions with seeded sequences of jobs that come and end.

#include "harness/runner/supervisor/job_queue.h"

#include <algorithm>
#include <map>
#include <random>

#include <gtest/gtest.h>

#include "tests/tools/rounds.h"

namespace ranktest::internal {
namespace {

constexpr int kCores = 6;

// Whether these may run at once. A world size of 0 stands for a clean-up.
bool Fit(const std::vector<CaseSpec>& specs, int jobs) {
  int ranks = 0;
  for (const CaseSpec& spec : specs) ranks += spec.world_size;
  const auto cases = std::ranges::count_if(specs, &CaseSpec::world_size);
  const bool has_loner = std::ranges::any_of(
      specs, [](const CaseSpec& s) { return s.exclusive || s.backend == BackendKind::kNccl; });
  if (has_loner) return specs.size() == 1;
  return cases <= 1 || (jobs == 0 ? ranks <= kCores : cases <= jobs);
}

class ModelOfQueue {
 public:
  explicit ModelOfQueue(std::uint32_t seed) : dice_(seed), jobs_(static_cast<int>(seed % 4)) {}

  void Add(JobQueue::Id id) {
    CaseSpec& spec = specs_[id];
    if (dice_() % 8 == 0) {
      spec.world_size = 0;
      queue_.AddRunningCleanUp(id);
      return;
    }
    spec.world_size = static_cast<int>(1 + dice_() % 8);
    spec.exclusive = dice_() % 8 == 0;
    if (dice_() % 8 == 0) spec.backend = BackendKind::kNccl;
    const bool urgent = dice_() % 4 == 0;
    queue_.Add(id, spec, urgent);
    waiting_.insert(urgent ? waiting_.begin() : waiting_.end(), id);
  }

  // The first that waits starts if, and only if, it fits.
  void StartAll() {
    for (; !waiting_.empty(); waiting_.pop_front()) {
      std::vector<CaseSpec> together{specs_.at(waiting_.front())};
      for (const JobQueue::Id id : queue_.Running()) together.push_back(specs_.at(id));
      if (!Fit(together, jobs_)) break;
      ASSERT_EQ(queue_.StartNext(), waiting_.front());
    }
    ASSERT_EQ(queue_.StartNext(), std::nullopt);
  }

  bool EndOne() {
    const std::vector<JobQueue::Id> running = queue_.Running();
    if (!running.empty()) queue_.End(running[dice_() % running.size()]);
    return !running.empty();
  }

  void Step(JobQueue::Id id) {
    dice_() % 2 == 0 ? Add(id) : static_cast<void>(EndOne());
    StartAll();
  }

  bool AnyWaits() { return !queue_.DropWaiting().empty(); }

 private:
  std::mt19937 dice_;
  int jobs_;
  JobQueue queue_{jobs_, kCores};
  std::map<JobQueue::Id, CaseSpec> specs_;
  std::deque<JobQueue::Id> waiting_;
};

TEST(JobQueueProperty, JobsStartInOrderAsSoonAsTheyFitAndNoneStarves) {
  for (int seed = 0; seed < Rounds(500); ++seed) {
    SCOPED_TRACE(seed);
    ModelOfQueue model(static_cast<std::uint32_t>(seed));
    for (JobQueue::Id id = 0; id < 40; ++id) model.Step(id);
    while (model.EndOne()) model.StartAll();
    ASSERT_FALSE(model.AnyWaits());
    ASSERT_FALSE(HasFailure());
  }
}

}  // namespace
}  // namespace ranktest::internal
