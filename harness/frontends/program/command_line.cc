#include "harness/frontends/program/command_line.h"

#include <algorithm>

#include "harness/runner/config/settings.h"
#include "harness/runner/config/value_parsing.h"
#include "harness/support/base/limits.h"

namespace ranktest::internal {
namespace {

using Text = std::string_view;

struct CommandOption {
  std::vector<std::string> names;
  std::string form;
  std::string meaning;
  Options (*read)(Text value);  // Null for a report.
};

int Number(Text value, int most) {
  return static_cast<int>(ParseWhole(value, 1, static_cast<std::uint64_t>(most)));
}

// "rank:call", and then `more` fields.
Options ReadFault(Text name, Text value, std::size_t more = 0) {
  const std::vector<std::string> fields = Split(value, ':');
  if (fields.size() != 2 + more)
    throw UsageError(std::string("It takes RANK:CALL") +
                     (more > 0 ? ":DURATION, as in 1:3:100ms." : ", as in 1:3."));
  const AtCall call =
      Lower(Trim(fields[1])) == "each" ? AtEachCall() : AtCall(Number(Trim(fields[1]), INT32_MAX));
  return Options(
      {.name = name,
       .numbers = {static_cast<std::int64_t>(ParseWhole(Trim(fields[0]), 0, kMaxWorldSize - 1)),
                   call.number},
       .duration = more > 0 ? ParseDuration(Trim(fields[2])) : std::chrono::milliseconds()});
}

const std::vector<CommandOption>& CommandOptions() {
  static const std::vector<CommandOption> options{
      {{"-n", "-np", "--ranks"},
       "N",
       "The number of ranks. Default: 2.",
       [](Text v) { return WorldSizes(Number(v, kMaxWorldSize)); }},
      {{"--gpus"},
       "N",
       "The GPUs that each rank adds to its node. Default: 1.",
       [](Text v) { return Gpus(Number(v, kMaxEmulatedGpus)); }},
      {{"--nodes"},
       "N",
       "Split the ranks into so many equal nodes. Default: 1.",
       [](Text v) { return Nodes(Number(v, kMaxWorldSize)); }},
      {{"--gpu-memory"},
       "MIB",
       "The size of each GPU. Without it, there is no limit.",
       [](Text v) { return GpuMemory(std::int64_t{Number(v, INT32_MAX)} << 20); }},
      {{"--kill"},
       "RANK:CALL",
       "Kill the rank before that call of NCCL or MPI. CALL may be `each`.",
       [](Text v) { return ReadFault("KillRank", v); }},
      {{"--freeze"},
       "RANK:CALL",
       "Stop the rank there, with its connections open.",
       [](Text v) { return ReadFault("FreezeRank", v); }},
      {{"--delay"},
       "RANK:CALL:DURATION",
       "Let the rank sleep there.",
       [](Text v) { return ReadFault("DelayRank", v, 1); }},
      {{"--group-timeout"},
       "DURATION",
       "A call of NCCL fails after so long.",
       [](Text v) { return GroupTimeout(ParseDuration(v)); }},
      {{"--expect-failure"},
       "REGEX",
       "Pass only if the run fails with such a message.",
       [](Text v) { return ExpectFailure(std::string(v)); }},
      {{"--report"},
       "FILE",
       "Write the result to this .xml or .json file, as GoogleTest would.",
       nullptr},
  };
  return options;
}

const CommandOption& FindOption(const std::string& name) {
  std::vector<std::string> names;
  for (const CommandOption& option : CommandOptions()) {
    if (std::ranges::count(option.names, name) > 0) return option;
    names.insert(names.end(), option.names.begin(), option.names.end());
  }
  throw UsageError("unknown option " + name + ". Did you mean " + NearestSpelling(name, names) +
                   "? The program's own arguments go after its name.");
}

void Take(const CommandOption& option, const std::string& name, const std::string& value,
          CommandLine& line) try {
  if (option.read != nullptr) {
    line.options = {line.options, option.read(option.form == "REGEX" ? value : Trim(value))};
    line.kept.insert(line.kept.end(), {name, value});
    return;
  }
  if (!Lower(value).ends_with(".xml") && !Lower(value).ends_with(".json"))
    throw UsageError("It takes a file whose name ends in .xml or .json.");
  line.reports.push_back(value);
} catch (const UsageError& error) {
  throw UsageError("bad value in " + name + " " + value + ". " + error.what());
}

}  // namespace

CommandLine ReadCommandLine(const std::vector<std::string>& words) {
  CommandLine line;
  auto word = words.begin();
  while (word != words.end() && word->starts_with('-')) {
    const std::string& whole = *word++;
    if (whole == "--") break;
    if (whole == "-h" || whole == "--help") {
      line.help = true;
    } else if (IsRanktestFlag(whole)) {
      line.flags.push_back(whole);
    } else if (whole.starts_with("-n") && whole.find_first_of("0123456789") == 2) {
      Take(FindOption("-n"), "-n", whole.substr(2), line);
    } else {
      const std::string name = whole.substr(0, whole.find('='));
      const CommandOption& option = FindOption(name);
      if (name == whole && word == words.end())
        throw UsageError(Join({name, "needs a value:", name, option.form}, " "));
      Take(option, name, name == whole ? *word++ : whole.substr(name.size() + 1), line);
    }
  }
  line.program.assign(word, words.end());
  return line;
}

std::string HelpOnOptions() {
  std::string text =
      "The status is 0 for a pass, 1 for a failure, and 2 for a wrong command line.\n\n";
  for (const CommandOption& option : CommandOptions())
    text +=
        "  " + Join(option.names, ", ") + " " + option.form + "\n      " + option.meaning + "\n";
  return text +
         "\nIt also takes the flags of test programs, which --ranktest_help lists. Here output is "
         "shown as it\n"
         "comes, and there is no deadline unless --ranktest_timeout gives one.\n";
}

}  // namespace ranktest::internal
