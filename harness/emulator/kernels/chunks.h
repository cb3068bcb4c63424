// A table over a wide range of numbers, of which a launch uses few, and those again and again.
#pragma once

#include <array>
#include <unordered_map>

#include "harness/emulator/kernels/types.h"

namespace ranktest::internal::ptx {

template <typename Chunk>
class Chunks {
 public:
  // A new one is full of zeros.
  Chunk& operator[](U64 number) {
    auto& [known, chunk] = recent_[number % recent_.size()];
    if (chunk == nullptr || known != number) chunk = &all_[known = number];
    return *chunk;
  }
  const std::unordered_map<U64, Chunk>& all() const { return all_; }

 private:
  std::unordered_map<U64, Chunk> all_;
  std::array<std::pair<U64, Chunk*>, 16> recent_{};
};

}  // namespace ranktest::internal::ptx
