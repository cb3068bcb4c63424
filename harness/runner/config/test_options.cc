#include "harness/runner/config/test_options.h"

#include <algorithm>
#include <map>
#include <set>

#include "harness/runner/config/pattern.h"
#include "harness/runner/config/platform.h"
#include "harness/runner/config/value_parsing.h"
#include "harness/support/base/limits.h"

namespace ranktest::internal {
namespace {

using detail::Option;

void ReadWorldSizes(const Option& option, TestOptions& out) {
  const auto in_range = [](std::int64_t size) { return size >= 1 && size <= kMaxWorldSize; };
  if (option.numbers.empty() || !std::ranges::all_of(option.numbers, in_range)) {
    throw UsageError("It takes one or more sizes from 1 to " + std::to_string(kMaxWorldSize) + ".");
  }
  out.world_sizes = ParseNumberList(JoinNumbers(option.numbers, ","), 1, kMaxWorldSize);
  out.states_sizes = true;
  out.spec.stages.clear();
}

void ReadStages(const Option& option, TestOptions& out) {
  if (option.numbers.size() < 2 || option.numbers.size() > kMaxStages)
    throw UsageError("It takes from 2 to " + std::to_string(kMaxStages) + " sizes.");
  ReadWorldSizes(option, out);
  out.spec.stages.assign(option.numbers.begin(), option.numbers.end());
  out.world_sizes = {std::ranges::max(out.spec.stages)};
}

void ReadExplore(const Option& option, TestOptions& out) {
  out.spec.explore =
      static_cast<int>(ParseWhole(std::to_string(option.numbers.at(0)), 1, kMaxSchedules));
}

void ReadBackends(const Option& option, TestOptions& out) {
  if (option.words.empty()) throw UsageError("It takes one or both of: gloo, nccl.");
  out.spec.allows_gloo = out.spec.allows_nccl = false;
  for (const std::string& word : option.words) {
    (ParseChoice(word, {"gloo", "nccl"}) == 0 ? out.spec.allows_gloo : out.spec.allows_nccl) = true;
  }
}

void ReadNodes(const Option& option, TestOptions& out) {
  out.spec.states_nodes = true;
  out.spec.nodes =
      static_cast<int>(ParseWhole(std::to_string(option.numbers.at(0)), 1, kMaxWorldSize));
}

void ReadGpus(const Option& option, TestOptions& out) {
  out.spec.gpus_per_rank =
      static_cast<int>(ParseWhole(std::to_string(option.numbers.at(0)), 1, kMaxEmulatedGpus));
}

void ReadGpuMemory(const Option& option, TestOptions& out) {
  if (option.numbers.at(0) < 1) throw UsageError("It takes a number of bytes, 1 or more.");
  out.spec.gpu_memory = static_cast<std::uint64_t>(option.numbers.at(0));
}

std::string UnevenNodes(int world_size, int nodes) {
  if (world_size % nodes == 0) return "";
  return "Nodes(" + std::to_string(nodes) + ") cannot split " +
         Count(static_cast<std::uint64_t>(world_size), "rank") + " into equal nodes.";
}

std::string MisplacedFault(const CaseSpec& spec) {
  RankSet victims;
  for (const InjectedFault& fault : spec.faults) {
    if (fault.rank >= spec.world_size) {
      return AsWritten(fault) + " needs more than " +
             Count(static_cast<std::uint64_t>(spec.world_size), "rank") + ".";
    }
    if (IsLethal(fault)) victims.insert(fault.rank);
  }
  if (std::cmp_less(victims.size(), spec.world_size)) return "";
  return "The faults leave no survivor among " + Count(victims.size(), "rank") + ".";
}

// Why the options do not fit the size, or nothing.
std::string Misfit(CaseSpec spec) {
  for (const int size : spec.stages) {
    if (std::string uneven = UnevenNodes(size, spec.nodes); !uneven.empty()) return uneven;
  }
  if (!spec.stages.empty()) spec.world_size = spec.stages.front();
  const std::string uneven = UnevenNodes(spec.world_size, spec.nodes);
  return uneven.empty() ? MisplacedFault(spec) : uneven;
}

std::chrono::milliseconds DurationOf(const Option& option) {
  if (!(option.duration >= std::chrono::milliseconds(1) && option.duration <= kMaxTimeout)) {
    throw UsageError("It takes a duration from 1ms to " + std::to_string(kMaxTimeout.count()) +
                     "h.");
  }
  return std::chrono::round<std::chrono::milliseconds>(option.duration);
}

template <FaultKind Kind>
void ReadFault(const Option& option, TestOptions& out) {
  const std::int64_t rank = option.numbers.at(0);
  const bool is_swept = option.numbers.at(1) == AtEachCall().number;
  const std::int64_t call = is_swept ? 0 : option.numbers.at(1);
  if (rank < 0 || rank >= kMaxWorldSize || (call < 1 && !is_swept))
    throw UsageError("Ranks count from 0, and calls from 1.");
  if (is_swept && SweptFault(out.spec) != nullptr)
    throw UsageError("Only one fault of a test can say AtEachCall().");
  out.spec.faults.push_back(
      {Kind, static_cast<int>(rank), static_cast<std::uint64_t>(call),
       Kind == FaultKind::kDelay ? DurationOf(option) : std::chrono::milliseconds()});
}

void ReadExpectedFailure(const Option& option, TestOptions& out) {
  if (Pattern(option.words.at(0)).FoundIn(""))
    throw UsageError("It would match any failure. Name the one that is expected.");
  out.spec.expected_failure = option.words.at(0);
}

void ReadLabels(const Option& option, TestOptions& out) {
  for (const std::string& label : option.words) {
    // CTest keeps labels in a CMake list.
    if (Trim(label).empty() || label.find_first_of(";[]\\\n") != std::string::npos) {
      throw UsageError(
          "A label is not empty, and has no semicolon, bracket, backslash or line break.");
    }
    if (std::ranges::find(out.labels, label) == out.labels.end()) out.labels.push_back(label);
  }
}

void ReadRendezvous(const Option& option, TestOptions& out) {
  out.spec.store = static_cast<StoreKind>(ParseChoice(option.words.at(0), {"file", "tcp"}));
}

std::string AsWritten(const Option& option) {
  std::vector<std::string> arguments;
  if (option.name.ends_with("Rank") && option.numbers.at(1) == AtEachCall().number) {
    arguments.push_back(std::to_string(option.numbers.at(0)) + ", AtEachCall()");
  } else if (option.name.ends_with("Rank")) {
    arguments.push_back(JoinNumbers(option.numbers, ", AtCall(") + ")");
  } else if (!option.numbers.empty()) {
    arguments.push_back(JoinNumbers(option.numbers, ", "));
  }
  for (const std::string& word : option.words) arguments.push_back('"' + word + '"');
  if (option.name.ends_with("Timeout") || option.name == "DelayRank")
    arguments.push_back(FormatNumber(option.duration.count()) + "s");
  return std::string(option.name) + "(" + Join(arguments, ", ") + ")";
}

void Apply(const Options& options, TestOptions& out) {
  static const std::map<std::string_view, void (*)(const Option&, TestOptions&)> readers{
      {"WorldSizes", ReadWorldSizes},
      {"Stages", ReadStages},
      {"Explore", ReadExplore},
      {"Backends", ReadBackends},
      {"Nodes", ReadNodes},
      {"Gpus", ReadGpus},
      {"GpuMemory", ReadGpuMemory},
      {"Timeout", [](const Option& given, TestOptions& o) { o.spec.timeout = DurationOf(given); }},
      {"GroupTimeout",
       [](const Option& given, TestOptions& o) { o.spec.group_timeout = DurationOf(given); }},
      {"Exclusive", [](const Option&, TestOptions& o) { o.spec.exclusive = true; }},
      {"ExpectFailure", ReadExpectedFailure},
      {"KillRank", ReadFault<FaultKind::kKill>},
      {"FreezeRank", ReadFault<FaultKind::kFreeze>},
      {"DelayRank", ReadFault<FaultKind::kDelay>},
      {"Labels", ReadLabels},
      {"Rendezvous", ReadRendezvous},
      {"NoGroup", [](const Option&, TestOptions& o) { o.spec.group = false; }},
  };
  std::set<std::string_view> seen;
  for (const Option& option : options.list()) {
    try {
      if (!seen.insert(option.name).second && option.name != "Labels" &&
          !option.name.ends_with("Rank"))
        throw UsageError("It is given twice.");
      if (seen.contains("Stages") && seen.contains("WorldSizes"))
        throw UsageError("Stages() and WorldSizes() both state the sizes. Give one of them.");
      readers.at(option.name)(option, out);
    } catch (const UsageError& error) {
      throw UsageError(AsWritten(option) + ". " + error.what());
    }
  }
}

// With the settings that say how any code is checked, be it on ranks or outside them.
CaseSpec CheckedAs(const Settings& settings) {
  CaseSpec spec;
  spec.timeout_scale = settings.timeout_scale;
  spec.backend = settings.backend;
  spec.nccl_rules = settings.nccl_rules;
  spec.warnings = settings.warnings;
  spec.leaks = settings.leaks;
  spec.has_suppressions = settings.suppressions != nullptr;
  spec.check = settings.check;
  spec.seed = settings.seed;
  return spec;
}

}  // namespace

std::string ReasonToSkip(const CaseSpec& spec) {
  if (std::string misfit = Misfit(spec); !misfit.empty()) return misfit;
  if (MayUseGpus(spec)) return "";
  const PlatformChoice choice = ChoosePlatform(spec, spec.world_size);
  return choice.fails ? "" : choice.obstacle;
}

TestOptions ReadOptions(const Settings& settings, const Options& fixture, const Options& own) {
  TestOptions options;
  options.world_sizes = settings.world_sizes;
  CaseSpec& spec = options.spec = CheckedAs(settings);
  spec.timeout = settings.timeout;
  spec.gpus_per_rank = settings.gpus.value_or(1);
  spec.require_gpus = settings.require_gpus;
  spec.share_gpus = settings.share_gpus;
  spec.gpu_limit = settings.ctest_gpus;
  spec.store = settings.store;
  spec.trace = !settings.trace.empty();
  spec.threads = settings.threads;
  spec.jitter = settings.jitter != JitterMode::kOff;
  spec.jitter_seed = settings.jitter_seed;
  spec.debug = settings.debug;
  spec.debug_ranks.assign(settings.debug_ranks.begin(), settings.debug_ranks.end());
  Apply(fixture, options);
  Apply(own, options);
  spec.schedule = settings.schedule;
  spec.explore = IsScheduled(spec) ? 0 : settings.explore.value_or(spec.explore);
  const bool is_ordered = IsScheduled(spec) || spec.explore > 0;
  if (is_ordered) spec.jitter = false;
  if (SweptFault(spec) != nullptr) spec.at_call = settings.at_call;
  spec.reuse = settings.reuse && !is_ordered && spec.stages.empty() && !spec.exclusive &&
               !TestsRecovery(spec) && spec.faults.empty() && !MayUseGpus(spec);
  spec.timeout = Scale(spec.timeout, settings.timeout_scale);
  if (spec.group_timeout.count() > 0)
    spec.group_timeout = Scale(spec.group_timeout, settings.timeout_scale);
  if (spec.debug != DebugMode::kOff) {
    spec.timeout = kNoDeadline;
    // Nothing else tells the survivors of a frozen rank.
    if (std::ranges::count(spec.faults, FaultKind::kFreeze, &InjectedFault::kind) == 0)
      spec.group_timeout = {};
  }
  for (const int size : options.world_sizes) {
    spec.world_size = size;
    if (const std::string misfit = Misfit(spec); options.states_sizes && !misfit.empty())
      throw UsageError(misfit);
  }
  return options;
}

CaseSpec SpecOfLocalCase(const Settings& settings, const std::optional<Options>& plain_options) {
  CaseSpec spec = CheckedAs(settings);
  spec.gpus_per_rank = settings.gpus.value_or(2);
  if (plain_options) {
    // What a parameter generator makes of them must be there for each size.
    const TestOptions plain = ReadOptions(settings, {}, *plain_options);
    spec.gpus_per_rank =
        std::min(std::ranges::min(plain.world_sizes) * plain.spec.gpus_per_rank, kMaxEmulatedGpus);
  }
  spec.file = "ranktest";
  spec.group = false;
  spec.in_parts = true;
  spec.timeout = kNoDeadline;
  return spec;
}

}  // namespace ranktest::internal
