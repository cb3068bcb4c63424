// Collects the values of assertions across ranks, and compares each once all ranks have sent it.
// The nth time that a rank passes a line meets the nth time of the others.
#pragma once

#include <cstddef>
#include <deque>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "harness/model/event.h"
#include "harness/model/finding.h"

namespace ranktest::internal {

class ValueChecker {
 public:
  explicit ValueChecker(int world_size) : world_size_(static_cast<std::size_t>(world_size)) {}

  // A line is reported only the first time that it fails.
  std::optional<Finding> Add(int rank, ValueShared shared);
  // A declared fault has ended the rank. Values are compared without it from now on.
  std::vector<Finding> Excuse(int rank);

  // For a case in which all ranks have finished: the lines that only some of them reached.
  std::vector<Finding> Unreached() const;

 private:
  struct Variant {
    SharedValue value;
    RankSet ranks;
  };
  struct Round {
    ValueShared first;  // Without its value.
    std::vector<Variant> variants;
    std::map<int, std::uint64_t> failures_before;
  };
  struct Line {
    std::map<int, std::size_t> passes;
    std::size_t forgotten = 0;
    std::deque<Round> rounds;
    bool reported = false;
  };

  std::optional<Finding> CloseFullRounds(Line& line) const;
  static std::optional<Finding> Compare(Round& round, std::size_t pass);

  std::size_t world_size_;
  RankSet excused_;
  std::map<std::pair<std::string, int>, Line> lines_;
};

}  // namespace ranktest::internal
