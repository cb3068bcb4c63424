// A fork server for each rank, for a front end whose ranks each load the program for themselves.
// Each rank of a case then has a rank parent of its own, as on a cluster.
#pragma once

#include <map>
#include <memory>
#include <vector>

#include "harness/runner/launch/launcher.h"
#include "harness/runner/supervisor/parent_link.h"

namespace ranktest::internal {

class RankServers {
 public:
  using Links = std::vector<std::shared_ptr<ParentLink>>;

  // `servers` are for RequestFork(), by rank. They must stay open for as long as cases run.
  void Use(std::vector<int> servers) { servers_ = std::move(servers); }
  bool in_use() const { return !servers_.empty(); }

  // A rank parent for each of so many ranks.
  Links Take(boost::asio::io_context& io, std::size_t ranks) {
    Links links;
    for (std::size_t rank = 0; rank < ranks; ++rank) {
      const int server = servers_.at(rank);
      const auto idle = idle_.extract(server);
      links.push_back(idle ? idle.mapped() : std::make_shared<ParentLink>(io, RequestFork(server)));
    }
    return links;
  }

  void PutBack(const Links& links) {
    for (std::size_t rank = 0; rank < links.size(); ++rank)
      idle_.emplace(servers_.at(rank), links[rank]);
  }

 private:
  std::vector<int> servers_;
  std::multimap<int, std::shared_ptr<ParentLink>> idle_;
};

}  // namespace ranktest::internal
