// ranktest-shell: cells from a terminal, a pipe or a file.

#include <histedit.h>
#include <unistd.h>

#include <clocale>
#include <deque>
#include <fstream>
#include <iostream>

#include "harness/frontends/shell/cell_splitter.h"
#include "harness/frontends/shell/shell.h"
#include "harness/runner/config/settings.h"

namespace ranktest::internal {
namespace {

constexpr const char* kUsage = R"(Usage: ranktest-shell [-n RANKS] [--gpu] [FILE]

Runs the C++ that you type on several ranks, which have ranktest::Group(), libtorch and GoogleTest's
assertions. Leave the semicolon off an expression to see its value. %help lists the commands.

  -n RANKS   how many. The default is 2.
  --gpu      gives each an emulated GPU.
  FILE       takes the cells from it. From a file or a pipe, the status is 1 if any cell has failed,
             or has left a call, a group or a comparison open.
)";

void Print(const std::string& text) { std::cout << text << std::flush; }

// True if it has passed.
bool Show(const Shell::Result& result) {
  Print(result.value + result.report);
  return !result.failed;
}

bool RunAll(Shell& shell, std::istream& input, bool can_look_ahead) {
  bool passed = true;
  int number = 0;
  std::string cell;
  std::deque<std::string> ahead;
  // A program that feeds a pipe may be waiting for the answer.
  const auto peek = [&]() -> std::optional<std::string> {
    std::string line;
    while ((ahead.empty() || Trim(ahead.back()).empty()) &&
           (can_look_ahead || input.rdbuf()->in_avail() > 0 || WaitReadable(STDIN_FILENO, {})) &&
           std::getline(input, line))
      ahead.push_back(line);
    return ahead.empty() ? std::nullopt : std::optional(ahead.back());
  };
  for (std::string line; !ahead.empty() || std::getline(input, line);) {
    if (!ahead.empty()) {
      line = ahead.front();
      ahead.pop_front();
    }
    if (number == 0 && cell.empty() && line.starts_with("\xEF\xBB\xBF")) line.erase(0, 3);
    cell += line + "\n";
    if (!IsWholeCell(cell, peek())) continue;
    if (const std::string whole = std::exchange(cell, ""); HasCode(whole))
      passed = Show(shell.Run(whole, ++number)) && passed;
  }
  if (HasCode(cell)) passed = Show(shell.Run(cell, ++number)) && passed;
  return Show(shell.End()) && passed;
}

class Terminal {
 public:
  Terminal() : editor_(el_init("ranktest-shell", stdin, stdout, stderr)), history_(history_init()) {
    constexpr int kMostLines = 1000;
    history(history_, &event_, H_SETSIZE, kMostLines);
    history(history_, &event_, H_LOAD, history_file_.c_str());
    el_set(editor_, EL_CLIENTDATA, this);
    el_set(editor_, EL_EDITOR, "emacs");
    el_set(editor_, EL_HIST, history, history_);
    el_set(
        editor_, EL_PROMPT, +[](EditLine* editor) {
          Terminal* self = nullptr;
          el_get(editor, EL_CLIENTDATA, &self);
          return self->prompt_.c_str();
        });
  }
  Terminal(const Terminal&) = delete;
  Terminal& operator=(const Terminal&) = delete;
  ~Terminal() {
    history_end(history_);
    el_end(editor_);
  }

  // Nothing after Ctrl-D. Ctrl-C starts the cell afresh.
  std::optional<std::string> ReadCell(int number) {
    std::string cell;
    while (!HasCode(cell) || !IsWholeCell(cell, std::nullopt)) {
      if (!HasCode(cell)) cell.clear();
      prompt_ = "cell " + std::to_string(number) + "> ";
      if (!cell.empty()) prompt_ = std::string(prompt_.size() - 4, ' ') + "... ";
      // Before the prompt shows, so that keys typed at once are not lost.
      el_set(editor_, EL_PREP_TERM, 1);
      int count = 0;
      errno = 0;
      const char* const line = el_gets(editor_, &count);
      if (line == nullptr) {
        const bool is_end = errno != EINTR;
        Print("\n");
        if (is_end) return std::nullopt;
        cell.clear();
        continue;
      }
      cell += line;
      if (Trim(line).empty()) continue;
      history(history_, &event_, H_ENTER, line);
      history(history_, &event_, H_SAVE, history_file_.c_str());
    }
    return cell;
  }

 private:
  EditLine* editor_;
  History* history_;
  HistEvent event_{};
  // libedit's own format, which names its version.
  std::string history_file_ = ShellCacheDir() / "history";
  std::string prompt_;
};

int Main(std::vector<std::string> arguments) {
  if (std::erase(arguments, "--help") + std::erase(arguments, "-h") > 0) {
    Print(kUsage);
    return 0;
  }
  const ShellOptions options = TakeShellOptions(arguments);
  if (arguments.size() > 1 || (!arguments.empty() && arguments[0].starts_with('-')))
    throw UsageError("unknown argument " + arguments.back() + ".\n" + kUsage);
  std::ifstream file;
  if (!arguments.empty()) {
    if (!std::filesystem::is_directory(arguments[0])) file.open(arguments[0]);
    if (!file.is_open()) throw UsageError("cannot read " + arguments[0] + ".");
  }
  Shell shell(options, Print);
  if (!Show(shell.Start())) return 1;
  if (file.is_open()) return RunAll(shell, file, true) ? 0 : 1;
  if (isatty(STDIN_FILENO) == 0) return RunAll(shell, std::cin, false) ? 0 : 1;

  Print("Each cell runs on " + Count(static_cast<std::uint64_t>(options.ranks), "rank") +
        ". %help lists the commands, and Ctrl-D leaves.\n");
  Terminal terminal;
  for (int number = 1; const std::optional<std::string> cell = terminal.ReadCell(number); ++number)
    Show(shell.Run(*cell, number));
  Show(shell.End());
  return 0;
}

}  // namespace
}  // namespace ranktest::internal

int main(int argc, char** argv) try {
  std::setlocale(LC_CTYPE, "");
  // So that std::cin can say whether it has more.
  std::ios::sync_with_stdio(false);
  return ranktest::internal::Main({argv + 1, argv + argc});
} catch (const std::exception& error) {
  std::cerr << "ranktest-shell: " << error.what() << "\n";
  return 2;
}
