// The sizes and times that bound a case. docs/limits.md states them for users.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>

namespace ranktest::internal {

inline constexpr int kMaxWorldSize = 1024;
inline constexpr int kMaxEmulatedGpus = 127;  // On one node.
inline constexpr int kMaxSchedules = 100'000;
inline constexpr int kMaxSweptCalls = 200;
// Under a schedule, a rank's later operations on files are not held.
inline constexpr int kMaxFilePoints = 1000;
inline constexpr int kMaxStages = 16;
inline constexpr std::chrono::hours kMaxTimeout{24 * 30};

// Of one assertion's message or one property, the first and last half of this are kept.
inline constexpr std::size_t kMaxMessageBytes = std::size_t{32} << 10;
// Of one rank's output, the first and last half of this are kept.
inline constexpr std::size_t kMaxOutputBytes = std::size_t{32} << 10;
inline constexpr std::size_t kFirstFailuresKept = 20;
inline constexpr std::size_t kLastFailuresKept = 5;
// Under ExpectFailure() failures are kept whole, up to so much in all. Each counts as 1 KiB more.
inline constexpr std::size_t kMaxSearchedBytes = std::size_t{64} << 20;
inline constexpr std::size_t kMaxPropertiesKept = 1000;
inline constexpr std::size_t kMaxComparedBytes = std::size_t{1000} << 20;
inline constexpr std::size_t kMaxTracedCalls = 100'000;

// A rank holds one per peer and group, a rank parent two per rank, and a TCPStore one per rank.
constexpr std::uint64_t DescriptorsFor(int ranks) {
  return 4 * static_cast<std::uint64_t>(ranks) + 256;
}

// What the other ranks get to finish in, once the case cannot pass any more.
inline constexpr std::chrono::milliseconds kFailureGrace{500};
// How long a sanitizer gets to write up a crash.
inline constexpr std::chrono::milliseconds kSanitizerGrace{10'000};

// Jitter delays a rank by this much at most, and the case's deadline is put off to match.
inline constexpr std::chrono::seconds kJitterPerRank{2};

// How long a rank whose death or freeze is due waits for its peers to complete their earlier calls.
inline constexpr std::chrono::milliseconds kFaultPatience{1000};
// After this long, a cycle of calls that is no proven deadlock is shown.
inline constexpr std::chrono::milliseconds kCyclePatience{1000};
// Under a schedule, held threads go on once the others have slept or polled for this long.
inline constexpr std::chrono::milliseconds kTurnPatience{200};
// The deadline under a debugger. In milliseconds it still fits the int that libraries pass to
// poll().
inline constexpr std::chrono::hours kNoDeadline{24 * 20};
// After this much silence of its machine, a slot of a cluster is lost.
inline constexpr std::chrono::seconds kSlotSilence{10};
// The timeout of stores and groups. It must never fire, though their clocks go on while the run is
// suspended.
inline constexpr std::chrono::hours kBackendTimeout = kNoDeadline + std::chrono::hours(24);

}  // namespace ranktest::internal
