#include "harness/emulator/gpu/own_gpus.h"

#include <algorithm>
#include <atomic>
#include <charconv>
#include <cstdlib>
#include <numeric>

#include "harness/runner/rank/context.h"
#include "harness/support/base/limits.h"
#include "harness/support/base/text.h"
#include "harness/support/stacks/crash_handler.h"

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
  std::multimap<When, std::function<void()>> checks;
  std::set<std::pair<int, std::string>> misuses;
  std::vector<std::function<void()>> preparations;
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

void RunChecks(When now) {
  std::unique_lock lock(TheState().mutex);
  const auto checks = TheState().checks;
  lock.unlock();
  for (const auto& [when, check] : checks) {
    if (when == now) check();
  }
}

class RankObserver final : public gpu::Observer {
 public:
  explicit RankObserver(RankContext& rank) : rank_(rank) {}

  int CallerSite() override { return rank_.calls().CallerSite(); }
  std::uint64_t Failures() override { return rank_.failures(); }
  bool HasSeveralGpus() override { return rank_.spec().gpus_per_rank > 1; }
  void OnRace(const BadAccess& race) override {
    if (rank_.spec().check) rank_.uplink().Send(race);
  }

  std::int64_t Now() override { return rank_.spec().trace ? rank_.calls().Now() : 0; }
  void OnTraced(const gpu::Launch& launch, std::int64_t begin_us) override {
    const gpu::Timeline& stream = *launch.tick.stream;
    rank_.uplink().SendLater(Launched{
        static_cast<int>(stream.number),
        (stream.info.gpu == gpu::kNoGpu ? "" : "cuda:" + std::to_string(stream.info.gpu) + ", ") +
            stream.name,
        std::string(launch.op), launch.site, begin_us, Now()});
  }

  std::shared_ptr<void> BeginWait(GpuWait&& wait) override {
    // Outside ranks, nobody looks for a deadlock until there is such a sign of life.
    if ((wait.host_function != kNoHostFunction || wait.waiting_launch) &&
        RankContext::Find() == nullptr)
      rank_.uplink().Send(Resumed{});
    return rank_.calls().waits().OnGpu(std::move(wait));
  }
  std::shared_ptr<void> BeginHold() override {
    return std::make_shared<Turns::Busy>(rank_.turns());
  }

  void AfterCall(std::uint64_t call) override {
    rank_.fault_injector().AtCompletion(call);
    rank_.turns().AfterWait(call);
  }
  void AfterPoll() override { rank_.turns().AtPoll(); }

 private:
  RankContext& rank_;
};

gpu::Machine::Settings SettingsFor(const CaseSpec& spec) {
  using std::chrono::milliseconds;
  // Each takes two signals, so these take some tenths of a second.
  constexpr int kSteps = 20'000;
  // The ranks may spend their time one after the other, and must stay well within the deadline.
  const milliseconds holdback = spec.timeout / (4 * spec.world_size);
  // Under a schedule, the peers may be held until this thread has gone on.
  return {spec.gpu_memory, spec.check ? holdback : milliseconds(),
          milliseconds(IsScheduled(spec) ? 0 : 20),
          spec.check && spec.debug == DebugMode::kOff && CanStep() ? kSteps : 0};
}

}  // namespace

gpu::Machine& TheGpus() {
  static auto* const gpus = new gpu::Machine;
  return *gpus;
}

namespace {

void ResetGpus(int count) {
  OwnGpus& own = TheState();
  const std::scoped_lock lock(own.mutex);
  ++own.case_number;
  own.on_node = count;
  own.visible = count == 0 ? 0 : kUnread;
  own.checks.clear();
  own.misuses.clear();
  CurrentGpu() = 0;
  TheGpus().BeginCase(SettingsFor(ThisRank().spec()), std::make_shared<RankObserver>(ThisRank()));
  if (count == 0) return;
  // The value that the run was started with is for real GPUs, of which the case has none.
  own.ignored_list.reset();
  if (RankContext::Find() != nullptr) {
    if (!ThisRank().spec().is_program) unsetenv("CUDA_VISIBLE_DEVICES");
  } else if (const Variables start = ByName(ThisRank().assignment().surroundings.environment);
             start.contains("CUDA_VISIBLE_DEVICES")) {
    own.ignored_list = start.at("CUDA_VISIBLE_DEVICES");
  }
}

}  // namespace

void BeginGpuCase(int count) {
  ResetGpus(count);
  std::unique_lock lock(TheState().mutex);
  const auto preparations = TheState().preparations;
  lock.unlock();
  for (const auto& prepare : preparations) prepare();
}

void AtBeginOfEachGpuCase(std::function<void()> prepare) {
  const std::scoped_lock lock(TheState().mutex);
  TheState().preparations.push_back(std::move(prepare));
}

void EndGpuCase() {
  RunChecks(When::kBeforeTheWait);
  TheGpus().HostWaits(TheGpus().RecordAll(std::nullopt), kAfterTheTest);
  RunChecks(When::kAfterTheWait);
}

void ReportGpuLeaks() {
  for (const auto& allocation : TheGpus().memory().All()) {
    const auto of_graph = allocation->is_in_use_by_graph.lock();
    if (!allocation->is_raw() || allocation->site == 0 || (of_graph && !*of_graph)) continue;
    ReportGpuMisuse({"the allocation", allocation->site,
                     "was never freed: " + Count(allocation->bytes, "byte"),
                     "Free it before the rank exits, or run without --ranktest_leaks."});
  }
  RunChecks(When::kWithLeaks);
}

void AtEndOfGpuCase(When when, std::function<void()> check) {
  const std::scoped_lock lock(TheState().mutex);
  TheState().checks.emplace(when, std::move(check));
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

int GpusOnNode() { return TheState().on_node; }

int GpuIdentity(int gpu) {
  return IdentityOnNode(TheState().physical.at(static_cast<std::size_t>(gpu)));
}

int IdentityOnNode(int index) {
  return ThisRank().assignment().placement.node * kMaxEmulatedGpus + index;
}

// The program may yet set CUDA_VISIBLE_DEVICES, so this does not read that.
int VisibleGpuAt(int index) {
  for (int gpu = 0; gpu < TheState().visible; ++gpu) {
    if (TheState().physical.at(static_cast<std::size_t>(gpu)) == index) return gpu;
  }
  return -1;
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

int OwnGpu() {
  return ThisRank().assignment().placement.local_rank * ThisRank().spec().gpus_per_rank;
}

int& CurrentGpu() {
  thread_local int gpu = 0;
  return gpu;
}

bool& InHostFunction() {
  thread_local bool inside = false;
  return inside;
}

// Where little is inlined, the harness's own frames would fill the usual room.
int CallerSite() { return ThisRank().calls().SiteOfCall(); }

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

GpuEvent RecordEvent(const gpu::Stream& stream) {
  return {TheGpus().Record(stream), std::chrono::steady_clock::now()};
}

double MillisecondsBetween(const GpuEvent& start, const GpuEvent& end) {
  return std::chrono::duration<double, std::milli>(end.time - start.time).count();
}

}  // namespace ranktest::internal
