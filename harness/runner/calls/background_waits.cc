#include "harness/runner/calls/background_waits.h"

#include <chrono>
#include <thread>
#include <utility>

namespace ranktest::internal {

void BackgroundWaits::Add(const Route& route, std::uint64_t call, Transfer transfer) {
  const std::scoped_lock lock(mutex_);
  std::map<std::uint64_t, Transfer>& transfers = routes_[route];
  transfers.emplace(call, std::move(transfer));
  if (const auto served = served_.find(route); served != served_.end()) {
    if (call < served->second) transfers.at(served->second).interrupt();
    return;
  }
  if (transfers.size() > 1) return;
  unserved_.push_back(route);
  if (threads_ < most_threads_) {
    std::thread(&BackgroundWaits::Serve, shared_from_this()).detach();
    ++threads_;
  } else if (!passing_turns_) {
    std::thread(&BackgroundWaits::PassTurns, shared_from_this()).detach();
    passing_turns_ = true;
  }
}

void BackgroundWaits::Serve() {
  std::unique_lock lock(mutex_);
  while (!unserved_.empty()) {
    const Route route = unserved_.front();
    unserved_.pop_front();
    std::map<std::uint64_t, Transfer>& transfers = routes_.at(route);
    const auto first = transfers.begin();
    served_[route] = first->first;
    lock.unlock();
    const bool done = first->second.wait();
    lock.lock();
    served_.erase(route);
    if (done) transfers.erase(first);
    transfers.empty() ? static_cast<void>(routes_.erase(route)) : unserved_.push_back(route);
  }
  --threads_;
}

void BackgroundWaits::PassTurns() {
  while (true) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
    const std::scoped_lock lock(mutex_);
    passing_turns_ = routes_.size() > threads_;
    if (!passing_turns_) return;
    for (const auto& [route, call] : served_) routes_.at(route).at(call).interrupt();
  }
}

}  // namespace ranktest::internal
