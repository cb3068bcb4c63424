// NVTX: the names that a program gives its streams and its stretches of work go into reports and
// traces. Version 3 is in the program's own headers, and loads the library that a variable names.

#include <cstdlib>
#include <cstring>
#include <set>

#include "harness/libraries/cuda/errors.h"
#include "harness/libraries/cuda/refusals.h"
#include "harness/libraries/cuda/streams.h"
#include "harness/runner/rank/context.h"
#include "harness/support/os/of_this_thread.h"
#include "harness/support/stacks/threads.h"

namespace ranktest::internal {
namespace {

// As nvtxEventAttributes_t.
struct NvtxAttributes {
  std::array<std::uint64_t, 4> looks;
  int kind_of_text;  // A registered text is a plain one here.
  const char* text;
};

std::string TextIn(const NvtxAttributes* attributes) {
  constexpr int kAscii = 1;
  constexpr int kRegistered = 3;
  const bool has_text =
      attributes != nullptr &&
      (attributes->kind_of_text == kAscii || attributes->kind_of_text == kRegistered) &&
      attributes->text != nullptr;
  return has_text ? attributes->text : "a range";
}

struct OpenRange {
  std::string name;
  std::int64_t begin_us;
  std::shared_ptr<const std::string> outer{};
};

// 0 unless it is traced.
std::int64_t TimeForTrace() {
  RankContext* const rank = RankContext::Find();
  return rank != nullptr && rank->spec().trace ? rank->calls().Now() : 0;
}

void Trace(const OpenRange& range, int track, const char* name_of_track) {
  if (range.begin_us != 0 && TimeForTrace() != 0)
    ThisRank().uplink().SendLater(
        Launched{-track, name_of_track, range.name, 0, range.begin_us, TimeForTrace()});
}

int PushRange(std::string name) {
  auto& open = OfThisThread<std::vector<OpenRange>>();
  auto& current = gpu::CurrentRange();
  auto path = std::make_shared<const std::string>(current ? *current + " > " + name : name);
  open.push_back({std::move(name), TimeForTrace(), std::exchange(current, std::move(path))});
  return static_cast<int>(open.size()) - 1;
}

// Those that may end on another thread.
struct StartedRanges {
  std::mutex mutex;
  std::map<std::uint64_t, OpenRange> by_id;
  std::uint64_t last_id = 0;
  std::set<std::string> registered;

