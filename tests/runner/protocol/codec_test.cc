#include "harness/runner/protocol/codec.h"

#include <bit>
#include <random>

#include <boost/pfr/core.hpp>
#include <gtest/gtest.h>

#include "tests/tools/rounds.h"

namespace ranktest::internal {
namespace {

// Fills every field, so that a new one is covered without a change here. `log` gets each value.
template <typename T>
void Visit(T& value, std::mt19937_64* dice, std::string& log) {
  const auto roll = [&](std::uint64_t bound) { return (*dice)() % bound; };
  if constexpr (std::is_enum_v<T>) {
    if (dice != nullptr) value = static_cast<T>(roll(static_cast<std::uint64_t>(T::kLast) + 1));
    log += std::to_string(static_cast<int>(value));
  } else if constexpr (std::is_arithmetic_v<T>) {
    if (dice != nullptr) value = static_cast<T>(std::bit_cast<std::int64_t>((*dice)()) >> roll(64));
    log += std::to_string(value);
  } else if constexpr (std::is_same_v<T, std::chrono::milliseconds>) {
    if (dice != nullptr) value = T(roll(1 << 30));
    log += std::to_string(value.count());
  } else if constexpr (requires { value.resize(0); }) {
    if (dice != nullptr) value.resize(roll(4));
    for (auto& item : value) Visit(item, dice, log);
  } else if constexpr (requires { value.has_value(); }) {
    if (dice != nullptr && roll(2) == 0) value.emplace();
    if (value) Visit(*value, dice, log);
  } else {
    boost::pfr::for_each_field(value, [&](auto& field) { Visit(field, dice, log); });
  }
  log += ',';
}

template <typename... Alternatives>
std::string Contents(std::variant<Alternatives...>& message, std::mt19937_64* dice) {
  if (dice != nullptr)
    message = std::vector<std::variant<Alternatives...>>{
        Alternatives{}...}[(*dice)() % sizeof...(Alternatives)];
  std::string log = std::to_string(message.index());
  std::visit([&](auto& alternative) { Visit(alternative, dice, log); }, message);
  return log;
}

template <typename Message>
void ExpectRoundTrips(Message (*decode)(std::string_view)) {
  std::mt19937_64 dice(7);
  std::vector<std::string> written;
  std::string stream;
  for (int i = 0; i < 3000; ++i) {
    Message message;
    written.push_back(std::to_string(i % 1025 - 1) + Contents(message, &dice));
    AppendFrame(i % 1025 - 1, message, stream);
  }
  std::vector<std::string> read;
  FrameReader reader;
  for (std::string_view rest = stream; !rest.empty();) {
    const std::string_view piece = rest.substr(0, 1 + dice() % 50);
    rest.remove_prefix(piece.size());
    reader.Feed(piece);
    while (const auto frame = reader.Next()) {
      Message message = decode(frame->payload);
      read.push_back(std::to_string(frame->rank) + Contents(message, nullptr));
    }
  }
  EXPECT_EQ(read, written);
}

TEST(Wire, WhatIsWrittenIsReadBackHoweverTheStreamIsCut) {
  ExpectRoundTrips(DecodeEvent);
  ExpectRoundTrips(DecodeCommand);
}

TEST(Wire, DamagedBytesAreRefusedOrReadButNeverCrashTheReader) {
  std::mt19937_64 dice(11);
  int refused = 0;
  for (int round = 0; round < Rounds(50000); ++round) {
    Event event;
    Contents(event, &dice);
    std::string bytes;
    AppendFrame(0, event, bytes);
    for (std::uint64_t flips = 1 + dice() % 3; flips > 0; --flips)
      bytes[dice() % bytes.size()] = static_cast<char>(dice());
    try {
      FrameReader reader;
      reader.Feed(bytes);
      while (const auto frame = reader.Next()) DecodeEvent(frame->payload);
    } catch (const WireError&) {
      ++refused;
    }
  }
  EXPECT_GT(refused, Rounds(10000));
}

TEST(Wire, AFalseLengthClaimsNoMemory) {
  std::string payload(1, static_cast<char>(Event(Stuck{}).index()));
  payload += "\xff\xff\xff\xff\xff\xff\xff\x7f";
  EXPECT_THROW(DecodeEvent(payload), WireError);
}

}  // namespace
}  // namespace ranktest::internal
