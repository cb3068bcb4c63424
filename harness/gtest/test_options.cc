#include "harness/gtest/test_options.h"

#include <algorithm>
#include <map>
#include <set>

#include "harness/model/backend_choice.h"
#include "harness/model/limits.h"
#include "harness/model/value_parsing.h"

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
}

void ReadBackends(const Option& option, TestOptions& out) {
  if (option.words.empty()) throw UsageError("It takes one or both of: gloo, nccl.");
  out.spec.allows_gloo = out.spec.allows_nccl = false;
  for (const std::string& word : option.words) {
    (ParseChoice(word, {"gloo", "nccl"}) == 0 ? out.spec.allows_gloo : out.spec.allows_nccl) = true;
  }
}

void ReadNodes(const Option& option, TestOptions& out) {
  out.spec.nodes =
      static_cast<int>(ParseWhole(std::to_string(option.numbers.at(0)), 1, kMaxWorldSize));
}

std::string UnevenNodes(int world_size, int nodes) {
  if (world_size % nodes == 0) return "";
  return "Nodes(" + std::to_string(nodes) + ") cannot split " +
         Count(static_cast<std::uint64_t>(world_size), "rank") + " into equal nodes.";
}

void ReadTimeout(const Option& option, TestOptions& out) {
  if (!(option.duration >= std::chrono::milliseconds(1) && option.duration <= kMaxTimeout)) {
    throw UsageError("It takes a duration from 1ms to " + std::to_string(kMaxTimeout.count()) +
                     "h.");
  }
  out.spec.timeout = std::chrono::round<std::chrono::milliseconds>(option.duration);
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
  if (!option.numbers.empty()) arguments.push_back(JoinNumbers(option.numbers, ", "));
  for (const std::string& word : option.words) arguments.push_back('"' + word + '"');
  if (option.name.ends_with("Timeout"))
    arguments.push_back(FormatNumber(option.duration.count()) + "s");
  return std::string(option.name) + "(" + Join(arguments, ", ") + ")";
}

void Apply(const Options& options, TestOptions& out) {
  static const std::map<std::string_view, void (*)(const Option&, TestOptions&)> readers{
      {"WorldSizes", ReadWorldSizes},
      {"Backends", ReadBackends},
      {"Nodes", ReadNodes},
      {"Timeout", ReadTimeout},
      {"Labels", ReadLabels},
      {"Rendezvous", ReadRendezvous},
      {"NoGroup", [](const Option&, TestOptions& o) { o.spec.group = false; }},
  };
  std::set<std::string_view> seen;
  for (const Option& option : options.list()) {
    try {
      if (!seen.insert(option.name).second && option.name != "Labels")
        throw UsageError("It is given twice.");
      readers.at(option.name)(option, out);
    } catch (const UsageError& error) {
      throw UsageError(AsWritten(option) + ". " + error.what());
    }
  }
}

}  // namespace

std::string ReasonToSkip(const CaseSpec& spec) {
  if (std::string uneven = UnevenNodes(spec.world_size, spec.nodes); !uneven.empty()) return uneven;
  return MayUseGpus(spec) ? "" : ChooseBackend(spec, 0).obstacle;
}

TestOptions ReadOptions(const Settings& settings, const Options& fixture, const Options& own) {
  TestOptions options;
  options.world_sizes = settings.world_sizes;
  CaseSpec& spec = options.spec;
  spec.timeout = settings.timeout;
  spec.timeout_scale = settings.timeout_scale;
  spec.backend = settings.backend;
  spec.require_gpus = settings.require_gpus;
  spec.gpu_limit = settings.ctest_gpus;
  spec.nccl_rules = settings.nccl_rules;
  spec.store = settings.store;
  spec.check = settings.check;
  spec.trace = !settings.trace.empty();
  spec.seed = settings.seed;
  spec.threads = settings.threads;
  Apply(fixture, options);
  Apply(own, options);
  spec.timeout = Scale(spec.timeout, settings.timeout_scale);
  for (const int size : options.world_sizes) {
    const std::string uneven = UnevenNodes(size, spec.nodes);
    if (options.states_sizes && !uneven.empty()) throw UsageError(uneven);
  }
  return options;
}

}  // namespace ranktest::internal
