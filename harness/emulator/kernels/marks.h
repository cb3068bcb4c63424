// Which bytes of an allocation a launch has used.
#pragma once

#include <algorithm>
#include <array>

#include "harness/emulator/gpu/allocation.h"
#include "harness/emulator/kernels/chunks.h"

namespace ranktest::internal::ptx {

// It has a bit for each byte, but only of the chunks that are used. So it costs the same whatever
// the size of the allocation.
class Marks {
 public:
  explicit Marks(gpu::Allocation& allocation) : allocation_(allocation) {}

  // Call it before the bytes are used, since it gives new memory its poison.
  void Add(U64 offset, U64 bytes) {
    // Most accesses begin where the last has ended, or a little before.
    if (offset - open_begin_ <= open_end_ - open_begin_ && offset + bytes <= open_limit_) {
      open_end_ = std::max(open_end_, offset + bytes);
    } else {
      BeginRun(offset, bytes);
    }
  }
  bool empty() const { return chunks_.all().empty() && open_begin_ == open_end_; }
  // By the program's addresses. It is empty afterwards.
  ByteRuns Take();

 private:
  static constexpr U64 kChunkBytes = U64{32} << 10;
  using Chunk = std::array<U64, kChunkBytes / 64>;

  void BeginRun(U64 offset, U64 bytes);
  void CloseRun();

  gpu::Allocation& allocation_;
  // The latest run has no bits yet. It may grow to the limit, up to which the bytes are in reach.
  U64 open_begin_ = 0;
  U64 open_end_ = 0;
  U64 open_limit_ = 0;
  Chunks<Chunk> chunks_;
};

}  // namespace ranktest::internal::ptx
