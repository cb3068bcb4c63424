// Sends one message on a blocking channel.
#pragma once

#include "harness/runner/protocol/codec.h"
#include "harness/support/os/descriptor.h"

namespace ranktest::internal {

void SendMessage(const Descriptor& channel, const auto& message) {
  SendAll(channel.get(), Framed(message));
}

}  // namespace ranktest::internal
