#include "harness/emulator/gpu/allocation.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>

namespace ranktest::internal::gpu {
namespace {

constexpr std::size_t kBlockBytes = std::size_t{256} << 10;

std::shared_ptr<char> NewBytes(std::size_t bytes) {
  constexpr std::size_t kAlignment = 64;
  // The heap refuses more than the machine has, although a GPU may have it.
  if (bytes >= std::size_t{32} << 20) return MapPages(bytes);
  void* const data = std::aligned_alloc(kAlignment, RoundUp(bytes, kAlignment));
  if (data == nullptr) throw std::bad_alloc();
  return {static_cast<char*>(data), std::free};
}

}  // namespace

Allocation::Allocation(const Request& request, AddressSpace::Range range)
    : kind(request.kind),
      gpu(request.gpu),
      begin(range.begin),
      bytes(request.bytes),
      is_of_kernels(request.is_of_kernels),
      site(request.site),
      addresses_(std::move(range.keeper)),
      data_(range.data != nullptr ? std::shared_ptr<char>(addresses_, range.data) : request.data) {
  if (!data_) data_ = NewBytes(padded_end() - begin);
  const std::uintptr_t first_page = RoundUp(begin, PageSize());
  if (const std::uintptr_t last = end() / PageSize() * PageSize();
      kind == Kind::kRegistered && first_page < last)
    registered_pages_ = std::make_unique<GuardedPages>(first_page, last, nullptr);
  pages_ = is_shared() ? GuardedPages::Find(begin) : registered_pages_.get();
  if (request.is_filled) return;
  std::memset(data_.get() + bytes, kPoison, padded_end() - end());
  if (bytes <= kBlockBytes || host_may_use()) {
    std::memset(data_.get(), kPoison, bytes);
  } else {
    untouched_.assign(RoundUp(bytes, kBlockBytes) / kBlockBytes, true);
    untouched_blocks_ = untouched_.size();
  }
}

char* Allocation::Reach(std::uintptr_t address, std::size_t count) {
  const std::size_t offset = address - begin;
  if (!has_untouched_bytes() || count == 0) return data_.get() + offset;
  const std::scoped_lock lock(mutex_);
  const std::size_t last = std::min(bytes, offset + count);
  for (std::size_t at = offset / kBlockBytes * kBlockBytes; at < last; at += kBlockBytes) {
    if (!untouched_[at / kBlockBytes]) continue;
    untouched_[at / kBlockBytes] = false;
    std::memset(data_.get() + at, kPoison, std::min(kBlockBytes, bytes - at));
    --untouched_blocks_;
  }
  return data_.get() + offset;
}

}  // namespace ranktest::internal::gpu
