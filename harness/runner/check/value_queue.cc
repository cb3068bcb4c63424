#include "harness/runner/check/value_queue.h"

#include <utility>

#include "harness/runner/protocol/codec.h"

namespace ranktest::internal {
namespace {

Event ReadEvent(const SpillQueue& bytes, std::uint64_t& position) {
  const std::size_t size = PayloadSize(bytes.Read(position, kFrameHeaderSize));
  position += kFrameHeaderSize + size;
  return DecodeEvent(bytes.Read(position - size, size));
}

}  // namespace

StoredValue::StoredValue(const SpillQueue& bytes, std::uint64_t position)
    : bytes_(&bytes),
      shared_(std::get<ValueShared>(ReadEvent(bytes, position))),
      begin_(position) {}

std::optional<ValueSlice> StoredValue::Read(std::uint64_t& position) const {
  Event event = ReadEvent(*bytes_, position);
  auto* const slice = std::get_if<ValueSlice>(&event);
  return slice != nullptr ? std::optional(std::move(*slice)) : std::nullopt;
}

void ValueQueue::Push(const Event& event) {
  bytes_.Push(Framed(event));
  if (std::holds_alternative<ValueEnded>(event)) ++size_;
}

void ValueQueue::Pop() {
  static const std::string last = Framed(Event(ValueEnded{}));
  for (bool ended = false; !ended;) {
    const std::size_t size = kFrameHeaderSize + PayloadSize(bytes_.Read(front_, kFrameHeaderSize));
    ended = size == last.size() && bytes_.Read(front_, size) == last;
    front_ += size;
  }
  bytes_.DropBefore(front_);
  --size_;
}

}  // namespace ranktest::internal
