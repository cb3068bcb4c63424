// Collects the values of assertions across ranks, and compares each once all ranks have sent it.
// The nth time that a rank passes a line meets the nth time of the others.
#pragma once

#include <cstddef>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "harness/runner/check/value_queue.h"
#include "harness/runner/protocol/event.h"
#include "harness/runner/verdict/finding.h"

namespace ranktest::internal {

class ValueChecker {
 public:
  explicit ValueChecker(int world_size) : sending_(static_cast<std::size_t>(world_size)) {}
  ValueChecker(const ValueChecker&) = delete;
  ValueChecker& operator=(const ValueChecker&) = delete;

  // Passes over events that are not about values. A line is reported only the first time that it
  // fails. Throws std::system_error if the values that wait have no room.
  std::optional<Finding> Apply(int rank, const Event& event);
  // An injected fault has ended the rank. Values are compared without it from now on.
  std::vector<Finding> Excuse(int rank);

  // For a case that goes on: lines that have failed are compared afresh.
  void ForgetReports();
  // For a case in which all ranks have finished: the lines that only some of them reached.
  std::vector<Finding> Unreached() const;

 private:
  struct Line {
    RankSet ranks;                     // That are to pass it.
    std::map<int, ValueQueue> queues;  // By rank.
    RankSet waiting;                   // Those whose queue has a value.
    std::size_t passes = 0;            // That have been compared.
    bool reported = false;
  };

  std::optional<Finding> CloseFullRounds(Line& line) const;

  SpillFile spill_;
  RankSet excused_;
  std::map<std::tuple<std::string, int, std::string>, Line> lines_;  // And by group.
  std::vector<Line*> sending_;  // By rank: the line from which its value is on its way.
};

}  // namespace ranktest::internal
