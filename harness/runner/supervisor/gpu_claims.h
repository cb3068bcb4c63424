// Tells the members of a group which emulated GPUs the others use, so that two on one GPU both get
// NCCL's error.
//
// On NCCL a group's first call blocks until all members have come. Here it is held only while a
// missing member may be on its way, so that a mistake in the calls gets its usual report.
#pragma once

#include <chrono>
#include <functional>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "harness/runner/protocol/event.h"

namespace ranktest::internal {

class GpuClaims {
 public:
  using Time = std::chrono::steady_clock::time_point;

  // It is answered by `latest` in any case.
  void Add(int rank, const GpuClaimed& claim, Time latest);
  // The answers that are due, each with its rank. `is_elsewhere` says whether a rank has finished,
  // or is in a call that lacks a partner.
  std::vector<std::pair<int, Proceed>> TakeAnswers(Time now,
                                                   const std::function<bool(int)>& is_elsewhere);
  Time next_due() const;

 private:
  struct Held {
    int rank;
    GpuClaimed claim;
    Time latest;
  };

  std::map<std::string, std::map<int, int>> gpus_;  // By key and rank.
  std::vector<Held> held_;
};

}  // namespace ranktest::internal
