// The threads with which Gloo serves the harness's own connections. They pass from case to case.
#pragma once

#include <functional>
#include <memory>
#include <string>

namespace ranktest::internal {

// Where a device of Gloo's is to listen: on the interface if there is one.
struct GlooEndpoint {
  std::string interface;
  std::string address;
};

// `make` makes a device, and with it such a thread. Returns what that does.
std::shared_ptr<void> StartGlooPoller(
    const std::function<std::shared_ptr<void>(const GlooEndpoint&)>& make);

// Call it in each case, so that they do not keep the rank from being stuck.
void ExemptGlooPollers();

// For a rank that is about to exit. A case of N ranks would otherwise leave N(N-1)/2 ports unusable
// for a minute, and a long run would find none left. Gloo does the same when a group is destroyed,
// which takes longer than a small case.
void SkipTimeWaitsOfGloo();

}  // namespace ranktest::internal
