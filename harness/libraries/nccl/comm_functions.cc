// NCCL's functions that make, describe and end communicators, and that register memory with them.

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstring>

#include "harness/libraries/cuda/devices.h"
#include "harness/libraries/cuda/memory.h"
#include "harness/libraries/nccl/errors.h"
#include "harness/libraries/nccl/group_call.h"
#include "harness/support/base/limits.h"
#include "harness/support/base/text.h"

namespace ranktest::internal {
namespace {

// An id is only a name: members meet through the supervisor.
constexpr std::string_view kIdPrefix = "ranktest-nccl-id-v1/";

std::string NewId() {
  static std::atomic<int> made{0};
  return std::string(kIdPrefix) + std::to_string(getpid()) + "." + std::to_string(++made) + "." +
         std::to_string(std::chrono::system_clock::now().time_since_epoch().count());
}

std::string KeyOf(const ncclUniqueId& id) {
  std::string key(id.internal, strnlen(id.internal, sizeof id.internal));
  Require(key.starts_with(kIdPrefix), ncclInternalError,
          "the unique id is not one from ncclGetUniqueId(). Has it reached this rank, with all its "
          "bytes?");
  return key;
}

bool IsBlocking(const ncclConfig_t* config, bool otherwise) {
  if (config == nullptr) return otherwise;
  const ncclConfig_t fresh = NCCL_CONFIG_INITIALIZER;
  Require(config->magic == fresh.magic, ncclInvalidArgument,
          "the config was not made with NCCL_CONFIG_INITIALIZER");
  if (config->blocking == NCCL_CONFIG_UNDEF_INT) return otherwise;
  Require(config->blocking == 0 || config->blocking == 1, ncclInvalidArgument,
          "the config's blocking must be 0 or 1");
  return config->blocking == 1;
}

// NCCL gives out the handle of a communicator with a `parent` only once that is made.
void Begin(const Comm::Init& init, ncclComm_t* handle, const std::shared_ptr<Comm>& parent = {}) {
  ncclComm_t& made = Out(handle, ncclInvalidArgument);
  const auto comm = std::make_shared<Comm>(init);
  made = parent ? nullptr : comm->Publish();
  Postpone({parent ? parent : comm, [comm] { return comm->has_met(); },
            [comm, handle, is_child = parent != nullptr] {
              try {
                if (comm->member() && is_child) *handle = comm->Publish();
              } catch (const std::exception&) {
                if (comm->blocking()) *handle = nullptr;
                throw;
              }
            }});
}

void* RegisterMemory(const char* name, ncclComm_t handle, const void* pointer, std::size_t bytes) {
  const auto comm = Comm::Ready(handle);
  Require(pointer != nullptr, ncclInvalidArgument, "the buffer is null");
  const Located found = LocateFor(comm->gpu(), pointer, bytes, false);
  if (found.flaw.empty()) return comm->Register();
  RefuseCall({name, CallerSite(), "was given " + found.flaw,
              "Register live memory of the communicator's GPU.", found.origin, found.origin_site});
}

ncclResult_t AsNcclResult(cudaError_t error) {
  if (error == cudaSuccess) return ncclSuccess;
  return cudaGetLastError() == cudaErrorInvalidValue ? ncclInvalidArgument : ncclUnhandledCudaError;
}

}  // namespace
}  // namespace ranktest::internal

using namespace ranktest::internal;  // NOLINT(google-build-using-namespace)

ncclResult_t ncclGetVersion(int* version) {
  if (version == nullptr) return ncclInvalidArgument;
  *version = NCCL_VERSION_CODE;
  return ncclSuccess;
}

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  if (id == nullptr) return ncclInvalidArgument;
  *id = {};
  NewId().copy(id->internal, sizeof id->internal);
  return ncclSuccess;
}

ncclResult_t ncclCommInitRank(ncclComm_t* comm, int size, ncclUniqueId id, int member) {
  return ncclCommInitRankConfig(comm, size, id, member, nullptr);
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* comm, int size, ncclUniqueId id, int member,
                                    ncclConfig_t* config) {
  return ncclCommInitRankScalable(comm, size, member, 1, &id, config);
}

ncclResult_t ncclCommInitRankScalable(ncclComm_t* comm, int size, int member, int id_count,
                                      ncclUniqueId* ids, ncclConfig_t* config) {
  return GroupedCall("ncclCommInitRank", [&] {
    Require(member >= 0 && member < size && size <= kMaxWorldSize * kMaxEmulatedGpus,
            ncclInvalidArgument, "the rank must be from 0 to the number of ranks less one");
    Require(ids != nullptr && id_count > 0 && id_count <= size, ncclInvalidArgument,
            "it needs from one unique id to one for each rank");
    Begin({CallKind::kCommInit, KeyOf(*ids), size, member, CurrentGpu(), IsBlocking(config, true)},
          comm);
  });
}

ncclResult_t ncclCommInitAll(ncclComm_t* comms, int size, const int* gpus) {
  return GroupedCall(__func__, [&] {
    Require(comms != nullptr && size >= 0, ncclInvalidArgument,
            "it needs room for the communicators, and their number");
    std::vector<int> chosen;
    for (int member = 0; member < size; ++member) {
      const int gpu = gpus == nullptr ? ExistingGpu(member) : gpus[member];
      Require(gpu >= 0 && gpu < VisibleGpus(), ncclInvalidArgument,
              "the list has a GPU that does not exist");
      Require(std::ranges::count(chosen, gpu) == 0, ncclInvalidUsage,
              "Duplicate GPU detected: the list has one twice");
      chosen.push_back(gpu);
    }
    const std::string key = NewId();
    for (int member = 0; const int gpu : chosen) {
      Begin({CallKind::kCommInit, key, size, member, gpu, true}, comms + member);
      ++member;
    }
  });
}

