// A member's wait for the others, which the supervisor brings together by a key.
#pragma once

#include <atomic>
#include <chrono>
#include <mutex>
#include <vector>

#include "harness/runner/protocol/event.h"

namespace ranktest::internal {

// Any thread may use it.
class Meeting {
 public:
  // Makes a call that is nothing but the meeting. It does not wait, so one thread can bring several
  // members.
  Meeting(CallKind kind, Attendance attendance);
  // For a call that has been made with an attendance.
  explicit Meeting(const Call& call) : number_(call.number), is_whole_call_(false) {}

  bool is_over() const;
  // Returns what the members have brought, in their order. That is nothing if their group has lost
  // a rank, or after `timeout` unless that is zero.
  const std::vector<Arrival>& Wait(std::chrono::milliseconds timeout = {});

 private:
  std::uint64_t number_ = 0;
  bool is_whole_call_ = true;
  std::mutex mutex_;
  std::atomic<bool> is_over_{false};
  std::vector<Arrival> arrivals_;
};

}  // namespace ranktest::internal
