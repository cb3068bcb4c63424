#include "harness/emulator/kernels/marks.h"

#include <algorithm>
#include <bit>
#include <map>

namespace ranktest::internal::ptx {

void Marks::CloseRun() {
  for (U64 at = open_begin_; at < open_end_;) {
    Chunk& chunk = chunks_[at / kChunkBytes];
    const U64 end = std::min(open_end_, (at / kChunkBytes + 1) * kChunkBytes);
    const U64 last = (end - 1) % kChunkBytes / 64;
    U64 bits = UINT64_MAX << at % 64;
    for (U64 word = at % kChunkBytes / 64; word < last; ++word)
      chunk[word] |= std::exchange(bits, UINT64_MAX);
    chunk[last] |= bits & UINT64_MAX >> (-end % 64);
    at = end;
  }
}

void Marks::BeginRun(U64 offset, U64 bytes) {
  const bool meets_open_run = offset >= open_begin_ && offset <= open_end_;
  if (!meets_open_run) {
    CloseRun();
    open_begin_ = open_end_ = offset;
  }
  open_end_ = std::max(open_end_, offset + bytes);
  open_limit_ = (open_end_ + kChunkBytes - 1) & -kChunkBytes;
  if (allocation_.has_untouched_bytes())
    allocation_.Reach(allocation_.begin + offset, open_limit_ - offset);
}

ByteRuns Marks::Take() {
  ByteRuns runs;
  if (!chunks_.all().empty()) {
    CloseRun();
  } else if (!empty()) {
    runs.emplace_back(allocation_.begin + open_begin_, allocation_.begin + open_end_);
  }
  std::map<U64, const Chunk*> in_order;
  for (const auto& [number, chunk] : chunks_.all()) in_order.emplace(number, &chunk);
  for (const auto& [number, chunk] : in_order) {
    for (U64 address = allocation_.begin + number * kChunkBytes; U64 word : *chunk) {
      if (word == UINT64_MAX && !runs.empty() && runs.back().second == address) {
        runs.back().second = address += 64;
        continue;
      }
      while (word != 0) {
        const int first = std::countr_zero(word);
        const U64 begin = address + static_cast<U64>(first);
        if (runs.empty() || runs.back().second != begin) runs.emplace_back(begin, 0);
        runs.back().second = begin + static_cast<U64>(std::countr_one(word >> first));
        word &= word + (U64{1} << first);
      }
      address += 64;
    }
  }
  chunks_ = {};
  open_begin_ = open_end_ = open_limit_ = 0;
  return runs;
}

}  // namespace ranktest::internal::ptx
