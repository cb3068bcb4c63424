#include "harness/runner/config/settings.h"

#include <algorithm>
#include <limits>
#include <map>

#include "harness/runner/config/value_parsing.h"
#include "harness/support/base/limits.h"

namespace ranktest::internal {
namespace {

using Text = std::string_view;

struct Flag {
  std::string name;
  std::string form;  // How the help shows the value. Empty for a boolean.
  std::string preset;
  std::string meaning;  // Empty for a flag that people do not type.
  void (*read)(Text value, Settings& settings);
  bool in_rerun = true;
};

constexpr bool kNotInRerun = false;

RankSet ParseRanks(Text value) {
  if (Lower(value) == "all") return {};
  const std::vector<int> ranks = ParseNumberList(value, 0, kMaxWorldSize - 1);
  return {ranks.begin(), ranks.end()};
}

void ReadJobs(Text value, Settings& settings) {
  try {
    settings.jobs = Lower(value) == "auto" ? 0 : static_cast<int>(ParseWhole(value, 1, 1024));
  } catch (const UsageError&) {
    throw UsageError("It takes auto, or a whole number from 1 to 1024.");
  }
}

void ReadJitter(Text value, Settings& settings) {
  const std::string word = Lower(value);
  settings.jitter = word == "random" ? JitterMode::kRandom : JitterMode::kOff;
  if (word == "random" || word == "off") return;
  try {
    settings.jitter_seed = ParseWhole(value, 0, std::numeric_limits<std::uint64_t>::max());
    settings.jitter = JitterMode::kSeeded;
  } catch (const UsageError&) {
    throw UsageError("It takes random, off, or a whole number as the seed.");
  }
}

const std::vector<Flag>& Flags() {
  static const std::vector<Flag> flags{
      {"world_sizes", "N,N,...", "2", "Sizes for tests that state none.",
       [](Text v, Settings& s) { s.world_sizes = ParseNumberList(v, 1, kMaxWorldSize); }},
      {"gpus", "N", "",
       "The GPUs of each rank, for tests that state none. Without it a rank has 1, and a plain "
       "test 2.",
       [](Text v, Settings& s) {
         if (!v.empty()) s.gpus = static_cast<int>(ParseWhole(v, 1, kMaxEmulatedGpus));
       }},
      {"backend", "gloo|nccl|auto|emulated", "gloo",
       "auto is NCCL where the case has enough GPUs. With emulated GPUs, auto and the "
       "default are emulated.",
       [](Text v, Settings& s) {
         s.backend = static_cast<BackendKind>(ParseChoice(v, {"gloo", "nccl", "auto", "emulated"}));
       }},
      {"store", "file|tcp", "file", "The store through which ranks meet.",
       [](Text v, Settings& s) {
         s.store = static_cast<StoreKind>(ParseChoice(v, {"file", "tcp"}));
       }},
      {"launch", "fork|spawn", "fork",
       "Fork ranks from a fork server, or start the program afresh.",
       [](Text v, Settings& s) {
         s.launch = static_cast<LaunchKind>(ParseChoice(v, {"fork", "spawn"}));
       }},
      {"timeout", "DURATION", "60s", "The deadline for tests that state none.",
       [](Text v, Settings& s) { s.timeout = ParseDuration(v); }},
      {"timeout_scale", "FACTOR", "1", "A factor on every deadline.",
       [](Text v, Settings& s) { s.timeout_scale = ParseFactor(v); }},
      {"seed", "N", "0", "Rank r seeds libtorch with seed + r.",
       [](Text v, Settings& s) {
         s.seed = ParseWhole(v, 0, std::numeric_limits<std::uint64_t>::max());
       }},
      {"threads", "N", "1", "OpenMP and MKL threads per rank, unless the environment sets them.",
       [](Text v, Settings& s) { s.threads = static_cast<int>(ParseWhole(v, 1, 4096)); }},
      {"output", "failed|all|none", "failed", "Show what ranks print: on failure, live, or never.",
       [](Text v, Settings& s) {
         s.output = static_cast<OutputMode>(ParseChoice(v, {"failed", "all", "none"}));
       }},
      {"output_ranks", "N,N,...|all", "all", "Whose output is shown.",
       [](Text v, Settings& s) { s.output_ranks = ParseRanks(v); }},
      {"log_dir", "FOLDER", "", "Write one whole log per case and rank.",
       [](Text v, Settings& s) { s.log_dir = v; }},
      {"check", "", "on", "Look for mismatches, deadlocks and misuse in communication.",
       [](Text v, Settings& s) { s.check = ParseBool(v); }},
      {"leaks", "", "off",
       "Fail a case that never frees memory of an emulated GPU or an NCCL communicator.",
       [](Text v, Settings& s) { s.leaks = ParseBool(v); }},
      {"nccl_rules", "error|warn|off", "error",
       "What becomes of a call on Gloo that NCCL would refuse.",
       [](Text v, Settings& s) {
         s.nccl_rules = static_cast<RulesMode>(ParseChoice(v, {"error", "warn", "off"}));
       }},
      {"warnings", "show|error|off", "show",
       "What becomes of code that is suspicious but may be right.",
       [](Text v, Settings& s) {
         s.warnings = static_cast<WarningsMode>(ParseChoice(v, {"show", "error", "off"}));
       }},
      {"suppressions", "FILE", "",
       "Findings that fail no case, a line each, as in race:jacobi.cu:274.",
       [](Text v, Settings& s) {
         if (!v.empty())
           s.suppressions = std::make_shared<Suppressions>(ReadSuppressions(std::string(v)));
       }},
      {"require_gpus", "", "off", "Too few GPUs fails a case instead of skipping it.",
       [](Text v, Settings& s) { s.require_gpus = ParseBool(v); }},
      {"share_gpus", "", "off", "Where there are too few real GPUs, several ranks use one.",
       [](Text v, Settings& s) { s.share_gpus = ParseBool(v); }},
      {"jobs", "N|auto", "1", "Cases side by side. auto counts their ranks against the cores.",
       ReadJobs, kNotInRerun},
      {"reuse", "", "off", "Keep ranks and their group from one passing case to the next.",
       [](Text v, Settings& s) { s.reuse = ParseBool(v); }, kNotInRerun},
      {"retries", "N", "0", "Run a failed case again up to N times. If it passes, it is flaky.",
       [](Text v, Settings& s) { s.retries = static_cast<int>(ParseWhole(v, 0, 1000)); },
       kNotInRerun},
      {"last_failed", "", "off", "Run only the tests that failed last time.",
       [](Text v, Settings& s) { s.last_failed = ParseBool(v); }, kNotInRerun},
      {"state_dir", "FOLDER", "", "Keep the list of failed tests here, not beside the program.",
       [](Text v, Settings& s) { s.state_dir = v; }, kNotInRerun},
      {"trace", "FOLDER", "", "Write one Chrome-format trace per case.",
       [](Text v, Settings& s) { s.trace = v; }},
      {"jitter", "SEED|random|off", "off", "Delay calls and their completions, to shake out races.",
       ReadJitter, kNotInRerun},
      {"explore", "N", "", "Run each case under up to N controlled schedules, whatever it states.",
       [](Text v, Settings& s) {
         if (!v.empty()) s.explore = static_cast<int>(ParseWhole(v, 0, kMaxSchedules));
       },
       kNotInRerun},
      {"schedule", "TOKEN", "", "Replay the schedule that a rerun line names.",
       [](Text v, Settings& s) { s.schedule = ParseSchedule(v); }, kNotInRerun},
      {"at_call", "N", "", "Run a test with AtEachCall() for this call alone.",
       [](Text v, Settings& s) {
         s.at_call = v.empty() ? 0 : static_cast<int>(ParseWhole(v, 1, INT32_MAX));
       },
       kNotInRerun},
      {"debug", "N,N,...|all|off", "off", "Debug these ranks, with every deadline off.",
       [](Text v, Settings& s) { s.debug_ranks = Lower(v) == "off" ? RankSet() : ParseRanks(v); },
       kNotInRerun},
      {"debug_mode", "start|failure|wait", "start",
       "Start gdb at the test body or at the first failure, or wait for your own debugger.",
       [](Text v, Settings& s) {
         s.debug = static_cast<DebugMode>(ParseChoice(v, {"start", "failure", "wait"}));
       },
       kNotInRerun},
      {"wrapper", "COMMAND", "", "Run ranks under this program. {rank} stands for the rank.",
       [](Text v, Settings& s) { s.wrapper = ParseWords(v); }},
      {"wrapper_ranks", "N,N,...|all", "all", "Which ranks the wrapper runs.",
       [](Text v, Settings& s) { s.wrapper_ranks = ParseRanks(v); }},
      {"cluster", "", "off", "This process is one slot of a torchrun, mpirun or srun job.",
       [](Text v, Settings& s) { s.cluster = ParseBool(v); }, kNotInRerun},
      {"cluster_port", "PORT|auto", "auto", "Where slot 0 listens. auto follows from MASTER_PORT.",
       [](Text v, Settings& s) {
         s.cluster_port = Lower(v) == "auto" ? 0 : static_cast<int>(ParseWhole(v, 1, 65535));
       },
       kNotInRerun},
      {"cluster_timeout", "DURATION", "5m", "How long slots wait for each other at the start.",
       [](Text v, Settings& s) { s.cluster_timeout = ParseDuration(v); }, kNotInRerun},
      {"cluster_token", "TEXT", "", "Admit only slots that know this text.",
       [](Text v, Settings& s) { s.cluster_token = v; }, kNotInRerun},
      {"shared_dir", "FOLDER", "", "A folder that every machine of the cluster sees.",
       [](Text v, Settings& s) { s.shared_dir = v; }, kNotInRerun},
      {"help", "", "off", "Print this text.", [](Text v, Settings& s) { s.help = ParseBool(v); }},

      {"ctest_manifest", "FILE", "", "", [](Text v, Settings& s) { s.ctest_manifest = v; }},
      {"ctest_parameter", "DIGEST", "", "", [](Text v, Settings& s) { s.ctest_parameter = v; }},
      {"ctest_gpus", "N", "", "",
       [](Text v, Settings& s) {
         s.ctest_gpus = v.empty() ? -1 : static_cast<int>(ParseWhole(v, 0, kMaxWorldSize));
       }},
      {"ctest_case", "", "off", "", [](Text v, Settings& s) { s.ctest_case = ParseBool(v); }},
  };
  return flags;
}

constexpr Text kFlagPrefix = "--ranktest_";
constexpr Text kVariablePrefix = "RANKTEST_";

std::vector<std::string> PublicNames() {
  std::vector<std::string> names;
  for (const Flag& flag : Flags()) {
    if (!flag.meaning.empty()) names.push_back(flag.name);
  }
  return names;
}

const Flag* FindFlag(Text name) {
  const auto found = std::ranges::find(Flags(), name, &Flag::name);
  return found == Flags().end() ? nullptr : &*found;
}

std::string FlagFor(const std::string& name) { return std::string(kFlagPrefix) + name; }

std::string VariableFor(std::string name) {
  for (char& c : name) {
    if (c != '_') c = static_cast<char>(c - 'a' + 'A');
  }
  return std::string(kVariablePrefix) + name;
}

struct Given {
  std::string spelling;  // As the user wrote it, for messages.
  std::string value;
};
using GivenByName = std::map<std::string, Given>;

void CollectVariable(const std::string& entry, GivenByName& given) {
  const std::size_t equals = entry.find('=');
  if (!entry.starts_with(kVariablePrefix) || equals == std::string::npos) return;
  const std::string variable = entry.substr(0, equals);
  const std::string value(Trim(Text(entry).substr(equals + 1)));
  if (value.empty()) return;
  const std::string name = Lower(variable.substr(kVariablePrefix.size()));
  const std::string nearest = NearestSpelling(name, PublicNames());
  if (name == nearest) {
    given[name] = {entry, value};
  } else if (EditDistance(name, nearest) <= (nearest.size() > 6 ? 2U : 1U)) {
    // Other names are left alone: scripts around the tests may use the prefix too.
    throw UsageError("unknown variable " + variable + ". Did you mean " + VariableFor(nearest) +
                     "?");
  }
}

// `next` is the argument after it, or nothing.
void CollectFlag(const std::string& argument, const std::string& next, GivenByName& given) {
  const std::size_t equals = argument.find('=');
  const std::string spelling = argument.substr(0, equals);
  const std::string name = spelling.substr(std::min(kFlagPrefix.size(), spelling.size()));
  const Flag* const flag = spelling.starts_with(kFlagPrefix) ? FindFlag(name) : nullptr;
  if (flag == nullptr) {
    throw UsageError("unknown flag " + spelling + ". Did you mean " +
                     FlagFor(NearestSpelling(Lower(name), PublicNames())) +
                     "?\nThe flags are: " + Join(PublicNames(), ", ") + ".");
  }
  if (equals != std::string::npos) {
    given[name] = {argument, std::string(Trim(Text(argument).substr(equals + 1)))};
  } else if (flag->form.empty() && (IsBool(next) || next.starts_with('='))) {
    const std::string value = next.substr(next.starts_with('=') ? 1 : 0);
    throw UsageError("the value of " + spelling + " must follow an equals sign, with no space: " +
                     spelling + "=" + (value.empty() ? "on|off" : value));
  } else if (flag->form.empty()) {
    given[name] = {argument, "on"};
  } else {
    throw UsageError(spelling + " needs a value: " + spelling + "=" + flag->form);
  }
}

void JoinCluster(const GivenByName& given, Settings& settings) {
  const std::map<std::string, bool> unfit{{"jobs", settings.jobs != 1},
                                          {"reuse", settings.reuse},
                                          {"last_failed", settings.last_failed}};
  for (const auto& [name, is_set] : unfit) {
    if (is_set) {
      throw UsageError(given.at(name).spelling +
                       " does not work with --ranktest_cluster, where all slots "
                       "run the same cases one at a time, on fresh ranks.");
    }
  }
  if (settings.debug == DebugMode::kStart || settings.debug == DebugMode::kFailure) {
    throw UsageError(
        "the ranks of a cluster have no terminal for gdb. Add --ranktest_debug_mode=wait, and "
        "attach to them.");
  }
  if (!settings.slot.problem.empty()) throw UsageError(settings.slot.problem);
  if (settings.cluster_port != 0) settings.slot.port = settings.cluster_port;
  if (!given.contains("world_sizes")) settings.world_sizes = {settings.slot.size};
  if (!given.contains("store")) settings.store = StoreKind::kTcp;
  // The rerun line is for one machine.
  for (const std::string& flag :
       {"world_sizes=" + std::to_string(settings.slot.size), std::string("store=tcp")}) {
    if (!given.contains(flag.substr(0, flag.find('=')))) settings.given.push_back(FlagFor(flag));
  }
}

// What follows from several flags together.
void Reconcile(const GivenByName& given, Settings& settings) {
  const auto debug = given.find("debug");
  if (debug != given.end() ? Lower(debug->second.value) == "off" : !given.contains("debug_mode")) {
    settings.debug = DebugMode::kOff;
  }
  if (settings.debug != DebugMode::kOff) {
    settings.jobs = 1;
    settings.reuse = false;
    settings.retries = 0;
    if (!given.contains("output")) settings.output = OutputMode::kAll;
  }
  if (!settings.wrapper.empty()) settings.reuse = false;
  if (given.contains("wrapper_ranks") && settings.wrapper.empty()) {
    throw UsageError("wrapper_ranks needs --ranktest_wrapper=COMMAND.");
  }
  if (settings.cluster) JoinCluster(given, settings);
}

}  // namespace

bool IsRanktestFlag(std::string_view argument) {
  const std::size_t dashes = argument.find_first_not_of('-');
  return (dashes == 1 || dashes == 2) && Lower(argument.substr(dashes)).starts_with("ranktest");
}

Settings ReadSettings(const std::vector<std::string>& arguments,
                      const std::vector<std::string>& environment) {
  GivenByName given;
  for (const std::string& entry : environment) CollectVariable(entry, given);
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    if (IsRanktestFlag(arguments[i]))
      CollectFlag(arguments[i], i + 1 < arguments.size() ? arguments[i + 1] : "", given);
  }

