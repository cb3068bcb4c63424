// Sends one message on a blocking channel.
#pragma once

#include "harness/os/descriptor.h"
#include "harness/protocol/codec.h"

namespace ranktest::internal {

void SendMessage(const Descriptor& channel, const auto& message) {
  SendAll(channel.get(), Framed(message));
}

}  // namespace ranktest::internal
