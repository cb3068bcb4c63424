// All that was gathered about one case.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "harness/runner/verdict/history.h"
#include "harness/support/stacks/frame.h"

namespace ranktest::internal {

using TracedEvent =
    std::variant<PhaseEntered, CallMade, CallSettled, CallCompleted, CallAwaited, Launched>;

struct Timeline {
  std::vector<std::pair<int, TracedEvent>> events;  // With their ranks.
  std::uint64_t calls_left_out = 0;
  std::uint64_t launches_left_out = 0;
  std::int64_t begin_us = 0;
  std::int64_t end_us = 0;
};

// Under a schedule, a thread went on while others were held.
struct Overtaking {
  int rank = 0;
  bool is_other_thread = false;  // Than the main one.
  PointKind kind = PointKind::kStart;
  std::uint64_t call = 0;
  RankSet passed;  // With its own rank, if another thread of that was held.
  std::string file{};
  // One of those that were passed, if it was held at a file.
  int waiting_rank = 0;
  std::string waiting_at_file{};
};

struct CaseRecord {
  CaseSpec spec;
  History history;
  std::map<std::pair<int, int>, SiteSeen> sites;  // By rank and site.
  std::vector<RankCalls> last_calls;              // If it timed out.
  std::optional<Finding> suspected_cycle;
  std::vector<Encounter> encounters;
  std::vector<Overtaking> overtakings;                // The last few before the first failure.
  int file_points = 0;                                // The most that a thread has passed in a row.
  std::map<int, std::string> output;                  // Of the ranks whose output is to be shown.
  std::map<int, std::string> output_before_bad_exit;  // Shown or not.
  std::map<int, std::string> death_hints;  // What may explain a rank's crash or bad status.
  std::vector<Finding> warnings;           // Of nccl_rules=warn. All others are in the history.
  std::optional<Platform> platform;        // That the ranks ran on.
  std::string logs;                        // Where the whole output is, if anywhere.
  std::vector<std::string> machines;       // By rank, on a cluster.
  std::string wrapper;                     // The program that ran `wrapped_ranks`.
  RankSet wrapped_ranks;
  Timeline timeline;
  std::uint64_t suppressed = 0;  // Findings that have been taken out of it.
  // If there is one, it puts what ranktest says of a failure into the front end's words.
  std::string (*reword)(const std::string& message) = nullptr;
};

}  // namespace ranktest::internal
