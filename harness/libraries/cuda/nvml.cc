// What a program asks of NVML. That sees all GPUs of the node, whatever CUDA_VISIBLE_DEVICES says.
// The sensors are those of a GPU at rest.

#include <array>
#include <cstdio>
#include <cstring>

#include "harness/libraries/cuda/devices.h"
#include "harness/libraries/cuda/errors.h"
#include "harness/libraries/cuda/refusals.h"

namespace ranktest::internal {
namespace {

// NOLINTNEXTLINE(performance-enum-size): it is nvmlReturn_t.
enum class NvmlCode : int {
  kSuccess = 0,
  kInvalidArgument = 2,
  kNotSupported = 3,
  kNotFound = 6,
  kTooSmall = 7,
  kNoDriver = 9
};

// The device's index, plus one.
using NvmlDevice = std::uintptr_t;

NvmlCode NvmlCall(const char* name, const std::function<void()>& body) try {
  // This begins the case, if the caller is outside ranks.
  GpuCaseNumber();
  Require(GpusOnNode() > 0, NvmlCode::kNoDriver, "the case has no emulated GPUs");
  body();
  return NvmlCode::kSuccess;
} catch (const ApiError<NvmlCode>& error) {
  PrintReason(name, TextOfNvml(static_cast<int>(error.code)), error.what());
  return error.code;
}

int IndexOfNvml(NvmlDevice device) {
  Require(device - 1 < static_cast<unsigned>(GpusOnNode()), NvmlCode::kInvalidArgument,
          "there is no such GPU");
  return static_cast<int>(device - 1);
}

template <typename T>
NvmlCode Answer(const char* name, NvmlDevice device, T* result,
                const std::type_identity_t<T>& value) {
  return NvmlCall(name, [&] {
    IndexOfNvml(device);
    Out(result, NvmlCode::kInvalidArgument) = value;
  });
}

NvmlCode AnswerText(const char* name, NvmlDevice device, char* result, unsigned room,
                    const std::function<std::string(int)>& text_of) {
  return NvmlCall(name, [&] {
    const std::string text = text_of(IndexOfNvml(device));
    Require(text.size() < room, NvmlCode::kTooSmall, "the text has no room");
    std::memcpy(&Out(result, NvmlCode::kInvalidArgument), text.c_str(), text.size() + 1);
  });
}

// The total, the free and the used bytes.
std::array<std::uint64_t, 3> MemoryOfNvml(NvmlDevice device) {
  const int own = VisibleGpuAt(IndexOfNvml(device));
  const gpu::MemoryUsage usage = TheGpus().memory().UsageOf(std::max(own, 0));
  const std::uint64_t used = own < 0 ? 0 : usage.held;
  return {usage.size, usage.size - used, used};
}

struct NvmlPciInfo {
  std::array<char, 16> short_id;
  std::array<unsigned, 5> domain_bus_device_and_ids;
  std::array<char, 32> id;
};

}  // namespace

const char* TextOfNvml(int code) {
  switch (static_cast<NvmlCode>(code)) {
    case NvmlCode::kSuccess:
      return "Success";
    case NvmlCode::kInvalidArgument:
      return "Invalid Argument";
    case NvmlCode::kNotSupported:
      return "Not Supported";
    case NvmlCode::kNotFound:
      return "Not Found";
    case NvmlCode::kTooSmall:
      return "Insufficient Size";
    case NvmlCode::kNoDriver:
      return "Driver Not Loaded";
  }
  return "Unknown Error";
}

// NOLINTBEGIN(readability-identifier-naming, misc-use-internal-linkage)
extern "C" {

NvmlCode nvmlInit_v2() {
  return NvmlCall("nvmlInit", [] {});
}
NvmlCode nvmlInit() { return nvmlInit_v2(); }
NvmlCode nvmlInitWithFlags() { return nvmlInit_v2(); }
NvmlCode nvmlShutdown() { return NvmlCode::kSuccess; }
const char* nvmlErrorString(int code) { return TextOfNvml(code); }

// The first driver of CUDA 13.0.
NvmlCode nvmlSystemGetDriverVersion(char* text, unsigned room) {
  return AnswerText(__func__, 1, text, room, [](int) { return "580.65.06"; });
}
NvmlCode nvmlSystemGetNVMLVersion(char* text, unsigned room) {
  return AnswerText(__func__, 1, text, room, [](int) { return "13.580.65.06"; });
}
NvmlCode nvmlSystemGetCudaDriverVersion(int* version) {
  return Answer(__func__, 1, version, CUDART_VERSION);
}
NvmlCode nvmlSystemGetCudaDriverVersion_v2(int* version) {
  return nvmlSystemGetCudaDriverVersion(version);
}

NvmlCode nvmlDeviceGetCount_v2(int* count) {
  return NvmlCall("nvmlDeviceGetCount",
                  [&] { Out(count, NvmlCode::kInvalidArgument) = GpusOnNode(); });
}
NvmlCode nvmlDeviceGetCount(int* count) { return nvmlDeviceGetCount_v2(count); }
NvmlCode nvmlDeviceGetHandleByIndex_v2(unsigned index, NvmlDevice* device) {
  return Answer("nvmlDeviceGetHandleByIndex", NvmlDevice{index} + 1, device, NvmlDevice{index} + 1);
}
NvmlCode nvmlDeviceGetHandleByIndex(unsigned index, NvmlDevice* device) {
  return nvmlDeviceGetHandleByIndex_v2(index, device);
}
NvmlCode nvmlDeviceGetHandleByPciBusId_v2(const char* text, NvmlDevice* device) {
  return NvmlCall("nvmlDeviceGetHandleByPciBusId", [&] {
    const int index = IndexOfPciBusId(&Out(text, NvmlCode::kInvalidArgument));
    Require(index >= 0 && index < GpusOnNode(), NvmlCode::kNotFound, "no GPU has that id");
    Out(device, NvmlCode::kInvalidArgument) = static_cast<NvmlDevice>(index) + 1;
  });
}

NvmlCode nvmlDeviceGetIndex(NvmlDevice device, unsigned* index) {
  return Answer(__func__, device, index, static_cast<unsigned>(device - 1));
}
NvmlCode nvmlDeviceGetName(NvmlDevice device, char* text, unsigned room) {
  return AnswerText(__func__, device, text, room, [](int) { return kNameOfGpu; });
}
NvmlCode nvmlDeviceGetUUID(NvmlDevice device, char* text, unsigned room) {
  return AnswerText(__func__, device, text, room, [](int index) {
    std::string uuid = "GPU";
    for (int i = 0; const char byte : UuidOf(IdentityOnNode(index)).bytes) {
      std::array<char, 4> digits{};
      std::snprintf(digits.data(), digits.size(),
                    i == 0 || (i >= 4 && i <= 10 && i % 2 == 0) ? "-%02x" : "%02x",
                    static_cast<unsigned char>(byte));
      uuid += digits.data();
      ++i;
    }
    return uuid;
  });
}
NvmlCode nvmlDeviceGetPciInfo_v3(NvmlDevice device, NvmlPciInfo* result) {
  NvmlPciInfo info{{}, {0, static_cast<std::uint8_t>(device), 0, 0, 0}, {}};
  std::snprintf(info.short_id.data(), info.short_id.size(), "0000:%02X:00.0",
                info.domain_bus_device_and_ids[1]);
  std::snprintf(info.id.data(), info.id.size(), "0000%s", info.short_id.data());
  return Answer("nvmlDeviceGetPciInfo", device, result, info);
}
NvmlCode nvmlDeviceGetCudaComputeCapability(NvmlDevice device, int* major, int* minor) {
  const NvmlCode code = Answer(__func__, device, major, 8);
  return code == NvmlCode::kSuccess ? Answer(__func__, device, minor, 0) : code;
}
NvmlCode nvmlDeviceGetMemoryInfo(NvmlDevice device, std::array<std::uint64_t, 3>* memory) {
  return NvmlCall(__func__,
                  [&] { Out(memory, NvmlCode::kInvalidArgument) = MemoryOfNvml(device); });
}
// It begins with a version, and has the reserved bytes after the total.
NvmlCode nvmlDeviceGetMemoryInfo_v2(NvmlDevice device, std::array<std::uint64_t, 5>* memory) {
  return NvmlCall("nvmlDeviceGetMemoryInfo", [&] {
    const auto [total, free, used] = MemoryOfNvml(device);
    auto& result = Out(memory, NvmlCode::kInvalidArgument);
    result = {result[0], total, 0, free, used};
  });
}

// In megahertz. The third kind of clock is the memory's.
NvmlCode nvmlDeviceGetClockInfo(NvmlDevice device, int kind, int* clock) {
  return Answer(__func__, device, clock, (kind == 2 ? kMemoryClockRate : kClockRate) / 1000);
}
NvmlCode nvmlDeviceGetMaxClockInfo(NvmlDevice device, int kind, int* clock) {
  return nvmlDeviceGetClockInfo(device, kind, clock);
}
NvmlCode nvmlDeviceGetPowerUsage(NvmlDevice device, int* milliwatts) {
  return Answer(__func__, device, milliwatts, 50'000);
}
NvmlCode nvmlDeviceGetPowerManagementLimit(NvmlDevice device, int* milliwatts) {
  return Answer(__func__, device, milliwatts, 400'000);
}
NvmlCode nvmlDeviceGetTemperature(NvmlDevice device, int /*sensor*/, int* degrees) {
  return Answer(__func__, device, degrees, 30);
}
NvmlCode nvmlDeviceGetTemperatureThreshold(NvmlDevice device, int /*kind*/, int* degrees) {
  return Answer(__func__, device, degrees, 90);
}
NvmlCode nvmlDeviceGetFanSpeed(NvmlDevice device, int* percent) {
  return Answer(__func__, device, percent, 0);
}
NvmlCode nvmlDeviceGetUtilizationRates(NvmlDevice device, std::array<int, 2>* percent) {
  return Answer(__func__, device, percent, {});
}
NvmlCode nvmlDeviceGetCurrentClocksThrottleReasons(NvmlDevice device, std::uint64_t* reasons) {
  return Answer(__func__, device, reasons, 0);
}
NvmlCode nvmlDeviceGetCurrentClocksEventReasons(NvmlDevice device, std::uint64_t* reasons) {
  return Answer(__func__, device, reasons, 0);
}
// There is one, an unsigned int of 0.
NvmlCode nvmlDeviceGetSamples(NvmlDevice device, int /*kind*/, std::uint64_t /*since*/, int* type,
                              int* count, std::array<std::uint64_t, 2>* samples) {
  return NvmlCall(__func__, [&] {
    IndexOfNvml(device);
    if (samples != nullptr && Out(count, NvmlCode::kInvalidArgument) > 0) *samples = {};
    Out(type, NvmlCode::kInvalidArgument) = Out(count, NvmlCode::kInvalidArgument) = 1;
  });
}
}
// NOLINTEND(readability-identifier-naming, misc-use-internal-linkage)

}  // namespace ranktest::internal
