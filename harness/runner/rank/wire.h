// Carries the emulator's bytes between the ranks of a case. It is Gloo: libtorch's where that is
// linked, and otherwise Gloo's own library.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string_view>

namespace ranktest::internal {

// Any thread may send, and one receives. Errors are thrown as a std::exception.
class Wire {
 public:
  // What one rank sends to another on one of these arrives in order.
  enum class Lane : std::uint8_t { kHeads, kBodies };
  static constexpr int kAnyRank = -1;

  virtual ~Wire() = default;

  // It does not wait. The result does, until the receiver has asked for the bytes and they have
  // left. Keep both until then.
  virtual std::function<void()> Send(int rank, Lane lane, std::string_view bytes) = 0;
  // Waits for the next message, which may be shorter than the buffer. Returns its sender.
  virtual int Receive(int rank, Lane lane, std::span<char> buffer) = 0;
};

}  // namespace ranktest::internal
