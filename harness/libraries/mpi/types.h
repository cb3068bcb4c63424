// MPI's datatypes and operators.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "harness/emulator/collectives/reduction.h"
#include "harness/libraries/mpi/abi.h"
#include "harness/runner/protocol/call.h"

namespace ranktest::internal::mpi {

struct BasicType {
  std::string_view name;  // Two types of one name match.
  std::size_t size;       // Without padding.
  std::size_t extent;
  std::optional<NumberType> number;
  // For the operators that Reduction lacks. False if the type has no such operator.
  bool (*combine)(Id op, std::string_view earlier, std::span<char> later);
};

struct Datatype {
  const BasicType* basic;
  std::int64_t count = 1;
  bool is_committed = true;
};
// Throws MpiError, as the rest do.
Datatype TypeOf(Id id);

// So many elements in the program's memory.
struct Span {
  // The offset counts elements too.
  Span(const void* buffer, std::int64_t elements, Handle type, std::int64_t offset = 0);

  std::size_t bytes() const { return static_cast<std::size_t>(count) * basic->extent; }
  TensorInfo Describe() const;

  std::uintptr_t address;
  const BasicType* basic;
  std::int64_t count;
};

struct Combiner {
  Combiner(Handle op, Handle type);

  std::string name;
  std::optional<Reduction> reduction;  // If the communicator can do it.
  // The result goes to `later`.
  std::function<void(std::string_view earlier, std::span<char> later)> apply;
};

}  // namespace ranktest::internal::mpi
