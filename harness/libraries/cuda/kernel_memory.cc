#include "harness/libraries/cuda/kernel_memory.h"

#include <algorithm>
#include <cstring>

namespace ranktest::internal {
namespace {

constexpr std::size_t kWord = sizeof(std::uintptr_t);
// A twin that goes further than this past the end crashes.
constexpr std::size_t kMargin = 8192;

std::uintptr_t WordAt(const char* bytes) {
  std::uintptr_t word = 0;
  std::memcpy(&word, bytes, kWord);
  return word;
}

void SetWord(char* bytes, std::uintptr_t word) { std::memcpy(bytes, &word, kWord); }

}  // namespace

KernelMemory::Copy::Copy(Allocation& given, std::size_t given_element)
    : allocation(&given),
      pages(given.bytes + kMargin, false),
      element(given_element),
      lowest(given.bytes) {
  std::memcpy(pages.data(), given.Data(given.begin), given.bytes);
  std::memset(pages.data() + given.bytes, kPoison, kMargin);
}

void KernelMemory::Translate(std::span<char> argument, std::size_t element) {
  TranslateWords(argument, element);
  for (; translated_ < copies_.size(); ++translated_) {
    Copy& copy = copies_[translated_];
    const std::span bytes(copy.pages.data(), copy.allocation->bytes);
    TranslateWords(bytes, 1);
    copy.before.assign(bytes.begin(), bytes.end());
  }
}

// A word that leads into a live allocation is taken for a pointer.
void KernelMemory::TranslateWords(std::span<char> bytes, std::size_t element) {
  for (std::size_t at = 0; at + kWord <= bytes.size(); at += kWord) {
    const std::uintptr_t word = WordAt(&bytes[at]);
    const bool may_point =
        IsGpuAddress(word) || (word >= host_bounds_.first && word < host_bounds_.second);
    if (!may_point || word == ~std::uintptr_t{0}) continue;
    Allocation* allocation = TheGpus().Find(AsPointer(word));
    if (allocation == nullptr) allocation = TheGpus().Find(AsPointer(word - 1));
    if (allocation == nullptr) continue;
    Copy*& copy = by_allocation_[allocation];
    if (copy == nullptr) {
      copy = &copies_.emplace_back(*allocation, element);
      by_address_[copy->pages.address()] = copy;
    }
    const std::size_t offset = HostAddress(AsPointer(word)) - allocation->begin;
    copy->lowest = std::min(copy->lowest, offset);
    copy->element = std::min(copy->element, element);
    SetWord(&bytes[at], copy->pages.address() + offset);
  }
}

const Allocation* KernelMemory::Overrun() const {
  for (const Copy& copy : copies_) {
    const std::span margin(copy.pages.data() + copy.allocation->bytes, kMargin);
    if (std::ranges::any_of(margin, [](char byte) { return byte != static_cast<char>(kPoison); }))
      return copy.allocation;
  }
  return nullptr;
}

// Those that the twin has stored or changed. Each then differs from before in all its bytes.
void KernelMemory::RestorePointers(Copy& copy) const {
  for (std::size_t at = 0; at + kWord <= copy.before.size(); at += kWord) {
    const std::uintptr_t word = WordAt(copy.pages.data() + at);
    const std::uintptr_t earlier = WordAt(&copy.before[at]);
    if (word == earlier) continue;
    const auto target_of = [this](std::uintptr_t address) -> const Copy* {
      const auto found = by_address_.lower_bound(address);
      return found != by_address_.end() &&
                     address - found->first <= found->second->allocation->bytes
                 ? found->second
                 : nullptr;
    };
    const Copy* const target = target_of(word);
    if (target == nullptr && target_of(earlier) == nullptr) continue;
    const std::uintptr_t restored =
        target == nullptr ? word
                          : AddressOf(target->allocation->ForProgram(
                                target->allocation->begin + (word - target->pages.address())));
    SetWord(copy.pages.data() + at, restored);
    SetWord(&copy.before[at], ~restored);
  }
}

Runs KernelMemory::Changes(const Copy& copy) {
  Runs runs;
  const char* const now = copy.pages.data();
  const std::size_t size = copy.before.size();
  for (std::size_t at = 0; at < size;) {
    if (at + kWord <= size && WordAt(now + at) == WordAt(&copy.before[at])) {
      at += kWord;
    } else if (now[at] == copy.before[at]) {
      ++at;
    } else {
      const std::size_t first = at - at % copy.element;
      at = std::min(size, first + copy.element);
      const std::uintptr_t begin = copy.allocation->begin;
      if (runs.empty() || runs.back().second != begin + first) runs.emplace_back(begin + first, 0);
      runs.back().second = begin + at;
    }
  }
  return runs;
}

std::vector<Operand> KernelMemory::WriteBack() {
  const auto region = [](std::uintptr_t begin, std::uintptr_t end) {
    return ByteRegion(begin, static_cast<std::int64_t>(end - begin), {}, {});
  };
  std::vector<Operand> operands;
  for (Copy& copy : copies_) {
    RestorePointers(copy);
    const auto runs = std::make_shared<const Runs>(Changes(copy));
    Allocation& allocation = *copy.allocation;
    for (const auto& [begin, end] : *runs)
      std::memcpy(allocation.Data(begin), copy.pages.data() + (begin - allocation.begin),
                  end - begin);
    if (runs->empty()) continue;
    operands.push_back({&allocation, region(runs->front().first, runs->back().second), true,
                        Extent::kAll, runs->size() > 1 ? runs : nullptr});
  }
  for (const Copy& copy : copies_) {
    const std::uintptr_t begin = copy.allocation->begin;
    if (copy.lowest < copy.allocation->bytes)
      operands.push_back({copy.allocation,
                          region(begin + copy.lowest, begin + copy.allocation->bytes), false,
                          Extent::kUnknown});
  }
  return operands;
}

}  // namespace ranktest::internal
