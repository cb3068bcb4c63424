// Gives a case what it runs on, here or on a cluster, and takes it back afterwards.
#pragma once

#include <fcntl.h>

#include <atomic>
#include <memory>
#include <vector>

#include "harness/runner/supervisor/loop_thread.h"
#include "harness/runner/supervisor/parent_pool.h"
#include "harness/runner/supervisor/rank_servers.h"
#include "harness/runner/supervisor/running_case.h"
#include "harness/runner/supervisor/scheduler.h"
#include "harness/support/os/scratch_dir.h"

namespace ranktest::internal {

// They last as long as the case.
struct CaseResources {
  RankParent parent;
  std::shared_ptr<void> store;
  Port master_port;
  // In place of `parent`, with RankServers.
  RankServers::Links parents_of_ranks;
  std::unique_ptr<ScratchDir> folder;
};

class CaseStarter {
 public:
  CaseStarter(Launcher& launcher, LoopThread& thread, StoreServer store_server)
      : launcher_(launcher), thread_(thread), store_server_(std::move(store_server)) {}

  void UseCluster(Slot& slot_zero) { slot_ = &slot_zero; }
  RankServers& rank_servers() { return rank_servers_; }
  ParentPool& pool() { return pool_; }
  bool cluster_broken() const { return cluster_broken_; }

  // `in_flight` counts the cases that run. Even if it throws, `resources` must be returned.
  void Start(const Job& job, std::size_t in_flight, RankOutput output, CaseResources& resources,
             RunningCase& running) {
    const std::string address = slot_ != nullptr ? slot_->cluster().address : kLoopback;
    Assignment common;
    common.spec = job.spec;
    common.surroundings = launcher_.surroundings();
    if (job.spec.store == StoreKind::kTcp && store_server_) {
      RaiseDescriptorLimit(DescriptorsFor(job.spec.world_size) * (in_flight + 1));
      Port port = Listen(address);
      common.store_port = port.number;
      resources.store = store_server_(std::move(port), kBackendTimeout);
    }
    if (rank_servers_.in_use()) {
      StartOnRankServers(std::move(common), resources, std::move(output), running);
      return;
    }
    resources.parent = pool_.Take(job.spec);
    if (slot_ != nullptr) {
      resources.master_port = ReservePort(address);
      common.master_port = resources.master_port.number;
      StartOnCluster(common, resources.parent.link, std::move(output), running);
      return;
    }
    resources.parent.link->Send(kAllRanks, common);
    running.Start({resources.parent.link}, {}, std::move(output));
    if (!resources.parent.cases.empty()) running.run().UseKeptRanks();
    try {
      if (job.next_ranks > 0) pool_.ForkAhead(job.next_ranks);
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the next case will meet it.
    }
  }

  void Return(CaseResources resources, const CaseSpec& spec, ParentState state) {
    RankParent& parent = resources.parent;
    if (state == ParentState::kUnusable) {
      for (const auto& link : resources.parents_of_ranks) link->Close();
      if (parent.link) parent.link->Close();
      if (parent.link && slot_ != nullptr) cluster_broken_ = true;
      return;
    }
    rank_servers_.PutBack(resources.parents_of_ranks);
    if (!parent.link) return;
    parent.cases.push_back(spec.name);
    parent.last = spec;
    if (state == ParentState::kEmpty) parent.cases.clear();
    pool_.PutBack(std::move(parent));
  }

 private:
  void StartOnRankServers(Assignment assignment, CaseResources& resources, RankOutput output,
                          RunningCase& running) {
    resources.folder = std::make_unique<ScratchDir>();
    resources.master_port = ReservePort(kLoopback);
    resources.parents_of_ranks =
        rank_servers_.Take(thread_.io(), static_cast<std::size_t>(assignment.spec.world_size));
    assignment.folder = resources.folder->path();
    assignment.master_port = resources.master_port.number;
    for (const auto& link : resources.parents_of_ranks) {
      assignment.placement = PlaceOnThisMachine(assignment.spec, assignment.rank);
      link->Send(kAllRanks, assignment);
      ++assignment.rank;
    }
    running.Start(resources.parents_of_ranks, {}, std::move(output));
  }

  void StartOnCluster(const Assignment& common, const std::shared_ptr<ParentLink>& own,
                      RankOutput output, RunningCase& running) {
    const Cluster& cluster = slot_->cluster();
    remote_.resize(cluster.members.size());
    std::vector<std::shared_ptr<ParentLink>> links{own};
    std::vector<std::string> machines{cluster.members.front().machine_name};
    for (std::size_t slot = 1; std::cmp_less(slot, common.spec.world_size); ++slot) {
      if (!remote_[slot]) {
        remote_[slot] = std::make_shared<ParentLink>(
            thread_.io(),
            Own(fcntl(cluster.channels[slot].get(), F_DUPFD_CLOEXEC, 0), "copy a descriptor"));
      }
      links.push_back(remote_[slot]);
      machines.push_back(cluster.members[slot].machine_name);
    }
    for (const Assignment& assignment : slot_->Assign(common))
      links[static_cast<std::size_t>(assignment.rank)]->Send(kAllRanks, assignment);
    running.Start(std::move(links), std::move(machines), std::move(output));
  }

  Launcher& launcher_;
  LoopThread& thread_;
  StoreServer store_server_;
  Slot* slot_ = nullptr;
  ParentPool pool_{
      [this] { return std::make_shared<ParentLink>(thread_.io(), launcher_.NewRankParent()); }};
  RankServers rank_servers_;
  std::vector<std::shared_ptr<ParentLink>> remote_;
  std::atomic<bool> cluster_broken_{false};
};

}  // namespace ranktest::internal
