// The keepers of this machine that have no case, and the ranks that they hold meanwhile.
#pragma once

#include <algorithm>
#include <deque>
#include <functional>
#include <optional>

#include "harness/supervisor/keeper_link.h"

namespace ranktest::internal {

struct Keeper {
  std::shared_ptr<KeeperLink> link;
  // If it has kept ranks: the cases that they have run, and the last of them.
  std::vector<std::string> cases;
  CaseSpec last;
};

class KeeperPool {
 public:
  explicit KeeperPool(std::function<std::shared_ptr<KeeperLink>()> make) : make_(std::move(make)) {}
  KeeperPool(const KeeperPool&) = delete;
  KeeperPool& operator=(const KeeperPool&) = delete;
  ~KeeperPool() {  // NOLINT(bugprone-exception-escape): nothing could be done about it.
    for (const Keeper& keeper : kept_) keeper.link->Close();
    for (const auto& link : idle_) link->Close();
  }

  // One with kept ranks that fit, if there is one.
  Keeper Take(const CaseSpec& spec) {
    const auto fit =
        std::ranges::find_if(kept_, [&](const Keeper& k) { return CanReuseRanks(k.last, spec); });
    if (fit != kept_.end()) {
      Keeper keeper = std::move(*fit);
      kept_.erase(fit);
      return keeper;
    }
    if (idle_.empty()) return {make_(), {}, {}};
    Keeper keeper{std::move(idle_.front()), {}, {}};
    idle_.pop_front();
    return keeper;
  }

  void PutBack(Keeper keeper) {
    keeper.cases.empty() ? idle_.push_back(std::move(keeper.link))
                         : kept_.push_back(std::move(keeper));
  }

  // Has the keeper that is to be taken next fork its ranks now.
  void ForkAhead(int ranks) {
    if (idle_.empty()) idle_.push_back(make_());
    idle_.front()->Send(kAllRanks, Prepare{ranks});
  }

  // The one whose ranks have been idle for longest, if more than `sets` have ranks.
  std::optional<Keeper> TakeSurplus(std::size_t sets) {
    if (kept_.size() <= sets) return std::nullopt;
    Keeper oldest = std::move(kept_.front());
    kept_.pop_front();
    return oldest;
  }

 private:
  std::function<std::shared_ptr<KeeperLink>()> make_;
  std::deque<std::shared_ptr<KeeperLink>> idle_;
  std::deque<Keeper> kept_;
};

}  // namespace ranktest::internal
