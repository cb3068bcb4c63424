// A schedule says which of the threads that are held goes on first. It is a rule and not a list, so
// a few characters name it.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace ranktest::internal {

struct Schedule {
  enum class Kind : std::uint8_t { kNone, kAhead, kBehind, kRandom, kLast = kRandom };

  Kind kind = Kind::kNone;
  std::uint64_t number = 0;  // The rank, or the seed.

  bool operator==(const Schedule&) const = default;
};

// From 0. First each rank runs ahead and behind; random ones follow.
Schedule NthSchedule(int n, int world_size, std::uint64_t seed);

// The highest goes first, and none is 0. A rank's threads count from its main thread, and `nth` is
// how many turns this one has had. Tokens rely on the result, so a change needs a new version.
std::uint64_t Priority(const Schedule& schedule, int rank, int thread, std::uint64_t nth);

// Such as "v1-ahead0".
std::string TokenOf(const Schedule& schedule);
// Throws UsageError.
Schedule ParseSchedule(std::string_view token);

}  // namespace ranktest::internal
