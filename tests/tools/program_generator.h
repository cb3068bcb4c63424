// Makes random programs that are correct, on NCCL too, and breaks them in one place.
//
// A program is one list of steps, of which each rank takes those that concern it. Ranks that keep
// to one common order cannot deadlock, however late they wait.
#pragma once

#include <cstdint>
#include <optional>
#include <random>
#include <vector>

#include "harness/runner/protocol/call.h"

namespace generated {

using ranktest::internal::Call;

struct Step {
  int group = 0;
  Call call;                 // As the rank makes it.
  std::size_t wait_after{};  // How many more steps the thread issues before it waits for this one.
};

struct Program {
  int world_size = 0;
  std::vector<std::vector<int>> groups;  // The first has all ranks.
  // By rank, then by thread. Each group is used by one thread.
  std::vector<std::vector<std::vector<Step>>> steps;
};

Program Generate(std::uint32_t seed, int world_size, int step_count);

struct Mutation {
  int rank = 0;
  bool dropped = false;       // The call is left out, rather than changed.
  bool has_majority = false;  // The others outvote the rank, so it alone is the culprit.
};
// Nothing if the program has no call that could disagree with another.
std::optional<Mutation> Mutate(Program& program, std::uint32_t seed);

}  // namespace generated
