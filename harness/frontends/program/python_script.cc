#include "harness/frontends/program/python_script.h"

#include <unistd.h>

#include <filesystem>

#include "harness/runner/config/settings.h"
#include "harness/support/os/program.h"

namespace ranktest::internal {
namespace {

bool IsPython(const std::string& file) {
  constexpr std::string_view kName = "python";
  return file.starts_with(kName) &&
         file.find_first_not_of("0123456789.", kName.size()) == std::string::npos;
}

constexpr const char* kStart = R"(
import importlib.util, os, sys
if not getattr(importlib.util.find_spec("ranktest"), "origin", None):
    print("ranktest-run: a Python script needs ranktest's package. Install it with:",
          sys.executable, "-m pip install FOLDER_OF_RANKTEST", file=sys.stderr)
    sys.exit(2)
os.execv(sys.executable, [sys.executable, "-m", "ranktest", *sys.argv[1:]])
)";

}  // namespace

void HandOverIfPython(const std::vector<std::string>& words,
                      const std::vector<std::string>& program) {
  if (program.empty()) return;
  const std::string file = std::filesystem::path(program.front()).filename();
  if (!IsPython(file) && !Lower(file).ends_with(".py")) return;
  const std::string name = IsPython(file) ? program.front() : "python3";
  const std::string python = FindProgram(name);
  if (python.empty()) throw UsageError("there is no program " + name + ".");

  std::vector<std::string> command{python, "-c", kStart};
  command.insert(command.end(), words.begin(), words.end() - std::ssize(program));
  if (command.back() == "--") command.pop_back();
  command.insert(command.end(), program.begin() + (IsPython(file) ? 1 : 0), program.end());
  std::vector<char*> pointers(command.size() + 1);
  for (std::size_t i = 0; i < command.size(); ++i) pointers[i] = command[i].data();
  execv(python.c_str(), pointers.data());
  throw UsageError("cannot start " + python + ": " + std::generic_category().message(errno) + ".");
}

}  // namespace ranktest::internal
