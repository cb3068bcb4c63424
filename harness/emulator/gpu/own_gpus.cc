#include "harness/emulator/gpu/own_gpus.h"

#include <algorithm>
#include <atomic>
#include <charconv>
#include <cstdlib>
#include <numeric>

#include "harness/runner/rank/context.h"
#include "harness/support/base/limits.h"
#include "harness/support/base/text.h"

namespace ranktest::internal {
namespace {

// In place of a number of GPUs.
constexpr int kUnread = -1;
constexpr int kNoCase = -2;

struct OwnGpus {
  std::mutex mutex;
  std::atomic<std::uint64_t> case_number{0};
  int on_node = 0;
  std::vector<int> physical;
  std::atomic<int> visible{kNoCase};
  std::optional<std::string> ignored_list;
  std::vector<std::function<void()>> checks;
  std::set<std::pair<int, std::string>> misuses;
};

OwnGpus& TheState() {
  static auto* const own = new OwnGpus;
  return *own;
}

// As in CUDA, the list ends at the first entry that names no GPU.
std::vector<int> ReadVisibleGpus(int on_node, const std::optional<std::string>& ignored_list) {
  std::vector<int> physical(static_cast<std::size_t>(on_node));
  std::iota(physical.begin(), physical.end(), 0);
  const char* const list = std::getenv("CUDA_VISIBLE_DEVICES");
  if (list == nullptr || list == ignored_list) return physical;
  physical.clear();
  for (const std::string& word : Split(list, ',')) {
    const std::string entry(Trim(word));
    int gpu = -1;
    std::from_chars(entry.data(), entry.data() + entry.size(), gpu);
    if (gpu < 0 || gpu >= on_node || std::ranges::count(physical, gpu) > 0) break;
    physical.push_back(gpu);
  }
  return physical;
}

EmulatedGpus::Observers ObserversFor(RankContext& rank) {
  EmulatedGpus::Observers observers;
  if (rank.spec().check) {
    observers.race = [](BadAccess access) {
      access.failures_before = ThisRank().failures();
      ThisRank().uplink().Send(std::move(access));
    };
  }
  if (rank.spec().trace) {
    observers.launch = [](Launched launched) {
      ThisRank().uplink().SendLater(std::move(launched));
    };
    observers.now_us = [] { return ThisRank().calls().Now(); };
  }
  return observers;
}

}  // namespace

EmulatedGpus& TheGpus() {
  static auto* const gpus = new EmulatedGpus;
  return *gpus;
}

void BeginGpuCase(int count) {
  OwnGpus& own = TheState();
  const std::scoped_lock lock(own.mutex);
  ++own.case_number;
  own.on_node = count;
  own.visible = count == 0 ? 0 : kUnread;
  own.checks.clear();
  own.misuses.clear();
  CurrentGpu() = 0;
  if (count == 0) return;
  // The value that the run was started with is for real GPUs, of which the case has none.
  own.ignored_list.reset();
  if (RankContext::Find() != nullptr) {
    unsetenv("CUDA_VISIBLE_DEVICES");
  } else if (const Variables start = ByName(ThisRank().assignment().surroundings.environment);
             start.contains("CUDA_VISIBLE_DEVICES")) {
    own.ignored_list = start.at("CUDA_VISIBLE_DEVICES");
  }
  TheGpus().BeginCase(ThisRank().spec().gpu_memory, ObserversFor(ThisRank()));
}

void EndGpuCase() {
  std::unique_lock lock(TheState().mutex);
  const auto checks = TheState().checks;
  lock.unlock();
  for (const auto& check : checks) check();
  TheGpus().EndCase();
}

void AtEndOfGpuCase(std::function<void()> check) {
  const std::scoped_lock lock(TheState().mutex);
  TheState().checks.push_back(std::move(check));
}

std::uint64_t GpuCaseNumber() {
  if (TheState().case_number == 0) ThisRank();
  return TheState().case_number;
}

int VisibleGpus() {
  OwnGpus& own = TheState();
  if (const int count = own.visible; count >= 0) return count;
  ThisRank();  // Outside ranks, this begins the local case, or waits for the thread that does.
  const std::scoped_lock lock(own.mutex);
  if (own.visible == kUnread) {
    own.physical = ReadVisibleGpus(own.on_node, own.ignored_list);
    own.visible = static_cast<int>(own.physical.size());
  }
  return std::max(0, own.visible.load());
}

bool SeesAllGpus() { return VisibleGpus() == TheState().on_node; }

int GpuIdentity(int gpu) {
  return ThisRank().assignment().placement.node * kMaxEmulatedGpus +
         TheState().physical.at(static_cast<std::size_t>(gpu));
}

std::string FindDuplicateGpu(const std::vector<Arrival>& members) {
  std::map<int, std::size_t> users;
  for (std::size_t member = 0; member < members.size(); ++member) {
    const int gpu = members[member].numbers.at(0);
    if (const auto [user, is_new] = users.try_emplace(gpu, member); !is_new && gpu >= 0) {
      return "Duplicate GPU detected: rank " + std::to_string(user->second) + " and rank " +
             std::to_string(member) + " both on CUDA device " +
             std::to_string(gpu % kMaxEmulatedGpus) + ".";
    }
  }
  return "";
}

int& CurrentGpu() {
  thread_local int gpu = 0;
  return gpu;
}

bool& InHostFunction() {
  thread_local bool inside = false;
  return inside;
}

int CallerSite() { return ThisRank().calls().CallerSite(); }

void ReportGpuMisuse(GpuMisused misused, std::optional<std::uint64_t> failures_before) {
  const std::scoped_lock lock(TheState().mutex);
  if (!TheState()
           .misuses.emplace(misused.site, misused.site == 0 ? misused.did : misused.who)
           .second)
    return;
  misused.failures_before = failures_before.value_or(ThisRank().failures());
  ThisRank().uplink().Send(std::move(misused));
}

void ForgetGpuReports() {
  TheGpus().ForgetReports();
  const std::scoped_lock lock(TheState().mutex);
  TheState().misuses.clear();
}

// It allocates, which is safe here: malloc() never follows such a pointer.
bool ExplainGpuFault(const void* address, bool write) {
  const Allocation* const allocation = TheGpus().Find(address);
  if (allocation == nullptr) return false;
  if (allocation->host_may_use()) return TheGpus().ExplainFault(address, write, CallerSite());
  ReportGpuMisuse({"host code", CallerSite(),
                   std::string(write ? "wrote" : "read") + " GPU memory: byte " +
                       std::to_string(HostAddress(address) - allocation->begin) + " of " +
                       std::to_string(allocation->bytes),
                   allocation->kind == Allocation::Kind::kTensor
                       ? "Copy the tensor with cpu() first, or use item()."
                       : "Copy the bytes with cudaMemcpy(), or use pinned or managed memory.",
                   "It was allocated", allocation->site, true});
  return false;
}

GpuEvent RecordEvent(StreamId stream) {
  return {TheGpus().Record(stream), std::chrono::steady_clock::now()};
}

double MillisecondsBetween(const GpuEvent& start, const GpuEvent& end) {
  return std::chrono::duration<double, std::milli>(end.time - start.time).count();
}

}  // namespace ranktest::internal
