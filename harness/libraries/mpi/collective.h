// One of MPI's collectives, from its buffers to its request.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "harness/libraries/mpi/request.h"

namespace ranktest::internal::mpi {

struct Collective {
  CallKind kind;
  Exchange pattern;
  int root = -1;
  std::vector<Span> inputs{};
  std::vector<Span> outputs{};
  bool is_in_place = false;
  // What the supervisor compares with the other members' calls.
  std::vector<Span> shown_inputs = inputs;
  std::vector<Span> shown_outputs = outputs;
  std::string op{};
  Reduction reduction{};
  // Where the communicator does not give the outputs as they are: how many bytes it gives, and the
  // way from those to the outputs'.
  std::optional<std::size_t> result_bytes{};
  std::function<std::string(std::string result)> conclude{};
};

// As Request::WaitOrHold(). Throws MpiError.
void Run(const std::shared_ptr<Comm>& comm, const Collective& collective,
         std::optional<void*> request);

// For the current function, in which all members take part: the numbers of each.
std::vector<std::vector<int>> ShareNumbers(const std::shared_ptr<Comm>& comm,
                                           const std::vector<int>& own);

}  // namespace ranktest::internal::mpi
