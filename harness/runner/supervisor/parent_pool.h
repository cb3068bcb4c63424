// The rank parents of this machine that have no case, and the ranks that they hold meanwhile.
#pragma once

#include <algorithm>
#include <deque>
#include <functional>
#include <optional>

#include "harness/runner/supervisor/parent_link.h"

namespace ranktest::internal {

struct RankParent {
  std::shared_ptr<ParentLink> link;
  // If it has kept ranks: the cases that they have run, and the last of them.
  std::vector<std::string> cases;
  CaseSpec last;
};

class ParentPool {
 public:
  explicit ParentPool(std::function<std::shared_ptr<ParentLink>()> make) : make_(std::move(make)) {}
  ParentPool(const ParentPool&) = delete;
  ParentPool& operator=(const ParentPool&) = delete;
  ~ParentPool() {  // NOLINT(bugprone-exception-escape): nothing could be done about it.
    for (const RankParent& parent : kept_) parent.link->Close();
    for (const auto& link : idle_) link->Close();
  }

  // One with kept ranks that fit, if there is one.
  RankParent Take(const CaseSpec& spec) {
    const auto fit = std::ranges::find_if(
        kept_, [&](const RankParent& k) { return CanReuseRanks(k.last, spec); });
    if (fit != kept_.end()) {
      RankParent parent = std::move(*fit);
      kept_.erase(fit);
      return parent;
    }
    if (idle_.empty()) return {make_(), {}, {}};
    RankParent parent{std::move(idle_.front()), {}, {}};
    idle_.pop_front();
    return parent;
  }

  void PutBack(RankParent parent) {
    parent.cases.empty() ? idle_.push_back(std::move(parent.link))
                         : kept_.push_back(std::move(parent));
  }

  // Has the rank parent that is to be taken next fork its ranks now.
  void ForkAhead(int ranks) {
    if (idle_.empty()) idle_.push_back(make_());
    idle_.front()->Send(kAllRanks, Prepare{ranks});
  }

  // The one whose ranks have been idle for longest, if more than `sets` have ranks.
  std::optional<RankParent> TakeSurplus(std::size_t sets) {
    if (kept_.size() <= sets) return std::nullopt;
    RankParent oldest = std::move(kept_.front());
    kept_.pop_front();
    return oldest;
  }

 private:
  std::function<std::shared_ptr<ParentLink>()> make_;
  std::deque<std::shared_ptr<ParentLink>> idle_;
  std::deque<RankParent> kept_;
};

}  // namespace ranktest::internal
