// An event loop whose thread, and whose handlers for the signals that end a run, come and go.
#pragma once

#include <csignal>
#include <functional>
#include <list>
#include <memory>
#include <optional>
#include <thread>

#include <boost/asio/io_context.hpp>
#include <boost/asio/signal_set.hpp>

#include "harness/support/os/signals.h"

namespace ranktest::internal {

class LoopThread {
 public:
  // `on_signal` runs on the loop. With `takes_suspension` it gets SIGTSTP too.
  LoopThread(std::function<void(int)> on_signal, bool takes_suspension)
      : on_signal_(std::move(on_signal)), takes_suspension_(takes_suspension) {}

  // Made on first use, so that the fork server has no part in it.
  boost::asio::io_context& io() {
    if (!io_) io_ = std::make_unique<boost::asio::io_context>();
    return *io_;
  }

  bool awake() const { return thread_.joinable(); }

  void Wake() try {
    const SignalsBlocked blocked;
    boost::asio::signal_set& signals = signals_.emplace(io());
    for (const int signal : {SIGINT, SIGTERM, SIGHUP}) {
      if (!saved_actions_.emplace_back(signal).ignored()) signals.add(signal);
    }
    if (takes_suspension_ && saved_actions_.emplace_back(SIGTSTP).is_default())
      signals.add(SIGTSTP);
    WatchSignals();
    io().restart();
    thread_ = std::thread([this] {
      const auto busy = boost::asio::make_work_guard(io());
      io().run();
    });
  } catch (...) {
    RestoreSignals();
    throw;
  }

  void Rest() {
    const SignalsBlocked blocked;
    io().stop();
    thread_.join();
    // A signal that came at the last moment must not be lost.
    io().restart();
    io().poll();
    RestoreSignals();
  }

 private:
  void WatchSignals() {
    if (!signals_) return;
    signals_->async_wait([this](const boost::system::error_code& cancelled, int signal) {
      if (cancelled) return;
      on_signal_(signal);
      WatchSignals();
    });
  }

  void RestoreSignals() {
    signals_.reset();
    saved_actions_.clear();
  }

  std::function<void(int)> on_signal_;
  bool takes_suspension_;
  std::unique_ptr<boost::asio::io_context> io_;
  std::list<SavedSignalAction> saved_actions_;
  std::optional<boost::asio::signal_set> signals_;
  std::thread thread_;
};

}  // namespace ranktest::internal
