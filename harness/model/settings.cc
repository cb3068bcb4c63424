#include "harness/model/settings.h"

#include <algorithm>
#include <limits>
#include <map>

#include "harness/model/limits.h"
#include "harness/model/value_parsing.h"

namespace ranktest::internal {
namespace {

using Text = std::string_view;

struct Flag {
  std::string name;
  std::string form;  // How the help shows the value. Empty for a boolean.
  std::string preset;
  std::string meaning;  // Empty for a flag that people do not type.
  void (*read)(Text value, Settings& settings);
};

const std::vector<Flag>& Flags() {
  static const std::vector<Flag> flags{
      {"world_sizes", "N,N,...", "2", "Sizes for tests that state none.",
       [](Text v, Settings& s) { s.world_sizes = ParseNumberList(v, 1, kMaxWorldSize); }},
      {"backend", "gloo|nccl|auto", "gloo", "auto is NCCL where the case has enough GPUs.",
       [](Text v, Settings& s) {
         s.backend = static_cast<BackendKind>(ParseChoice(v, {"gloo", "nccl", "auto"}));
       }},
      {"store", "file|tcp", "file", "The store through which ranks meet.",
       [](Text v, Settings& s) {
         s.store = static_cast<StoreKind>(ParseChoice(v, {"file", "tcp"}));
       }},
      {"launch", "fork|spawn", "fork", "Fork ranks from a template, or start the program afresh.",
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
       [](Text v, Settings& s) {
         s.output_ranks.clear();
         if (Lower(v) == "all") return;
         for (const int rank : ParseNumberList(v, 0, kMaxWorldSize - 1))
           s.output_ranks.insert(rank);
       }},
      {"log_dir", "FOLDER", "", "Write one whole log per case and rank.",
       [](Text v, Settings& s) { s.log_dir = v; }},
      {"check", "", "on", "Look for mismatches, deadlocks and misuse in communication.",
       [](Text v, Settings& s) { s.check = ParseBool(v); }},
      {"nccl_rules", "error|warn|off", "error",
       "What becomes of a call on Gloo that NCCL would refuse.",
       [](Text v, Settings& s) {
         s.nccl_rules = static_cast<RulesMode>(ParseChoice(v, {"error", "warn", "off"}));
       }},
      {"require_gpus", "", "off", "Too few GPUs fails a case instead of skipping it.",
       [](Text v, Settings& s) { s.require_gpus = ParseBool(v); }},
      {"trace", "FOLDER", "", "Write one Chrome-format trace per case.",
       [](Text v, Settings& s) { s.trace = v; }},
      {"help", "", "off", "Print this text.", [](Text v, Settings& s) { s.help = ParseBool(v); }},
      {"ctest_manifest", "FILE", "", "", [](Text v, Settings& s) { s.ctest_manifest = v; }},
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

void CollectFlag(const std::string& argument, GivenByName& given) {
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
  } else if (flag->form.empty()) {
    given[name] = {argument, "on"};
  } else {
    throw UsageError(spelling + " needs a value: " + spelling + "=" + flag->form);
  }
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
  for (const std::string& argument : arguments) {
    if (IsRanktestFlag(argument)) CollectFlag(argument, given);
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
    if (!flag.meaning.empty()) settings.given.push_back(FlagFor(flag.name) + "=" + value);
  }
  return settings;
}

std::string HelpText() {
  std::string text =
      "This program has distributed tests, which ranktest runs on several ranks.\n"
      "Each flag --ranktest_x is also the variable RANKTEST_X; the flag wins.\n\n";
  for (const Flag& flag : Flags()) {
    if (flag.meaning.empty()) continue;
    text += "  " + FlagFor(flag.name) + (flag.form.empty() ? "[=on|off]" : "=" + flag.form) +
            "\n      " + flag.meaning +
            " Default: " + (flag.preset.empty() ? "none" : flag.preset) + ".\n";
  }
  return text +
         "\nA duration is a number with ms, s, m or h, or a bare number of seconds.\n"
         "--help lists GoogleTest's own flags.\n";
}

}  // namespace ranktest::internal
