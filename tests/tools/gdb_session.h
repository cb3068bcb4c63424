// Talks to the gdb that a test program starts in its terminal.
#pragma once

#include <string>

#include "tests/tools/subject.h"

namespace outside {

class GdbSession {
 public:
  // The home folder has no .gdbinit.
  explicit GdbSession(const Words& command)
      : process_(command,
                 {"TERM=dumb", "HOME=/nowhere", "LINES=10000", "COLUMNS=500", "DEBUGINFOD_URLS="},
                 Streams::kTerminal),
        greeting_(Press("")) {}

  Process& process() { return process_; }

  // These return what is printed, up to and with the next prompt.
  const std::string& greeting() const { return greeting_; }
  std::string Ask(const std::string& command) { return Press(command + "\n"); }
  std::string Press(const std::string& keys) {
    process_.Type(keys);
    const std::string& output = process_.AwaitOutput("(gdb rank ", ++prompts_);
    while (output.find(") ", output.rfind("(gdb rank ")) == std::string::npos)
      process_.AwaitOutput(") ", Occurrences(output, ") ") + 1);
    std::string answer = output.substr(read_);
    read_ = output.size();
    return answer;
  }

  Result End(const std::string& command) {
    process_.Type(command + "\n");
    return process_.Finish();
  }

 private:
  Process process_;
  int prompts_ = 0;
  std::size_t read_ = 0;
  std::string greeting_;
};

}  // namespace outside
