// Starts the slots of a cluster by hand, on this machine or on hosts made of network namespaces.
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
class TwoHosts {
 public:
  // Why they cannot be made here, or nothing.
  static std::string Obstacle();

  TwoHosts();

  // `command`, to be run on host 0 or 1.
  Words On(int host, const Words& command) const;
  // From now on beta drops every packet.
  void CutLink() const;

 private:
  void Shell(int host, const std::string& script) const;

  // Each host's network and name, which last as long as these are open.
  std::array<std::array<ranktest::internal::Descriptor, 2>, 2> namespaces_;
};

class WithTwoHosts : public testing::Test {
 protected:
  void SetUp() override {
    if (const std::string obstacle = TwoHosts::Obstacle(); !obstacle.empty())
      GTEST_SKIP() << obstacle;
    hosts_ = std::make_unique<TwoHosts>();
  }

  const TwoHosts* hosts() const { return hosts_.get(); }

 private:
  std::unique_ptr<TwoHosts> hosts_;
};

class Job {
 public:
  // With `hosts`, the first half of the slots is on alpha.
  Job(int size, Words command, const TwoHosts* hosts = nullptr);

  // Slots are numbered in the order in which they start.
  Process& Start(int rank, const Words& variables = {}, const std::string& program = "");
  void StartAll(const Words& variables = {});
  Process& operator[](std::size_t index) { return *slots_.at(index); }
  std::vector<Result> Finish();

  int port() const { return port_.number; }

 private:
  int size_;
  Words command_;
  const TwoHosts* hosts_;
  ranktest::internal::Port port_ = ranktest::internal::ReservePort(ranktest::internal::kLoopback);
  std::vector<std::unique_ptr<Process>> slots_;
};

}  // namespace outside
