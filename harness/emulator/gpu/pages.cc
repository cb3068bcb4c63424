#include "harness/emulator/gpu/pages.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <deque>
#include <mutex>
#include <new>
#include <span>

#include "harness/support/os/descriptor.h"

namespace ranktest::internal {
namespace {

constexpr int kReadWrite = PROT_READ | PROT_WRITE;

// The page after them stays out of reach, so that their end is never another's beginning.
char* MapPages(std::size_t bytes, int file) {
  void* const all =
      mmap(nullptr, bytes + PageSize(), PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (all == MAP_FAILED) throw std::bad_alloc();
  const int sharing = file < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED;
  if (mmap(all, bytes, kReadWrite, sharing | MAP_FIXED, file, 0) != MAP_FAILED)
    return static_cast<char*>(all);
  munmap(all, bytes + PageSize());
  throw std::bad_alloc();
}

// Gives the memory back at once, and the addresses only after many more have been freed.
void RetirePages(std::span<char> pages) {
  constexpr std::size_t kMostRetired = 1024;
  static auto& mutex = *new std::mutex;
  static auto& retired = *new std::deque<std::span<char>>;
  std::ignore =
      mmap(pages.data(), pages.size(), PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
  const std::scoped_lock lock(mutex);
  retired.push_back(pages);
  if (retired.size() <= kMostRetired) return;
  munmap(retired.front().data(), retired.front().size() + PageSize());
  retired.pop_front();
}

}  // namespace

std::size_t PageSize() { return static_cast<std::size_t>(getpagesize()); }

Pages::Pages(std::size_t bytes, bool guardable)
    : bytes_(bytes), capacity_((bytes + PageSize() - 1) / PageSize() * PageSize()) {
  const Descriptor file(guardable ? memfd_create("ranktest-pinned", MFD_CLOEXEC) : -1);
  if (guardable && ftruncate(file.get(), static_cast<off_t>(capacity_)) != 0)
    throw std::bad_alloc();
  data_ = MapPages(capacity_, file.get());
  guarded_ = guardable ? MapPages(capacity_, file.get()) : data_;
}

Pages::~Pages() {
  if (guarded_ != data_) munmap(data_, capacity_ + PageSize());
  RetirePages({guarded_, capacity_});
}

void Pages::Restrict(std::uintptr_t begin, std::uintptr_t end, Rights rights) {
  const std::size_t last = (end - address() >= bytes_ ? capacity_ : end - address()) / PageSize();
  std::size_t page = (begin - address() + PageSize() - 1) / PageSize();
  if (guarded_ == data_ || page >= last) return;
  rights_.resize(capacity_ / PageSize(), Rights::kAll);
  for (; page < last; ++page) {
    const std::size_t first = page;
    for (; page < last && rights_[page] > rights; ++page) rights_[page] = rights;
    if (page == first) continue;
    mprotect(guarded_ + first * PageSize(), (page - first) * PageSize(),
             rights == Rights::kRead ? PROT_READ : PROT_NONE);
  }
}

void Pages::Open() {
  if (!rights_.empty()) mprotect(guarded_, capacity_, kReadWrite);
  rights_.clear();
}

}  // namespace ranktest::internal
