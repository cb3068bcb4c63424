// Gives a case what it runs on, here or on a cluster, and takes it back afterwards.
#pragma once

#include <fcntl.h>

#include <atomic>
#include <memory>
#include <vector>

#include "harness/runner/supervisor/host_pool.h"
#include "harness/runner/supervisor/loop_thread.h"
#include "harness/runner/supervisor/running_case.h"
#include "harness/runner/supervisor/scheduler.h"

namespace ranktest::internal {

// They last as long as the case.
struct CaseResources {
  RankHost host;
  std::shared_ptr<void> store;
  Port master_port;
};

class CaseStarter {
 public:
  CaseStarter(Launcher& launcher, LoopThread& thread, StoreServer store_server)
      : launcher_(launcher), thread_(thread), store_server_(std::move(store_server)) {}

  void UseCluster(Slot& slot_zero) { slot_ = &slot_zero; }
  HostPool& pool() { return pool_; }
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
    resources.host = pool_.Take(job.spec);
    if (slot_ != nullptr) {
      resources.master_port = ReservePort(address);
      common.master_port = resources.master_port.number;
      StartOnCluster(common, resources.host.link, std::move(output), running);
      return;
    }
    resources.host.link->Send(kAllRanks, common);
    running.Start({resources.host.link}, {}, std::move(output));
    if (!resources.host.cases.empty()) running.run().UseKeptRanks();
    try {
      if (job.next_ranks > 0) pool_.ForkAhead(job.next_ranks);
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the next case will meet it.
    }
  }

  void Return(RankHost host, const CaseSpec& spec, HostState state) {
    if (!host.link) return;
    if (state == HostState::kUnusable) {
      host.link->Close();
      if (slot_ != nullptr) cluster_broken_ = true;
      return;
    }
    host.cases.push_back(spec.name);
    host.last = spec;
    if (state == HostState::kEmpty) host.cases.clear();
    pool_.PutBack(std::move(host));
  }

 private:
  void StartOnCluster(const Assignment& common, const std::shared_ptr<HostLink>& own,
                      RankOutput output, RunningCase& running) {
    const Cluster& cluster = slot_->cluster();
    remote_.resize(cluster.members.size());
    std::vector<std::shared_ptr<HostLink>> links{own};
    std::vector<std::string> machines{cluster.members.front().host};
    for (std::size_t slot = 1; std::cmp_less(slot, common.spec.world_size); ++slot) {
      if (!remote_[slot]) {
        remote_[slot] = std::make_shared<HostLink>(
            thread_.io(),
            Own(fcntl(cluster.channels[slot].get(), F_DUPFD_CLOEXEC, 0), "copy a descriptor"));
      }
      links.push_back(remote_[slot]);
      machines.push_back(cluster.members[slot].host);
    }
    for (const Assignment& assignment : slot_->Assign(common))
      links[static_cast<std::size_t>(assignment.rank)]->Send(kAllRanks, assignment);
    running.Start(std::move(links), std::move(machines), std::move(output));
  }

  Launcher& launcher_;
  LoopThread& thread_;
  StoreServer store_server_;
  Slot* slot_ = nullptr;
  HostPool pool_{
      [this] { return std::make_shared<HostLink>(thread_.io(), launcher_.NewRankHost()); }};
  std::vector<std::shared_ptr<HostLink>> remote_;
  std::atomic<bool> cluster_broken_{false};
};

}  // namespace ranktest::internal
