// The binary interfaces of Open MPI and of MPICH. One set of functions serves both, and learns
// which is meant from the first predefined handle that it gets.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "harness/support/base/handle_table.h"

namespace ranktest::internal::mpi {

// As it is passed. Open MPI's is an address. MPICH's is an int, and then the rest is not defined.
using Handle = std::uintptr_t;

// What a handle stands for. The predefined ones have MPICH's numbers, as in ranktest's <mpi.h>.
using Id = std::uint32_t;
inline constexpr Id kUnknownId = 0;

struct Abi {
  std::size_t handle_bytes;
  int any_source;
  int null_process;
  std::intptr_t in_place;
  std::intptr_t ignored_status;
  int tag_limit_key;
  // Of MPI_Status. The tag and the error follow the source.
  std::size_t status_bytes;
  std::size_t source_offset;
  std::size_t count_offset;
};
// Call it after a handle has been read.
const Abi& TheAbi();

// Throws MpiError if the program mixes the two interfaces.
Id IdOf(Handle handle);
Handle HandleOf(Id id);
Id NewId();
template <typename T>
using HandleTable = BasicHandleTable<T, Id, NewId>;
// For the program's variables and arrays of handles.
Id LoadId(const void* handles, std::size_t index = 0);
void StoreId(Id id, void* handles, std::size_t index = 0);

// A class of errors as the program numbers it, from MPICH's number.
int ErrorCode(int error_class);

inline bool IsInPlace(const void* buffer) {
  return reinterpret_cast<std::intptr_t>(buffer) == TheAbi().in_place;
}

struct Status {
  int source;
  int tag;
  std::optional<std::uint64_t> bytes;  // Nothing if the receive was cancelled.
};
Status EmptyStatus();
void StoreStatus(const Status& status, void* statuses, std::size_t index = 0);
std::optional<std::uint64_t> BytesInStatus(const void* status);

}  // namespace ranktest::internal::mpi
