// The rank hosts of this machine that have no case, and the ranks that they hold meanwhile.
#pragma once

#include <algorithm>
#include <deque>
#include <functional>
#include <optional>

#include "harness/runner/supervisor/host_link.h"

namespace ranktest::internal {

struct RankHost {
  std::shared_ptr<HostLink> link;
  // If it has kept ranks: the cases that they have run, and the last of them.
  std::vector<std::string> cases;
  CaseSpec last;
};

class HostPool {
 public:
  explicit HostPool(std::function<std::shared_ptr<HostLink>()> make) : make_(std::move(make)) {}
  HostPool(const HostPool&) = delete;
  HostPool& operator=(const HostPool&) = delete;
  ~HostPool() {  // NOLINT(bugprone-exception-escape): nothing could be done about it.
    for (const RankHost& host : kept_) host.link->Close();
    for (const auto& link : idle_) link->Close();
  }

  // One with kept ranks that fit, if there is one.
  RankHost Take(const CaseSpec& spec) {
    const auto fit =
        std::ranges::find_if(kept_, [&](const RankHost& k) { return CanReuseRanks(k.last, spec); });
    if (fit != kept_.end()) {
      RankHost host = std::move(*fit);
      kept_.erase(fit);
      return host;
    }
    if (idle_.empty()) return {make_(), {}, {}};
    RankHost host{std::move(idle_.front()), {}, {}};
    idle_.pop_front();
    return host;
  }

  void PutBack(RankHost host) {
    host.cases.empty() ? idle_.push_back(std::move(host.link)) : kept_.push_back(std::move(host));
  }

  // Has the rank host that is to be taken next fork its ranks now.
  void ForkAhead(int ranks) {
    if (idle_.empty()) idle_.push_back(make_());
    idle_.front()->Send(kAllRanks, Prepare{ranks});
  }

  // The one whose ranks have been idle for longest, if more than `sets` have ranks.
  std::optional<RankHost> TakeSurplus(std::size_t sets) {
    if (kept_.size() <= sets) return std::nullopt;
    RankHost oldest = std::move(kept_.front());
    kept_.pop_front();
    return oldest;
  }

 private:
  std::function<std::shared_ptr<HostLink>()> make_;
  std::deque<std::shared_ptr<HostLink>> idle_;
  std::deque<RankHost> kept_;
};

}  // namespace ranktest::internal
