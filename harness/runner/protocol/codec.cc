#include "harness/runner/protocol/codec.h"

#include <bit>
#include <chrono>
#include <concepts>
#include <cstdint>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include <boost/pfr/core.hpp>

namespace ranktest::internal {
namespace {

template <typename T>
concept Record = std::is_aggregate_v<T>;

class Writer {
 public:
  explicit Writer(std::string& out) : out_(out) {}

  void Put(std::unsigned_integral auto value) {
    std::uint64_t rest = value;
    for (; rest >= 0x80; rest >>= 7) out_ += static_cast<char>(rest | 0x80);
    out_ += static_cast<char>(rest);
  }
  // The sign goes into the lowest bit, so that small negative numbers stay short.
  void Put(std::signed_integral auto value) {
    const auto doubled = static_cast<std::uint64_t>(value) << 1;
    Put(value < 0 ? ~doubled : doubled);
  }
  template <typename Enum>
    requires std::is_enum_v<Enum>
  void Put(Enum value) {
    Put(static_cast<std::uint64_t>(value));
  }
  void Put(double value) { Put(std::bit_cast<std::uint64_t>(value)); }
  void Put(std::chrono::milliseconds value) { Put(value.count()); }
  void Put(const std::string& text) {
    Put(text.size());
    out_ += text;
  }
  template <typename Item>
  void Put(const std::vector<Item>& items) {
    Put(items.size());
    for (const Item& item : items) Put(item);
  }
  template <typename Item>
  void Put(const std::optional<Item>& item) {
    Put(item.has_value());
    if (item) Put(*item);
  }
  template <typename... Alternatives>
  void Put(const std::variant<Alternatives...>& message) {
    Put(message.index());
    std::visit([this](const auto& alternative) { this->Put(alternative); }, message);
  }
  void Put(const Record auto& record) {
    boost::pfr::for_each_field(record, [this](const auto& field) { this->Put(field); });
  }

 private:
  std::string& out_;
};

class Reader {
 public:
  explicit Reader(std::string_view bytes) : rest_(bytes) {}

  bool done() const { return rest_.empty(); }

  void Get(bool& value) { value = Number(1) != 0; }
  void Get(std::uint64_t& value) { value = Number(UINT64_MAX); }
  template <std::signed_integral Integer>
  void Get(Integer& value) {
    const std::uint64_t folded = Number(std::numeric_limits<std::make_unsigned_t<Integer>>::max());
    value = static_cast<Integer>((folded & 1) != 0 ? ~(folded >> 1) : folded >> 1);
  }
  template <typename Enum>
    requires std::is_enum_v<Enum>
  void Get(Enum& value) {
    value = static_cast<Enum>(Number(static_cast<std::uint64_t>(Enum::kLast)));
  }
  void Get(double& value) { value = std::bit_cast<double>(Number(UINT64_MAX)); }
  void Get(std::chrono::milliseconds& value) {
    std::int64_t count = 0;
    Get(count);
    value = std::chrono::milliseconds(count);
  }
  void Get(std::string& text) {
    const std::size_t size = Length();
    text = rest_.substr(0, size);
    rest_.remove_prefix(size);
  }
  template <typename Item>
  void Get(std::vector<Item>& items) {
    // Grown item by item, so that a false length cannot claim memory.
    for (std::size_t left = Length(); left > 0; --left) Get(items.emplace_back());
  }
  template <typename Item>
  void Get(std::optional<Item>& item) {
    if (Number(1) != 0) Get(item.emplace());
  }
  template <typename... Alternatives>
  void Get(std::variant<Alternatives...>& message) {
    const std::uint64_t wanted = Number(sizeof...(Alternatives) - 1);
    std::uint64_t index = 0;
    ((index++ == wanted ? Get(message.template emplace<Alternatives>()) : void()), ...);
  }
  void Get(Record auto& record) {
    boost::pfr::for_each_field(record, [this](auto& field) { this->Get(field); });
  }

 private:
  std::uint64_t Number(std::uint64_t most) {
    std::uint64_t value = 0;
    for (unsigned shift = 0; shift < 64 && !rest_.empty(); shift += 7) {
      const auto byte = static_cast<std::uint8_t>(rest_.front());
      rest_.remove_prefix(1);
      value |= static_cast<std::uint64_t>(byte & 0x7f) << shift;
      if (byte >= 0x80) continue;
      if (value > most) throw WireError("a number is out of range");
      return value;
    }
    throw WireError("a number does not end");
  }

  std::size_t Length() {
    const std::uint64_t length = Number(UINT64_MAX);
    if (length > rest_.size()) throw WireError("a length exceeds its message");
    return length;
  }

  std::string_view rest_;
};

template <typename Message>
void Append(int rank, const Message& message, std::string& out) {
  const std::size_t start = BeginFrame(out);
  Writer(out).Put(message);
  EndFrame(start, rank, out);
}

template <typename Message>
Message Decode(std::string_view payload) {
  Message message;
  Reader reader(payload);
  reader.Get(message);
  if (!reader.done()) throw WireError("a message has bytes left over");
  return message;
}

}  // namespace

void AppendFrame(int rank, const Event& event, std::string& out) { Append(rank, event, out); }
void AppendFrame(int rank, const Command& command, std::string& out) { Append(rank, command, out); }

void AppendFrame(int rank, const Greeting& greeting, std::string& out) {
  Append(rank, greeting, out);
}
void AppendFrame(int rank, const WarmRequest& request, std::string& out) {
  Append(rank, request, out);
}

bool IsWasReset(std::string_view event_payload) {
  return event_payload.size() == 1 &&
         std::cmp_equal(static_cast<std::uint8_t>(event_payload.front()),
                        Event(WasReset{}).index());
}

Greeting DecodeGreeting(std::string_view payload) { return Decode<Greeting>(payload); }
WarmRequest DecodeWarmRequest(std::string_view payload) { return Decode<WarmRequest>(payload); }
Event DecodeEvent(std::string_view payload) { return Decode<Event>(payload); }
Command DecodeCommand(std::string_view payload) { return Decode<Command>(payload); }

}  // namespace ranktest::internal
