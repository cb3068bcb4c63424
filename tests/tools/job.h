// Starts the slots of a cluster by hand, on this machine or on machines made of network namespaces.
#pragma once

#include <array>
#include <memory>
#include <optional>
#include <vector>

#include "harness/support/os/network.h"
#include "tests/tools/subject.h"

namespace outside {

// "alpha" at 10.7.0.1 and fd00:7::1, and "beta" at 10.7.0.2 and fd00:7::2, joined by one link. They
// go with this object, and leave nothing on the machine.
class TwoMachines {
 public:
  // Why they cannot be made here, or nothing.
  static std::string Obstacle();

  TwoMachines();

  // `command`, to be run on machine 0 or 1.
  Words On(int machine, const Words& command) const;
  // From now on beta drops every packet.
  void CutLink() const;

 private:
  void Shell(int machine, const std::string& script) const;

  // Each machine's network and name, which last as long as these are open.
  std::array<std::array<ranktest::internal::Descriptor, 2>, 2> namespaces_;
};

class WithTwoMachines : public testing::Test {
 protected:
  void SetUp() override {
    if (const std::string obstacle = TwoMachines::Obstacle(); !obstacle.empty())
      GTEST_SKIP() << obstacle;
    machines_ = std::make_unique<TwoMachines>();
  }

  const TwoMachines* machines() const { return machines_.get(); }

 private:
  std::unique_ptr<TwoMachines> machines_;
};

class Job {
 public:
  // With `machines`, the first half of the slots is on alpha.
  Job(int size, Words command, const TwoMachines* machines = nullptr);

  // Slots are numbered in the order in which they start.
  Process& Start(int rank, const Words& variables = {}, const std::string& program = "");
  void StartAll(const Words& variables = {});
  Process& operator[](std::size_t index) { return *slots_.at(index); }
  std::vector<Result> Finish();

  int port() const { return port_.number; }

 private:
  int size_;
  Words command_;
  const TwoMachines* machines_;
  ranktest::internal::Port port_ = ranktest::internal::ReservePort(ranktest::internal::kLoopback);
  std::vector<std::unique_ptr<Process>> slots_;
};

}  // namespace outside
