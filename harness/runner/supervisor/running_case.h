// Connects one CaseRun to its rank parents and to the clock, on the scheduler's event loop.
#pragma once

#include <algorithm>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include <boost/asio/steady_timer.hpp>

#include "harness/runner/supervisor/case_run.h"
#include "harness/runner/supervisor/parent_link.h"
#include "harness/runner/supervisor/rank_output.h"
#include "harness/runner/supervisor/run_clock.h"
#include "harness/support/base/limits.h"
#include "harness/support/base/text.h"
#include "harness/support/os/machine.h"

namespace ranktest::internal {

class RunningCase : public std::enable_shared_from_this<RunningCase> {
 public:
  // `changed` is called after each step, and for the last time with a run that is done.
  RunningCase(boost::asio::io_context& io, RunClock& clock, const CaseSpec& spec,
              std::function<void()> changed)
      : clock_(clock),
        run_(spec, clock.Now(), [this](int rank, const Command& command) { Send(rank, command); }),
        timer_(io),
        changed_(std::move(changed)) {}

  CaseRun& run() { return run_; }

  // With one link for all ranks, or one for each. On a cluster, also with their `machines`.
  void Start(std::vector<std::shared_ptr<ParentLink>> links, std::vector<std::string> machines,
             RankOutput output) {
    links_ = std::move(links);
    machines_ = std::move(machines);
    output_.emplace(std::move(output));
    uncleared_ = links_.size();
    for (std::size_t link = 0; link < links_.size(); ++link) Listen(link);
  }

  // Call it after anything has been done to run().
  void Advance() {
    const auto self = shared_from_this();
    if (closed_) return;
    const auto now = clock_.Now();
    run_.Advance(now);
    closed_ = run_.done();
    if (closed_) {
      timer_.cancel();
    } else if (const auto real = RunClock::Real::now(),
               due = real +
                     std::min<RunClock::Real::duration>(run_.wake_time() - now, RunClock::kTick);
               timer_.expiry() <= real || due < timer_.expiry()) {
      timer_.expires_at(due);
      timer_.async_wait([self](const boost::system::error_code& cancelled) {
        if (!cancelled) self->Advance();
      });
    }
    changed_();
  }

  // Stops the ranks as Ctrl-Z does, or lets them go on.
  void Suspend(bool suspend) { Send(kAllRanks, SuspendRanks{suspend}); }
  bool HasSentAll() const { return std::ranges::all_of(links_, &ParentLink::idle); }

  CaseRecord Close() {
    CaseRecord record = std::move(run_).Close();
    record.timeline.begin_us = begin_us_;
    record.timeline.end_us = MonotonicMicroseconds();
    record.machines = machines_;
    if (output_) output_->Close(record);
    return record;
  }

 private:
  void Send(int rank, const Command& command) {
    for (std::size_t link = 0; link < links_.size(); ++link) {
      if (links_.size() == 1 || rank == kAllRanks || std::cmp_equal(rank, link))
        links_[link]->Send(rank, command);
    }
  }

  void Listen(std::size_t link) {
    links_[link]->Read([self = shared_from_this(), link](FrameReader* frames) {
      if (self->closed_) return;
      const bool more = self->Take(link, frames);
      self->Advance();
      if (more && !self->closed_) self->Listen(link);
    });
  }

  // False once the rank parent has said all that it will of this case.
  bool Take(std::size_t link, FrameReader* frames) try {
    if (frames == nullptr && link > 0 && !machines_.empty()) {
      run_.LoseMachine(
          static_cast<int>(link),
          "slot " + std::to_string(link) + " on " + machines_[link] +
              " was lost: its process has ended, or its machine has not answered for " +
              FormatDuration(kSlotSilence) + ".");
      return false;
    }
    if (frames == nullptr) throw std::runtime_error("the process that starts the ranks has died.");
    while (const auto frame = frames->Next()) {
      const Event event = DecodeEvent(frame->payload);
      const bool cleared = frame->rank == kAllRanks && std::holds_alternative<Cleared>(event);
      if (cleared && --uncleared_ > 0) return false;
      if (output_ && std::holds_alternative<Printed>(event)) {
        clock_.LeaveOut([&] { output_->Add(frame->rank, event); });
      } else if (output_) {
        output_->Add(frame->rank, event);
      }
      // On a cluster, a rank parent speaks of its own rank.
      const bool own = !machines_.empty() && std::holds_alternative<SetupFailed>(event);
      run_.OnEvent(own ? static_cast<int>(link) : frame->rank, event);
    }
    return true;
  } catch (const std::exception& error) {
    run_.Abandon(error.what());
    return false;
  }

  RunClock& clock_;
  CaseRun run_;
  boost::asio::steady_timer timer_;
  std::function<void()> changed_;
  std::vector<std::shared_ptr<ParentLink>> links_;
  std::vector<std::string> machines_;
  std::optional<RankOutput> output_;
  std::int64_t begin_us_ = MonotonicMicroseconds();
  std::size_t uncleared_ = 0;
  bool closed_ = false;
};

}  // namespace ranktest::internal
