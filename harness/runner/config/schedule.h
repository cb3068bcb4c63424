// A schedule says which of the threads that are held goes on first. It is a rule and not a list, so
// a few characters name it.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace ranktest::internal {

struct Schedule {
  // kPaused is like rank 0 ahead. But a thread that has passed `number` points at files in a row
  // then waits, until each of the others has changed a file or cannot go on.
  enum class Kind : std::uint8_t { kNone, kAhead, kBehind, kRandom, kPaused, kLast = kPaused };

  Kind kind = Kind::kNone;
  std::uint64_t number = 0;  // The rank, the seed, or that count.
  int version = 2;           // Version 1 has no points at files.

  bool operator==(const Schedule&) const = default;
};

inline bool HoldsAtFiles(const Schedule& schedule) {
  return schedule.kind != Schedule::Kind::kNone && schedule.version >= 2;
}

// From 0. First each rank runs ahead and behind. Random ones follow, and between them one that
// pauses within each step of `file_points`, the most that a thread has been seen to pass in a row.
Schedule NthSchedule(int n, int world_size, std::uint64_t seed, int file_points = 0);

// The highest goes first, and none is 0. A rank's threads count from its main thread, and `nth` is
// how many turns this one has had. Tokens rely on the result, so a change needs a new version.
std::uint64_t Priority(const Schedule& schedule, int rank, int thread, std::uint64_t nth);

// Such as "v2-ahead0".
std::string TokenOf(const Schedule& schedule);
// Throws UsageError.
Schedule ParseSchedule(std::string_view token);

}  // namespace ranktest::internal