ncclResult_t ncclCommSplit(ncclComm_t comm, int color, int key, ncclComm_t* part,
                           ncclConfig_t* config) {
  return GroupedCall(__func__, [&] {
    const auto parent = Comm::Ready(comm, "ncclCommSplit");
    Require(part != nullptr && color >= NCCL_SPLIT_NOCOLOR, ncclInvalidArgument,
            "the color is negative, or the pointer for the result null");
    const bool blocking = IsBlocking(config, parent->blocking());
    Begin({CallKind::kCommSplit, parent->member()->NextKey("split"), parent->size(),
           parent->index(), parent->gpu(), blocking, color, key},
          part, parent);
  });
}

ncclResult_t ncclCommShrink(ncclComm_t comm, int* excluded, int excluded_count, ncclComm_t* part,
                            ncclConfig_t* config, int flags) {
  return GroupedCall(__func__, [&] {
    const auto parent = Comm::Of(comm);
    Require(excluded != nullptr && excluded_count > 0, ncclInvalidArgument,
            "it needs ranks to exclude");
    const std::set<int> gone(excluded, excluded + excluded_count);
    const int own = parent->index();
    Require(*gone.begin() >= 0 && *gone.rbegin() < parent->size() && !gone.contains(own),
            ncclInvalidArgument, "it can exclude only other members");
    if ((flags & NCCL_SHRINK_ABORT) != 0) parent->Abort();
    const auto before = static_cast<int>(std::distance(gone.begin(), gone.lower_bound(own)));
    Begin({CallKind::kCommShrink, parent->member()->NextKey("without " + RankRanges(gone)),
           parent->size() - static_cast<int>(gone.size()), own - before, parent->gpu(),
           IsBlocking(config, parent->blocking())},
          part, parent);
  });
}

ncclResult_t ncclCommFinalize(ncclComm_t comm) {
  return GroupedCall(__func__, [&] {
    if (comm == nullptr) return;
    const auto own = Comm::Ready(comm);
    Postpone({own, [] { return true; }, [own] { own->Finalize(); }});
  });
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  return NcclCall(__func__, [&] {
    if (comm == nullptr) return;
    Comm::Ready(comm)->Destroy();
    Comm::Remove(comm);
  });
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  return NcclCall(__func__, [&] {
    if (comm == nullptr) return;
    Comm::Of(comm)->Abort();
    Comm::Remove(comm);
  });
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* error) {
  return NcclCall(__func__,
                  [&] { Out(error, ncclInvalidArgument) = Comm::Of(comm)->AsyncError(); });
}

ncclResult_t ncclCommCount(ncclComm_t comm, int* size) {
  return NcclCall(__func__, [&] { Out(size, ncclInvalidArgument) = Comm::Ready(comm)->size(); });
}

ncclResult_t ncclCommCuDevice(ncclComm_t comm, int* gpu) {
  return NcclCall(__func__, [&] { Out(gpu, ncclInvalidArgument) = Comm::Ready(comm)->gpu(); });
}

ncclResult_t ncclCommUserRank(ncclComm_t comm, int* member) {
  return NcclCall(__func__, [&] { Out(member, ncclInvalidArgument) = Comm::Ready(comm)->index(); });
}

ncclResult_t ncclMemAlloc(void** pointer, size_t bytes) {
  return AsNcclResult(cudaMalloc(pointer, bytes));
}
ncclResult_t ncclMemFree(void* pointer) { return AsNcclResult(cudaFree(pointer)); }

ncclResult_t ncclCommRegister(ncclComm_t comm, void* pointer, size_t bytes, void** handle) {
  return NcclCall(__func__, [&] {
    Out(handle, ncclInvalidArgument) = RegisterMemory("ncclCommRegister", comm, pointer, bytes);
  });
}

ncclResult_t ncclCommDeregister(ncclComm_t comm, void* handle) {
  return NcclCall(__func__, [&] { Comm::Of(comm)->Deregister(handle); });
}

ncclResult_t ncclCommWindowRegister(ncclComm_t comm, void* pointer, size_t bytes,
                                    ncclWindow_t* window, int /*flags*/) {
  return GroupedCall(__func__, [&] {
    Out(window, ncclInvalidArgument) =
        static_cast<ncclWindow_t>(RegisterMemory("ncclCommWindowRegister", comm, pointer, bytes));
    if (!WaitsWhereNcclMay()) return;
    // NCCL's guide calls it a collective.
    const auto own = Comm::Of(comm);
    const auto meeting = std::make_shared<Meeting>(
        CallKind::kWindowRegister,
        Attendance{own->member()->NextKey("window"), own->size(), own->index(), {}});
    Postpone({own, [meeting] { return meeting->is_over(); }, [meeting] { meeting->Wait(); }});
  });
}

ncclResult_t ncclCommWindowDeregister(ncclComm_t comm, ncclWindow_t window) {
  return ncclCommDeregister(comm, window);
}
