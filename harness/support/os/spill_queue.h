// A queue of bytes that keeps its two ends in memory, and what lies between in a temporary file.
#pragma once

#include <cstdint>
#include <deque>
#include <string>
#include <string_view>
#include <vector>

#include "harness/support/os/descriptor.h"

namespace ranktest::internal {

// The blocks of any number of queues. The first 8 MiB of them are in memory. The file is made when
// those are all in use, and has no name. All of this throws std::system_error.
class SpillFile {
 public:
  static constexpr std::size_t kBlockSize = std::size_t{16} << 10;

  // Returns the number of the block.
  std::size_t Store(std::string_view block);
  // Appends a part of the block to `out`.
  void Load(std::size_t block, std::size_t offset, std::size_t size, std::string& out) const;
  void Free(std::size_t block);

 private:
  static constexpr std::size_t kBlocksInMemory = 512;

  std::vector<std::string> in_memory_;
  Descriptor file_;
  std::size_t blocks_ = 0;
  std::deque<std::size_t> free_;  // Those in memory first.
};

// Positions count all bytes that were ever pushed.
class SpillQueue {
 public:
  explicit SpillQueue(SpillFile& file) : file_(&file) {}

  std::uint64_t end() const { return first_block_at_ + Stored() + tail_.size(); }

  void Push(std::string_view bytes);
  std::string Read(std::uint64_t position, std::size_t size) const;
  // The bytes before `position` will not be read again.
  void DropBefore(std::uint64_t position);

 private:
  std::uint64_t Stored() const { return blocks_.size() * SpillFile::kBlockSize; }

  SpillFile* file_;
  std::uint64_t first_block_at_ = 0;
  std::deque<std::size_t> blocks_;
  std::string tail_;  // Less than a block.
};

}  // namespace ranktest::internal
