// The current GPU and its current stream, as libtorch's guards, streams and events see them.
#pragma once

#include <atomic>

#include <c10/core/Stream.h>

#include "harness/emulator/gpu/own_gpus.h"

namespace ranktest::internal {

// Of the calling thread, for a new case.
void ResetCurrentStreams();

// "cuda" becomes the current GPU. Throws c10::Error for one that does not exist.
c10::Device Resolve(c10::Device device);

gpu::Stream QueueOf(c10::Stream stream);
c10::Stream AsTorchStream(const gpu::Stream& stream);
// For a resolved device.
gpu::Stream CurrentStream(c10::Device device);

// As torch.cuda.set_sync_debug_mode()'s.
enum class SyncDebugMode : std::uint8_t { kOff, kWarn, kError };
std::atomic<SyncDebugMode>& TheSyncDebugMode();
// Where libtorch would synchronize a stream.
void NoteSynchronizing();

void RegisterDeviceGuard();

}  // namespace ranktest::internal
