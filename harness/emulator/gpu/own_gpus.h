// The machine of this process, as a case uses it: which GPUs it sees, which of them is current, and
// how its findings reach the supervisor.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>

#include "harness/emulator/gpu/machine.h"

namespace ranktest::internal {

gpu::Machine& TheGpus();

// The node has `count` GPUs, unless CUDA_VISIBLE_DEVICES says otherwise at their first use.
void BeginGpuCase(int count);
// Waits for all work, and runs what AtEndOfGpuCase() was given. It may be called again.
void EndGpuCase();
enum class When : std::uint8_t { kBeforeTheWait, kAfterTheWait, kWithLeaks };
void AtEndOfGpuCase(When when, std::function<void()> check);
// Reports the memory that the case has not freed, and runs the checks for `kWithLeaks`.
void ReportGpuLeaks();
// For each later case of this process, before any of its code.
void AtBeginOfEachGpuCase(std::function<void()> prepare);
// It changes with each case.
std::uint64_t GpuCaseNumber();

int GpusOnNode();
int VisibleGpus();
// The same for two ranks exactly if they mean the same GPU.
int GpuIdentity(int gpu);
// These two take its index among all of the node. The second gives -1 for one that is hidden.
int IdentityOnNode(int index);
int VisibleGpuAt(int index);
// NCCL's complaint if two members are on one GPU, or else nothing. The first number of each is its
// GPU's identity, or -1.
std::string FindDuplicateGpu(const std::vector<Arrival>& members);
// The first of this rank's.
int OwnGpu();
// The calling thread's.
int& CurrentGpu();
// Whether the calling thread runs a host function of a stream.
bool& InHostFunction();

// The place in the program that has called the emulation.
int CallerSite();
// Fails the case, once for each place. Give `failures_before` for a misuse that lies further back.
void ReportGpuMisuse(GpuMisused misused,
                     std::optional<std::uint64_t> failures_before = std::nullopt);

// Misuses and races that have been reported will be again.
void ForgetGpuReports();

// What a wait throws for a command whose failure has been reported already.
struct ReportedFailure {
  virtual ~ReportedFailure() = default;
};

struct GpuEvent {
  gpu::Event event;
  std::chrono::steady_clock::time_point time;
};
GpuEvent RecordEvent(const gpu::Stream& stream);
double MillisecondsBetween(const GpuEvent& start, const GpuEvent& end);

// The one T of the current case. Those of earlier cases stay, since the program may point at them.
template <typename T>
T& OfThisCase() {
  static auto& mutex = *new std::mutex;
  static auto& all = *new std::map<std::uint64_t, T>;
  const std::scoped_lock lock(mutex);
  return all[GpuCaseNumber()];
}

// Before an asynchronous upload from pageable memory. An H100's driver takes 2 MiB at once, and for
// 4 MiB it waits for the stream. The host learns nothing from that.
inline void AwaitRoomToStage(const gpu::Stream& stream, std::size_t bytes, std::string_view op) {
  if (bytes >= std::size_t{4} << 20) TheGpus().AwaitEnd(TheGpus().Record(stream), op, {});
}

}  // namespace ranktest::internal
