#include "harness/emulator/gpu/address_space.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <new>
#include <optional>
#include <vector>

#include "harness/emulator/gpu/guarded_pages.h"
#include "harness/support/os/descriptor.h"

namespace ranktest::internal::gpu {
namespace {

constexpr int kReadWrite = PROT_READ | PROT_WRITE;

std::shared_ptr<char> Map(std::size_t bytes, int protection, int file = -1) {
  const int sharing = file < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED;
  void* const pages = mmap(nullptr, bytes, protection, sharing | MAP_NORESERVE, file, 0);
  if (pages == MAP_FAILED) throw std::bad_alloc();
  return {static_cast<char*>(pages), [bytes](char* own) { munmap(own, bytes); }};
}

}  // namespace

std::size_t PageSize() { return static_cast<std::size_t>(getpagesize()); }

std::shared_ptr<char> MapPages(std::size_t bytes) {
  const std::size_t whole = RoundUp(bytes, PageSize());
  std::shared_ptr<char> pages = Map(whole + PageSize(), kReadWrite);
  mprotect(pages.get() + whole, PageSize(), PROT_NONE);
  return pages;
}

bool AreTouched(char* pages, std::size_t bytes) {
  std::vector<unsigned char> states(RoundUp(bytes, PageSize()) / PageSize());
  mincore(pages, bytes, states.data());
  return std::ranges::any_of(states, [](unsigned char state) { return (state & 1) != 0; });
}

void Protect(std::uintptr_t begin, std::uintptr_t end, Rights rights) {
  constexpr std::array kProtections{PROT_NONE, PROT_READ, kReadWrite};
  if (begin < end)
    mprotect(AsPointer(begin), end - begin, kProtections.at(static_cast<std::size_t>(rights)));
}

struct AddressSpace::Mapping {
  Mapping(Kind kind, std::size_t given_bytes) : bytes(given_bytes) {
    if (kind == Kind::kOfGpus) {
      addresses = Map(bytes, PROT_NONE);
      return;
    }
    const Descriptor file(memfd_create("ranktest-pinned", MFD_CLOEXEC));
    if (ftruncate(file.get(), static_cast<off_t>(bytes)) != 0) throw std::bad_alloc();
    addresses = Map(bytes, kReadWrite, file.get());
    data = Map(bytes, kReadWrite, file.get());
    pages.emplace(AddressOf(addresses.get()), AddressOf(addresses.get()) + bytes, data.get());
  }

  std::size_t bytes;
  std::shared_ptr<char> addresses;
  std::shared_ptr<char> data;
  std::optional<GuardedPages> pages;
  pid_t process = getpid();
};

AddressSpace::Range AddressSpace::Take(std::size_t bytes) {
  constexpr std::size_t kMappingBytes = std::size_t{32} << 20;
  constexpr std::size_t kMostRecent = 16;
  constexpr std::size_t kGpuAlignment = 512;
  if (bytes > SIZE_MAX / 2) throw std::bad_alloc();
  const std::size_t unit = kind_ == Kind::kShared ? PageSize() : kGpuAlignment;
  const std::size_t length = RoundUp(bytes, unit) + unit;
  if (length > left_) {
    recent_.push_back(std::make_shared<Mapping>(kind_, std::max(length, kMappingBytes)));
    left_ = recent_.back()->bytes;
    if (recent_.size() > kMostRecent) recent_.pop_front();
  }
  const std::shared_ptr<Mapping>& mapping = recent_.back();
  const std::size_t offset = mapping->bytes - left_;
  left_ -= length;
  const std::uintptr_t begin = AddressOf(mapping->addresses.get()) + offset;
  if (kind_ == Kind::kOfGpus) return {begin, nullptr, mapping};
  const auto give_back = [mapping, length](char* data) {
    if (getpid() == mapping->process) madvise(data, length, MADV_REMOVE);
  };
  char* const data = mapping->data.get() + offset;
  return {begin, data, std::shared_ptr<char>(data, give_back)};
}

bool AddressSpace::IsRecent(std::uintptr_t address) const {
  return std::ranges::any_of(recent_, [&](const auto& mapping) {
    return address - AddressOf(mapping->addresses.get()) < mapping->bytes;
  });
}

}  // namespace ranktest::internal::gpu
