// The values that one rank has sent from one line, until those of the other ranks have come.
#pragma once

#include <cstdint>
#include <optional>

#include "harness/runner/protocol/event.h"
#include "harness/support/os/spill_queue.h"

namespace ranktest::internal {

// One value in a ValueQueue, valid until that is popped. It is read a slice at a time.
class StoredValue {
 public:
  StoredValue(const SpillQueue& bytes, std::uint64_t position);

  const ValueShared& shared() const { return shared_; }
  std::uint64_t begin() const { return begin_; }
  // The slice at `position`, which moves on. Nothing after the last.
  std::optional<ValueSlice> Read(std::uint64_t& position) const;

 private:
  const SpillQueue* bytes_;
  ValueShared shared_;
  std::uint64_t begin_;
};

class ValueQueue {
 public:
  explicit ValueQueue(SpillFile& file) : bytes_(file) {}

  // Takes a ValueShared, its slices and its ValueEnded, in this order.
  void Push(const Event& event);

  // Only values that have ended count.
  bool empty() const { return size_ == 0; }
  StoredValue Front() const { return {bytes_, front_}; }
  void Pop();

 private:
  SpillQueue bytes_;  // The events, as on the wire.
  std::uint64_t front_ = 0;
  std::uint64_t size_ = 0;
};

}  // namespace ranktest::internal
