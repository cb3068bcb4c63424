#include "harness/frontends/shell/shell.h"

#include <algorithm>
#include <csignal>

#include "harness/runner/config/settings.h"
#include "harness/runner/config/value_parsing.h"
#include "harness/runner/report/alike_ranks.h"
#include "harness/runner/report/printable.h"
#include "harness/support/base/limits.h"

namespace ranktest::internal {
namespace {

namespace fs = std::filesystem;

constexpr const char* kCommands =
    "%ranks 0,2       runs the cell that follows on these ranks\n"
    "%load PATH...    loads shared libraries on all ranks, and looks for headers in folders\n"
    "%calls           shows each rank's latest calls\n"
    "%restart         gives fresh ranks. It takes -n and --gpu, as the shell does\n"
    "%help            shows this\n";

std::atomic<bool> interrupted{false};

// The workers are beside this program in a build, and elsewhere once it is installed.
fs::path FindHome() {
  const fs::path own = fs::read_symlink("/proc/self/exe").parent_path();
  return fs::exists(own / "cell_flags.txt") ? own : (own / RANKTEST_SHELL_HOME).lexically_normal();
}

std::string FoldValues(const std::map<int, std::string>& values) {
  std::string text;
  for (const auto& [value, ranks] : GroupByText(values)) {
    if (!value.empty()) text += PrefixLines(value, "[" + NameRanks(ranks) + "] ");
  }
  return text;
}

}  // namespace

ShellOptions TakeShellOptions(std::vector<std::string>& arguments) {
  ShellOptions options;
  options.gpu = std::erase(arguments, "--gpu") > 0;
  const auto flag =
      std::ranges::find_if(arguments, [](const std::string& a) { return a.starts_with("-n"); });
  if (flag == arguments.end()) return options;
  const bool is_apart = *flag == "-n" && flag + 1 != arguments.end();
  const std::string count = is_apart ? flag[1] : flag->substr(flag->starts_with("-n=") ? 3 : 2);
  try {
    options.ranks = static_cast<int>(ParseWhole(count, 1, kMaxWorldSize));
  } catch (const UsageError& error) {
    throw UsageError("bad value '" + count + "' for -n. " + error.what());
  }
  arguments.erase(flag, flag + (is_apart ? 2 : 1));
  return options;
}

Shell::Shell(ShellOptions options, ShellRanks::Print print)
    : options_(options),
      print_(std::move(print)),
      home_(FindHome()),
      compiler_(home_, options.gpu),
      scope_(compiler_.prelude()) {
  struct sigaction action{};
  action.sa_handler = [](int) { interrupted = true; };
  sigaction(SIGINT, &action, nullptr);
}

RankSet Shell::AllRanks() const {
  RankSet all;
  for (int rank = 0; rank < options_.ranks; ++rank) all.insert(rank);
  return all;
}

Shell::Result Shell::Start() try {
  Result result;
  if (!ranks_) {
    ranks_.emplace(home_ / (options_.gpu ? "ranktest_shell_gpu_worker" : "ranktest_shell_worker"),
                   options_.ranks, folder_.path(), print_, interrupted);
    Take(ranks_->AwaitStart(), result);
    for (const fs::path& library : libraries_) {
      if (ranks_) Take(ranks_->Run(library, "", AllRanks()), result);
    }
  }
  compiler_.Prepare(print_);
  return result;
} catch (const std::exception& error) {
  return {true, "ranktest-shell: " + std::string(error.what()) + "\n"};
}

Shell::Result Shell::Run(const std::string& cell, int number) try {
  interrupted = false;
  Result result = Start();
  if (!result.failed)
    result = Obey(ReplaceAll(cell, "\r\n", "\n"), "cell " + std::to_string(number));
  result.report = WithoutCellScopes(result.report);
  return result;
} catch (const std::exception& error) {
  return {true, "ranktest-shell: " + std::string(error.what()) + "\n"};
}

Shell::Result Shell::End() {
  if (!ranks_) return {};
  interrupted = false;
  const ShellRanks::Reply reply = ranks_->Run("", "", AllRanks());
  ranks_.reset();
  return {reply.failed, WithoutCellScopes(reply.report)};
}

Shell::Result Shell::Obey(const std::string& cell, const std::string& name) {
  const std::size_t start = std::min(cell.find_first_not_of(" \t\n"), cell.size());
  if (cell[start] != '%') return RunCode(cell, name, AllRanks());
  const std::size_t after = std::min(cell.find_first_of(" \t\n", start), cell.size());
  const std::string command = Lower(cell.substr(start, after - start));
  const std::size_t end = std::min(cell.find('\n', start), cell.size());
  if (command == "%ranks") {
    const std::size_t code = std::min(cell.find_first_not_of("0123456789,- \t", after), end);
    try {
      const std::vector<int> ranks =
          ParseNumberList(Trim(cell.substr(after, code - after)), 0, options_.ranks - 1);
      return RunCode(std::string(cell).replace(start, code - start, code - start, ' '), name,
                     {ranks.begin(), ranks.end()});
    } catch (const UsageError& error) {
      throw UsageError("bad ranks after %ranks. " + std::string(error.what()));
    }
  }
  const std::string rest = cell.substr(after, end - after);
  Result result;
  if (command == "%load") {
    result = Load(rest);
  } else if (command == "%restart") {
    std::vector<std::string> words =
        Trim(rest).empty() ? std::vector<std::string>() : ParseWords(rest);
    const ShellOptions options = words.empty() ? options_ : TakeShellOptions(words);
    if (!words.empty()) throw UsageError("%restart takes only -n and --gpu.");
    result = Restart(options);
  } else if (command == "%calls" && ranks_) {
    Take(ranks_->ListCalls(), result);
    result.value =
        result.report.empty() ? "No rank has made a call yet.\n" : std::exchange(result.report, "");
  } else if (command == "%help") {
    result.value = kCommands;
  } else {
    throw UsageError("there is no command " + command + ". These are all:\n" +
                     std::string(Trim(kCommands)));
  }
  if (result.failed || Trim(cell.substr(end)).empty()) return result;
  // A notebook's cell may go on after a command.
  print_(result.report + result.value);
  return Obey(
      std::string(static_cast<std::size_t>(std::ranges::count(cell.substr(0, end), '\n')), '\n') +
          cell.substr(end),
      name);
}

std::vector<CellPart> Shell::Parse(const std::string& code, const std::string& name) const {
  ParsedCell parsed = ParseCell(code, name, scope_.Context({}), compiler_.flags());
  // To the parser, a name that is defined again has two meanings.
  const std::set<std::string> known = scope_.Names();
  std::set<std::string> again;
  for (const CellPart& part : parsed.parts)
    std::ranges::copy_if(part.names, std::inserter(again, again.end()),
                         [&](const std::string& n) { return known.contains(n); });
  if (parsed.has_errors && !again.empty())
    parsed = ParseCell(code, name, scope_.Context(again), compiler_.flags());
  return std::move(parsed.parts);
}

Shell::Result Shell::RunCode(const std::string& code, const std::string& name,
                             const RankSet& ranks) {
  const std::vector<CellPart> parts = Parse(code, name);
  if (const std::string obstacle = scope_.Obstacle(parts, ranks); !obstacle.empty())
    throw std::runtime_error(obstacle);
  std::vector<Piece> pieces = scope_.Cut(parts);
  const auto library = [this](const Piece& piece) {
    return folder_.path() / (piece.entry() + ".so");
  };
  // Nothing runs unless all of it compiles.
  CellScope planned = scope_;
  for (Piece piece : pieces) {
    if (std::string errors = compiler_.Compile(planned.SourceOf(piece), library(piece));
        !errors.empty())
      return {true, std::move(errors)};
    piece.made[0] = piece.CountVariables();
    planned.Add(std::move(piece));
  }
  if (interrupted) return {true, "Interrupted before the cell ran.\n"};
  Result result;
  for (Piece& piece : pieces) {
    if (!ranks_) break;
    const ShellRanks::Reply reply = ranks_->Run(library(piece), piece.entry(), ranks);
    piece.made = reply.variables;
    const bool is_whole = std::ranges::all_of(
        piece.made, [&](const auto& made) { return made.second == piece.CountVariables(); });
    scope_.Add(std::move(piece));
    Take(reply, result);
    if (!is_whole || reply.failed) break;
  }
  return result;
}

Shell::Result Shell::Load(const std::string& paths) {
  if (Trim(paths).empty()) throw UsageError("%load takes shared libraries and include folders.");
  Result result;
  for (const std::string& word : ParseWords(paths)) {
    const fs::path path = fs::absolute(word);
    if (!fs::exists(path)) throw UsageError("there is no file or folder " + word + ".");
    if (path.extension() == ".a")
      throw UsageError(word + " is a static library. Build it as a shared one.");
    if (fs::is_directory(path)) {
      compiler_.AddIncludeFolder(path);
    } else if (ranks_ && !result.failed) {
      Take(ranks_->Run(path, "", AllRanks()), result);
      if (!result.failed) libraries_.push_back(path);
    }
  }
  return result;
}

Shell::Result Shell::Restart(const ShellOptions& options) {
  const Result end = End();
  const std::string lost = DropRanks();
  if (std::exchange(options_, options).gpu != options.gpu) {
    // All else was compiled against other headers.
    compiler_ = CellCompiler(home_, options.gpu);
    scope_.Forget();
    libraries_.clear();
  }
  const Result start = Start();
  return {end.failed || start.failed, end.report + start.report, lost};
}

void Shell::Take(const ShellRanks::Reply& reply, Result& result) {
  result.failed = result.failed || reply.failed || reply.lost;
  result.report += reply.report;
  result.value = FoldValues(reply.values);
  if (reply.lost) result.report += "\n" + DropRanks();
}

std::string Shell::DropRanks() {
  ranks_.reset();
  const std::vector<std::string> lost = scope_.DropVariables();
  return "The next cell gets fresh ranks. " +
         (lost.empty()
              ? "No variable was lost."
              : "Lost with the old ones: " + Join(lost, ", ") + ". Other definitions remain.") +
         "\n";
}

}  // namespace ranktest::internal
