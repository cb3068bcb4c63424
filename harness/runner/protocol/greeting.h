// What the slots of a cluster tell each other before the first test.
#pragma once

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

namespace ranktest::internal {

// A slot's first message, and the only one that is read from a stranger. Its encoding never
// changes, so that slots with different builds of ranktest can still be told so.
struct Credentials {
  std::string job;
  std::string token;
};
// Its second.
struct SlotInfo {
  int rank = 0;
  int size = 0;
  int pid = 0;
  std::string machine_name;
  std::string machine;  // Equal where two slots share a network and processes.
  std::string folder;   // A temporary one of its own.
  std::string program;
  std::string digest;  // Of the program's file.
  std::vector<std::string> tests;
};
// From slot 0: for whom it is waiting.
struct Notice {
  std::string text;
};
// All have come. Commands follow.
struct Welcome {
  std::int64_t now_us = 0;
};
// The slot is to say why, if there is a reason, and exit.
struct Farewell {
  int status = 0;
  std::string reason;
};

using Greeting = std::variant<Credentials, SlotInfo, Notice, Welcome, Farewell>;

}  // namespace ranktest::internal
