// Starts other programs.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <functional>
#include <string>
#include <vector>

namespace ranktest::internal {

struct ProgramStart {
  std::string program;
  std::vector<std::string> arguments;  // Without the program's name.
  std::vector<std::string> environment;
  std::string working_dir;
  int input = -1;
  int output = -1;  // For both standard output and standard error.
  // It runs in the child, where it may do only what a signal's handler may.
  std::function<void()> before_exec{};
};

// The caller reaps the child, since only the raw status tells SIGKILL from exit(9). Throws
// std::runtime_error.
pid_t StartProgram(const ProgramStart& start);

// What `program` printed within `patience`.
std::string OutputOf(const std::string& program, const std::vector<std::string>& arguments,
                     std::chrono::milliseconds patience);

// The path of `name` on PATH, or itself if it is a path. Nothing if there is no such program.
std::string FindProgram(const std::string& name);

}  // namespace ranktest::internal
