// How long a failing case takes, from its start to its finished report, beside its deadline of 60
// s. Each bug runs at 2, 3 and 8 ranks, and the slowest of three rounds counts.

#include <algorithm>
#include <cstdio>
#include <map>

#include "tests/tools/subject.h"

int main() try {
  constexpr double kDeadline = 60;
  struct Slowest {
    std::string cause;
    double seconds = 0;
  };
  std::map<std::string, Slowest> slowest;
  for (int round = 0; round < 3; ++round) {
    const outside::Result result =
        outside::Execute({TORCH_SUBJECT, "--gtest_filter=Bug.*:Peers.*-*NeverComes*",
                          "--ranktest_world_sizes=2,3,8"});
    for (const auto& [name, failed] : result.cases) {
      Slowest& entry = slowest[name.substr(0, name.find('/'))];
      entry = {failed.cause, std::max(entry.seconds, failed.seconds)};
    }
  }
  std::printf("%-45s %-11s %8s %12s\n", "case", "cause", "seconds", "of deadline");
  for (const auto& [name, entry] : slowest) {
    std::printf("%-45s %-11s %8.3f %12.4f\n", name.c_str(), entry.cause.c_str(), entry.seconds,
                entry.seconds / kDeadline);
  }
} catch (const std::exception& error) {
  std::puts(error.what());
  return 1;
}