  Settings settings;
  for (const Flag& flag : Flags()) {
    flag.read(flag.preset, settings);
    const auto found = given.find(flag.name);
    if (found == given.end()) continue;
    const auto& [spelling, value] = found->second;
    try {
      flag.read(value, settings);
    } catch (const UsageError& error) {
      throw UsageError("bad value in " + spelling + ". " + error.what());
    }
    if (!flag.meaning.empty() && flag.in_rerun)
      settings.given.push_back(FlagFor(flag.name) + "=" + value);
  }
  Variables variables = ByName(environment);
  settings.slot = ReadSlotIdentity(variables);
  if (variables["GITHUB_ACTIONS"] == "true")
    settings.github_workspace = variables["GITHUB_WORKSPACE"] + "/";
  Reconcile(given, settings);
  return settings;
}

bool IsGiven(const Settings& settings, const std::string& name) {
  return std::ranges::any_of(settings.given, [&](const std::string& flag) {
    return flag.starts_with(FlagFor(name) + "=");
  });
}

std::string HelpText() {
  std::string text = "Each flag --ranktest_x is also the variable RANKTEST_X; the flag wins.\n\n";
  for (const Flag& flag : Flags()) {
    if (flag.meaning.empty()) continue;
    text += "  " + FlagFor(flag.name) + (flag.form.empty() ? "[=on|off]" : "=" + flag.form) +
            "\n      " + flag.meaning +
            " Default: " + (flag.preset.empty() ? "none" : flag.preset) + ".\n";
  }
  return text + "\nA duration is a number with ms, s, min or h, or a bare number of seconds.\n";
}

}  // namespace ranktest::internal