  static StartedRanges& Get() {
    static auto* const ranges = new StartedRanges;
    return *ranges;
  }
};

std::uint64_t StartRange(std::string name) {
  StartedRanges& ranges = StartedRanges::Get();
  const std::scoped_lock lock(ranges.mutex);
  ++ranges.last_id;
  if (const std::int64_t now = TimeForTrace(); now != 0)
    ranges.by_id[ranges.last_id] = {std::move(name), now};
  return ranges.last_id;
}

// A profiler's own value stays.
void OfferToNvtx() { setenv("NVTX_INJECTION64_PATH", kNvtxLibrary, 0); }

[[gnu::constructor]] void OfferToNvtxInEachCase() {
  OfferToNvtx();
  AtBeginOfEachGpuCase(OfferToNvtx);
}

}  // namespace

// These are also the functions of libnvToolsExt, which is version 2.
// NOLINTBEGIN(readability-identifier-naming, misc-use-internal-linkage)
extern "C" {

int nvtxRangePushA(const char* name) { return PushRange(name == nullptr ? "a range" : name); }
int nvtxRangePushW() { return PushRange("a range"); }
int nvtxRangePushEx(const NvtxAttributes* attributes) { return PushRange(TextIn(attributes)); }
int nvtxDomainRangePushEx(void* /*domain*/, const NvtxAttributes* attributes) {
  return nvtxRangePushEx(attributes);
}
int nvtxRangePop() {
  auto& open = OfThisThread<std::vector<OpenRange>>();
  if (open.empty()) return -1;
  Trace(open.back(), CurrentThreadId(), "NVTX ranges of a thread");
  gpu::CurrentRange() = open.back().outer;
  open.pop_back();
  return static_cast<int>(open.size());
}
int nvtxDomainRangePop() { return nvtxRangePop(); }

std::uint64_t nvtxRangeStartA(const char* name) {
  return StartRange(name == nullptr ? "a range" : name);
}
std::uint64_t nvtxRangeStartEx(const NvtxAttributes* attributes) {
  return StartRange(TextIn(attributes));
}
std::uint64_t nvtxDomainRangeStartEx(void* /*domain*/, const NvtxAttributes* attributes) {
  return nvtxRangeStartEx(attributes);
}
void nvtxRangeEnd(std::uint64_t id) {
  const std::scoped_lock lock(StartedRanges::Get().mutex);
  if (const auto range = StartedRanges::Get().by_id.extract(id))
    Trace(range.mapped(), INT32_MAX, "NVTX ranges and marks");
}
void nvtxDomainRangeEnd(void* /*domain*/, std::uint64_t id) { nvtxRangeEnd(id); }
void nvtxMarkA(const char* name) { nvtxRangeEnd(nvtxRangeStartA(name)); }
void nvtxMarkEx(const NvtxAttributes* attributes) { nvtxRangeEnd(nvtxRangeStartEx(attributes)); }
void nvtxDomainMarkEx(void* /*domain*/, const NvtxAttributes* attributes) {
  nvtxMarkEx(attributes);
}

const char* nvtxDomainRegisterStringA(void* /*domain*/, const char* text) {
  const std::scoped_lock lock(StartedRanges::Get().mutex);
  return text == nullptr ? nullptr : StartedRanges::Get().registered.emplace(text).first->c_str();
}

void nvtxNameCudaStreamA(cudaStream_t stream, const char* name) {
  if (name == nullptr || *name == '\0' || !CanReport() || VisibleGpus() == 0) return;
  try {
    TheGpus().NameStream(StreamOf(stream), name);
  } catch (const CudaError& error) {
    PrintReason(__func__, "ignored", error.what());
  }
}
void nvtxNameCuStreamA(cudaStream_t stream, const char* name) { nvtxNameCudaStreamA(stream, name); }

// The program's NVTX gives out the places of its functions, by module and number. Those that are
// not filled do nothing.
int InitializeInjectionNvtx2(const void* (*table_of)(std::uint32_t)) {
  using Function = void (*)();
  struct Callbacks {
    std::size_t size;
    int (*places_of)(int module, Function*** places, unsigned* count);
  };
  const auto* const callbacks = static_cast<const Callbacks*>(table_of(1));
  if (callbacks == nullptr) return 0;
  const auto fill = [&](int module, unsigned number, auto* function) {
    Function** places = nullptr;
    unsigned count = 0;
    if (callbacks->places_of(module, &places, &count) != 0 && number < count &&
        places[number] != nullptr)
      *places[number] = reinterpret_cast<Function>(function);
  };
  constexpr int kCore = 1;
  constexpr int kDriver = 2;
  constexpr int kRuntime = 4;
  constexpr int kDomains = 5;
  fill(kCore, 1, nvtxMarkEx);
  fill(kCore, 2, nvtxMarkA);
  fill(kCore, 4, nvtxRangeStartEx);
  fill(kCore, 5, nvtxRangeStartA);
  fill(kCore, 7, nvtxRangeEnd);
  fill(kCore, 8, nvtxRangePushEx);
  fill(kCore, 9, nvtxRangePushA);
  fill(kCore, 10, nvtxRangePushW);
  fill(kCore, 11, nvtxRangePop);
  fill(kDriver, 5, nvtxNameCuStreamA);
  fill(kRuntime, 3, nvtxNameCudaStreamA);
  fill(kDomains, 1, nvtxDomainMarkEx);
  fill(kDomains, 2, nvtxDomainRangeStartEx);
  fill(kDomains, 3, nvtxDomainRangeEnd);
  fill(kDomains, 4, nvtxDomainRangePushEx);
  fill(kDomains, 5, nvtxDomainRangePop);
  fill(kDomains, 10, nvtxDomainRegisterStringA);
  return 1;
}
}
// NOLINTEND(readability-identifier-naming, misc-use-internal-linkage)

}  // namespace ranktest::internal
