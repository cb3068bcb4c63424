// Turns messages into bytes and back. Both ends are the same program, so the encoding
// follows the declarations in this folder and has no version.
#pragma once

#include <string>
#include <string_view>

#include "harness/runner/protocol/event.h"
#include "harness/runner/protocol/framing.h"
#include "harness/runner/protocol/warm_request.h"

namespace ranktest::internal {

// Appends one frame. It allocates only if `out` must grow, which a signal handler relies on.
void AppendFrame(int rank, const Event& event, std::string& out);
void AppendFrame(int rank, const Command& command, std::string& out);
void AppendFrame(int rank, const Greeting& greeting, std::string& out);
void AppendFrame(int rank, const WarmRequest& request, std::string& out);

template <typename Message>
std::string Framed(const Message& message) {
  std::string frame;
  AppendFrame(kAllRanks, message, frame);
  return frame;
}

// These throw WireError on bytes that AppendFrame did not write.
Event DecodeEvent(std::string_view payload);
Command DecodeCommand(std::string_view payload);
Greeting DecodeGreeting(std::string_view payload);
WarmRequest DecodeWarmRequest(std::string_view payload);

// Without decoding it.
bool IsWasReset(std::string_view event_payload);

}  // namespace ranktest::internal
