// The clock by which deadlines pass. It stands still while the supervisor cannot attend to its
// cases: while the process is stopped, and while the reader of its output holds it up.
#pragma once

#include <chrono>

namespace ranktest::internal {

class RunClock {
 public:
  using Real = std::chrono::steady_clock;

  // Whoever has a deadline reads the clock at least this often.
  static constexpr std::chrono::milliseconds kTick{100};

  // A much longer gap since the last reading counts as one tick.
  Real::time_point Now(Real::time_point real = Real::now()) {
    const Real::duration gap = real - last_reading_;
    last_reading_ = real;
    return now_ += gap > 2 * kTick ? kTick : gap;
  }

  // Stands still for as long as `work` takes, however short that is.
  void LeaveOut(const auto& work) {
    Now();
    work();
    last_reading_ = Real::now();
  }

 private:
  Real::time_point last_reading_;
  Real::time_point now_;
};

}  // namespace ranktest::internal
