#include "harness/emulator/gpu/clock.h"

#include <algorithm>

namespace ranktest::internal::gpu {
namespace {

std::uint64_t StreamNumber(const Tick& tick) { return tick.stream->number; }

}  // namespace

bool Timeline::WasKnown(std::uint64_t tick, Epoch epoch) const {
  const auto later = std::ranges::upper_bound(history_, std::pair(epoch, UINT64_MAX));
  return later != history_.begin() && std::prev(later)->second >= tick;
}

void Timeline::Learn(std::uint64_t tick, Epoch now, Epoch oldest) {
  known_ = tick;
  history_.emplace_back(now, tick);
  const auto later = std::ranges::upper_bound(history_, std::pair(oldest, UINT64_MAX));
  if (later != history_.begin()) history_.erase(history_.begin(), std::prev(later));
}

void Timeline::SetHeir(const Tick& last, const Tick& heir) {
  last.stream->heir_ = heir;
  last.stream->inherited_ = last.count;
  heir.stream->taken_over_.emplace(heir.count, last.stream);
}

std::vector<Tick> Timeline::TakeInherited(std::uint64_t tick) {
  std::vector<Tick> ticks;
  for (; !taken_over_.empty() && taken_over_.begin()->first <= tick;
       taken_over_.erase(taken_over_.begin())) {
    if (const auto stream = taken_over_.begin()->second.lock())
      ticks.push_back({stream, stream->inherited_});
  }
  return ticks;
}

bool Clock::Knows(const Tick& tick) const {
  for (const Tick* next = &tick;; next = &next->stream->heir()) {
    const auto own = std::ranges::lower_bound(ticks_, StreamNumber(*next), {}, StreamNumber);
    if (own != ticks_.end() && own->stream == next->stream && own->count >= next->count)
      return true;
    if (next->stream->WasKnown(next->count, epoch_)) return true;
    if (next->count > next->stream->inherited()) return false;
  }
}

void Clock::Shorten(const Tick& own) {
  // From the newest stream down, since an heir is older and must still be there.
  for (std::size_t i = ticks_.size(); i-- > 0;) {
    const Tick& tick = ticks_[i];
    if (!tick.stream->heir().stream && StreamNumber(own) < StreamNumber(tick))
      Timeline::SetHeir(tick, own);
    if (tick.stream != own.stream && tick.count <= tick.stream->inherited() &&
        Knows(tick.stream->heir()))
      ticks_.erase(ticks_.begin() + static_cast<std::ptrdiff_t>(i));
  }
}

void Clock::Add(const Tick& tick) {
  const auto own = std::ranges::lower_bound(ticks_, StreamNumber(tick), {}, StreamNumber);
  if (own == ticks_.end() || own->stream != tick.stream) {
    ticks_.insert(own, tick);
  } else {
    own->count = std::max(own->count, tick.count);
  }
}

void Clock::Join(const Clock& other) {
  epoch_ = std::max(epoch_, other.epoch_);
  for (const Tick& tick : other.ticks_) {
    if (!tick.stream->WasKnown(tick.count, epoch_)) Add(tick);
  }
}

Clock Clock::UpTo(const Tick& tick) const {
  Clock earlier = *this;
  for (Tick& own : earlier.ticks_) {
    if (own.stream == tick.stream) own.count = tick.count;
  }
  return earlier;
}

bool Clock::is_known_to_host() const {
  return std::ranges::all_of(ticks_, &Tick::is_known_to_host);
}

}  // namespace ranktest::internal::gpu
