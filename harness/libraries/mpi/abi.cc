#include "harness/libraries/mpi/abi.h"

#include <array>
#include <atomic>
#include <cstring>
#include <map>

#include "harness/libraries/mpi/errors.h"

// unemulated.cc defines them. Only their addresses count.
#define X(handle, object) extern "C" char object;  // NOLINT(bugprone-macro-parentheses)
#include "harness/libraries/mpi/open_mpi.inc"
#undef X

namespace ranktest::internal::mpi {
namespace {

// Measured with the headers of MPICH 4.0 and of Open MPI 4.1 and 5.0.
constexpr Abi kMpich{4, MPI_ANY_SOURCE, MPI_PROC_NULL, -1, 1, MPI_TAG_UB, 20, 8, 0};
constexpr Abi kOpenMpi{8, -1, -2, 1, 0, 0, 24, 0, 16};

constexpr Id kFirstNewId = 0x9000'0000;
constexpr std::uint64_t kCancelled = UINT64_MAX;

std::atomic<const Abi*> chosen_abi{nullptr};

struct Predefined {
  std::map<Handle, Id> by_address;
  std::map<Id, Handle> by_id;
};

const Predefined& OfOpenMpi() {
  static const auto& predefined = *[] {
    auto* const made = new Predefined;
#define X(handle, object) {reinterpret_cast<Handle>(&(object)), static_cast<Id>(handle)},
    made->by_address = {
#include "harness/libraries/mpi/open_mpi.inc"
    };
#undef X
    for (const auto& [address, id] : made->by_address) made->by_id[id] = address;
    return made;
  }();
  return predefined;
}

void Choose(const Abi& abi) {
  const Abi* const before = chosen_abi.exchange(&abi);
  Require(before == nullptr || before == &abi, MPI_ERR_OTHER,
          "was compiled with another mpi.h than an earlier call",
          "Compile all of the program with Open MPI's header, or with MPICH's or ranktest's.");
}

}  // namespace

const Abi& TheAbi() { return chosen_abi == &kOpenMpi ? kOpenMpi : kMpich; }

Id IdOf(Handle handle) {
  const Predefined& predefined = OfOpenMpi();
  if (const auto found = predefined.by_address.find(handle); found != predefined.by_address.end()) {
    Choose(kOpenMpi);
    return found->second;
  }
  const auto id = static_cast<Id>(handle);
  if (predefined.by_id.contains(id)) Choose(kMpich);
  return &TheAbi() == &kOpenMpi && id != handle ? kUnknownId : id;
}

Handle HandleOf(Id id) {
  const auto found = OfOpenMpi().by_id.find(id);
  return &TheAbi() == &kOpenMpi && found != OfOpenMpi().by_id.end() ? found->second : id;
}

Id NewId() {
  static std::atomic<Id> made{0};
  return kFirstNewId + made++ % (UINT32_MAX - kFirstNewId);
}

Id LoadId(const void* handles, std::size_t index) {
  Handle handle = 0;
  const std::size_t bytes = TheAbi().handle_bytes;
  std::memcpy(&handle, &Out(static_cast<const char*>(handles)) + index * bytes, bytes);
  return IdOf(handle);
}

void StoreId(Id id, void* handles, std::size_t index) {
  const Handle handle = HandleOf(id);
  const std::size_t bytes = TheAbi().handle_bytes;
  std::memcpy(&Out(static_cast<char*>(handles)) + index * bytes, &handle, bytes);
}

int ErrorCode(int error_class) {
  constexpr int kRequestOfOpenMpi = 7;
  if (&TheAbi() == &kMpich || error_class <= MPI_ERR_RANK) return error_class;
  return error_class == MPI_ERR_REQUEST ? kRequestOfOpenMpi : error_class + 1;
}

Status EmptyStatus() { return {TheAbi().any_source, MPI_ANY_TAG, 0}; }

void StoreStatus(const Status& status, void* statuses, std::size_t index) {
  const Abi& abi = TheAbi();
  if (statuses == nullptr || reinterpret_cast<std::intptr_t>(statuses) == abi.ignored_status)
    return;
  char* const own = static_cast<char*>(statuses) + index * abi.status_bytes;
  const std::array<int, 3> fields{status.source, status.tag, MPI_SUCCESS};
  const std::uint64_t bytes = status.bytes.value_or(kCancelled);
  std::memcpy(own + abi.source_offset, fields.data(), sizeof fields);
  std::memcpy(own + abi.count_offset, &bytes, sizeof bytes);
}

std::optional<std::uint64_t> BytesInStatus(const void* status) {
  Require(status != nullptr && reinterpret_cast<std::intptr_t>(status) != TheAbi().ignored_status,
          MPI_ERR_ARG, "was given no status");
  std::uint64_t bytes = 0;
  std::memcpy(&bytes, static_cast<const char*>(status) + TheAbi().count_offset, sizeof bytes);
  return bytes == kCancelled ? std::nullopt : std::optional(bytes);
}

}  // namespace ranktest::internal::mpi
