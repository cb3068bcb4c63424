#include "harness/frontends/program/program_file.h"

#include <fcntl.h>
#include <link.h>
#include <unistd.h>

#include <cstring>
#include <filesystem>
#include <fstream>

#include "harness/runner/config/settings.h"
#include "harness/support/os/environment.h"
#include "harness/support/os/program.h"

namespace ranktest::internal {
namespace {

namespace fs = std::filesystem;
using FileHeader = ElfW(Ehdr);

template <typename T>
T ReadAt(std::istream& file, std::uint64_t offset) {
  T value{};
  file.clear();
  file.seekg(static_cast<std::streamoff>(offset))
      .read(reinterpret_cast<char*>(&value), sizeof value);
  return value;
}

void CheckBinary(const std::string& name, std::istream& file) {
  const auto header = ReadAt<FileHeader>(file, 0);
  if (std::memcmp(static_cast<const void*>(header.e_ident), ELFMAG, SELFMAG) != 0)
    throw UsageError(
        name +
        " is neither a program nor a script. A script begins with a line such as #!/bin/sh.");
  std::ifstream own("/proc/self/exe", std::ios::binary);
  if (header.e_machine != ReadAt<FileHeader>(own, 0).e_machine)
    throw UsageError(name + " was built for another kind of processor.");
  for (std::uint64_t i = 0; i < header.e_phnum; ++i) {
    if (ReadAt<ElfW(Phdr)>(file, header.e_phoff + i * header.e_phentsize).p_type == PT_INTERP)
      return;
  }
  throw UsageError(name +
                   " is a static program, or no program at all, so nothing can be loaded into it. "
                   "Link it without -static.");
}

void CheckInterpreter(const std::string& name, const std::string& first_line) {
  if (first_line.ends_with('\r'))
    throw UsageError(name +
                     " has the line ends of Windows, with which Linux cannot start a script.");
  const std::string interpreter =
      Split(ReplaceAll(std::string(Trim(first_line.substr(2))), "\t", " ") + " ", ' ').front();
  if (access(interpreter.c_str(), X_OK) != 0)
    throw UsageError(name + " is a script for " + interpreter + ", and there is no such program.");
}

}  // namespace

void CheckProgram(const std::string& name) {
  std::error_code error;
  const bool is_path = Contains(name, "/");
  const std::string path = is_path ? name : FindProgram(name);
  if (!is_path && path.empty()) {
    throw UsageError(
        "there is no program " + name + " on PATH." +
        (fs::is_regular_file(name, error) ? " For the one in this folder, write ./" + name : ""));
  }
  if (!fs::exists(path, error)) throw UsageError("there is no file " + name + ".");
  if (!fs::is_regular_file(path, error)) throw UsageError(name + " is not a regular file.");
  if (access(path.c_str(), X_OK) != 0)
    throw UsageError(name + " may not be executed. Allow that with chmod +x.");
  if ((fs::status(path, error).permissions() & (fs::perms::set_uid | fs::perms::set_gid)) !=
      fs::perms::none)
    throw UsageError(name + " is setuid or setgid, so nothing can be loaded into it.");
  std::ifstream file(path, std::ios::binary);
  std::string start(256, '\0');
  file.read(start.data(), std::ssize(start));
  start.resize(static_cast<std::size_t>(file.gcount()));
  start.starts_with("#!") ? CheckInterpreter(name, start.substr(0, start.find('\n')))
                          : CheckBinary(name, file);
}

std::vector<std::string> WithEmulator(const std::vector<std::string>& environment) {
  fs::path home = (fs::path(OwnProgram()).parent_path() / RANKTEST_PROGRAM_HOME).lexically_normal();
  if (!fs::exists(home / RANKTEST_FIRST_EMULATOR))
    throw UsageError("there is no " + (home / RANKTEST_FIRST_EMULATOR).string() +
                     ". Install ranktest again.");
  // LD_PRELOAD cannot quote these, so such a folder goes by a descriptor that stays open.
  if (home.string().find_first_of(" :$") != std::string::npos)
    home = "/proc/" + std::to_string(getpid()) + "/fd/" +
           std::to_string(open(home.c_str(), O_PATH | O_CLOEXEC));
  const fs::path emulator = home / RANKTEST_FIRST_EMULATOR;
  // What is loaded already answers to its name, wherever a run path points.
  std::vector<std::string> libraries{emulator};
  for (const fs::path& stand_in : fs::directory_iterator(home / "stand_ins"))
    libraries.push_back(stand_in);
  Variables variables = ByName(environment);
  variables["LD_PRELOAD"] = Trim(variables["LD_PRELOAD"] + " " + Join(libraries, " "));
  // AddressSanitizer would insist on being the first.
  variables["ASAN_OPTIONS"] = "verify_asan_link_order=0:" + variables["ASAN_OPTIONS"];
  std::vector<std::string> entries;
  for (const auto& [name, value] : variables) entries.push_back((name + "=").append(value));
  return entries;
}

}  // namespace ranktest::internal
