#include "harness/support/os/spill_queue.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <utility>

#include "harness/support/os/scratch_dir.h"

namespace ranktest::internal {

std::size_t SpillFile::Store(std::string_view block) {
  if (free_.empty()) free_.push_back(blocks_++);
  const std::size_t number = free_.front();
  free_.pop_front();
  if (number < kBlocksInMemory) {
    in_memory_.resize(std::max(in_memory_.size(), number + 1));
    in_memory_[number] = block;
    return number;
  }
  if (!file_) file_ = MakeNamelessFile();
  errno = ENOSPC;  // What a short write means.
  const auto at = static_cast<off_t>((number - kBlocksInMemory) * kBlockSize);
  if (std::cmp_not_equal(pwrite(file_.get(), block.data(), block.size(), at), block.size()))
    ThrowErrno("keep the values that wait for other ranks in TMPDIR");
  return number;
}

void SpillFile::Load(std::size_t block, std::size_t offset, std::size_t size,
                     std::string& out) const {
  if (block < kBlocksInMemory) {
    out.append(in_memory_[block], offset, size);
    return;
  }
  out.resize(out.size() + size);
  const auto at = static_cast<off_t>((block - kBlocksInMemory) * kBlockSize + offset);
  if (std::cmp_not_equal(pread(file_.get(), out.data() + out.size() - size, size, at), size))
    ThrowErrno("read a temporary file");
}

void SpillFile::Free(std::size_t block) {
  block < kBlocksInMemory ? free_.push_front(block) : free_.push_back(block);
}

void SpillQueue::Push(std::string_view bytes) {
  while (!bytes.empty()) {
    const std::string_view part = bytes.substr(0, SpillFile::kBlockSize - tail_.size());
    tail_ += part;
    bytes.remove_prefix(part.size());
    if (tail_.size() < SpillFile::kBlockSize) return;
    blocks_.push_back(file_->Store(tail_));
    tail_.clear();
  }
}

std::string SpillQueue::Read(std::uint64_t position, std::size_t size) const {
  std::string bytes;
  bytes.reserve(size);
  for (std::uint64_t at = position - first_block_at_; bytes.size() < size;) {
    if (at >= Stored()) return bytes.append(tail_, at - Stored(), size - bytes.size());
    const std::size_t offset = at % SpillFile::kBlockSize;
    const std::size_t part = std::min(size - bytes.size(), SpillFile::kBlockSize - offset);
    file_->Load(blocks_[at / SpillFile::kBlockSize], offset, part, bytes);
    at += part;
  }
  return bytes;
}

void SpillQueue::DropBefore(std::uint64_t position) {
  for (; !blocks_.empty() && first_block_at_ + SpillFile::kBlockSize <= position;
       blocks_.pop_front()) {
    file_->Free(blocks_.front());
    first_block_at_ += SpillFile::kBlockSize;
  }
  if (position == end()) first_block_at_ += std::exchange(tail_, {}).size();
}

}  // namespace ranktest::internal
