// Runs cases on keepers, several at once if it has the lanes, away from GoogleTest's thread.
#pragma once

#include <chrono>
#include <functional>
#include <future>
#include <memory>
#include <string>

#include "harness/launch/launcher.h"
#include "harness/os/socket.h"
#include "harness/report/case_record.h"

namespace ranktest::internal {

// Serves a TCPStore for as long as the result lives. Empty in a program without libtorch.
using StoreServer =
    std::function<std::shared_ptr<void>(Port port, std::chrono::milliseconds timeout)>;

// Its thread, and its handlers for SIGINT and SIGTERM, exist only while a case is uncollected, so
// that plain tests find the process as they would without ranktest. Use it from one thread.
class Scheduler {
 public:
  Scheduler(Launcher& launcher, const Settings& settings, StoreServer store_server,
            std::size_t lanes);
  ~Scheduler();

  // Cases start in the order of submission. `file_stem` names the case's logs.
  std::future<CaseRecord> Submit(const CaseSpec& spec, const std::string& file_stem);
  CaseRecord Collect(std::future<CaseRecord> ticket);

  // The signal that stopped all cases, or 0. Once they are collected, the caller should raise it.
  int TakeInterruption();

 private:
  class Loop;
  std::unique_ptr<Loop> loop_;
};

}  // namespace ranktest::internal
