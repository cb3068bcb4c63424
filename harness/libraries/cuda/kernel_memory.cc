#include "harness/libraries/cuda/kernel_memory.h"

#include <algorithm>
#include <cstring>

// ThreadSanitizer has these.
extern "C" [[gnu::weak]] void AnnotateIgnoreReadsBegin(const char* file, int line);
extern "C" [[gnu::weak]] void AnnotateIgnoreReadsEnd(const char* file, int line);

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

KernelMemory::Copy::Copy(std::shared_ptr<gpu::Allocation> given, std::size_t given_element)
    : allocation(std::move(given)),
      loans(gpu::Borrow({{allocation, {allocation->whole(), true}}})),
      pages(gpu::MapPages(allocation->bytes + kMargin)),
      element(given_element),
      lowest(allocation->bytes) {
  const char* const bytes = allocation->Reach(allocation->begin, allocation->bytes);
  // Other work may be writing a part that the twin leaves alone. The race detector judges that.
  if (AnnotateIgnoreReadsBegin != nullptr) AnnotateIgnoreReadsBegin(__FILE__, __LINE__);
  std::memcpy(data(), bytes, allocation->bytes);
  if (AnnotateIgnoreReadsEnd != nullptr) AnnotateIgnoreReadsEnd(__FILE__, __LINE__);
  std::memset(data() + allocation->bytes, gpu::kPoison, kMargin);
}

void KernelMemory::Translate(std::span<char> argument, std::size_t element) {
  TranslateWords(argument, element);
  for (; translated_ < copies_.size(); ++translated_) {
    Copy& copy = copies_[translated_];
    const std::span bytes(copy.data(), copy.allocation->bytes);
    TranslateWords(bytes, 1);
    copy.before.assign(bytes.begin(), bytes.end());
  }
}

// A word that leads into a live allocation is taken for a pointer.
void KernelMemory::TranslateWords(std::span<char> bytes, std::size_t element) {
  for (std::size_t at = 0; at + kWord <= bytes.size(); at += kWord) {
    const std::uintptr_t word = WordAt(&bytes[at]);
    if (word < bounds_.first || word > bounds_.second) continue;
    auto allocation = TheGpus().memory().FindForKernel(gpu::AsPointer(word));
    if (allocation == nullptr)
      allocation = TheGpus().memory().FindForKernel(gpu::AsPointer(word - 1));
    if (allocation == nullptr) continue;
    Copy*& copy = by_allocation_[allocation.get()];
    if (copy == nullptr) {
      copy = &copies_.emplace_back(allocation, element);
      by_address_[gpu::AddressOf(copy->data())] = copy;
    }
    const std::size_t offset = word - allocation->begin;
    copy->lowest = std::min(copy->lowest, offset);
    copy->element = std::min(copy->element, element);
    SetWord(&bytes[at], gpu::AddressOf(copy->data()) + offset);
  }
}

const gpu::Allocation* KernelMemory::Overrun() const {
  for (const Copy& copy : copies_) {
    const std::span margin(copy.data() + copy.allocation->bytes, kMargin);
    if (std::ranges::any_of(margin,
                            [](char byte) { return byte != static_cast<char>(gpu::kPoison); }))
      return copy.allocation.get();
  }
  return nullptr;
}

// Those that the twin has stored or changed. Each then differs from before in all its bytes.
void KernelMemory::RestorePointers(Copy& copy) const {
  for (std::size_t at = 0; at + kWord <= copy.before.size(); at += kWord) {
    const std::uintptr_t word = WordAt(copy.data() + at);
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
                          : target->allocation->begin + (word - gpu::AddressOf(target->data()));
    SetWord(copy.data() + at, restored);
    SetWord(&copy.before[at], ~restored);
  }
}

ByteRuns KernelMemory::Changes(const Copy& copy) {
  ByteRuns runs;
  const char* const now = copy.data();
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

gpu::Operands KernelMemory::Compare() {
  gpu::Operands operands;
  for (Copy& copy : copies_) {
    RestorePointers(copy);
    copy.changes = std::make_shared<const ByteRuns>(Changes(copy));
    const ByteRuns& runs = *copy.changes;
    if (runs.empty()) continue;
    operands.push_back({copy.allocation,
                        {ByteRegion::Between(runs.front().first, runs.back().second), true,
                         gpu::Extent::kAll, runs.size() > 1 ? copy.changes : nullptr}});
  }
  for (const Copy& copy : copies_) {
    const ByteRegion reachable =
        ByteRegion::Between(copy.allocation->begin + copy.lowest, copy.allocation->end());
    if (copy.lowest < copy.allocation->bytes)
      operands.push_back({copy.allocation, {reachable, false, gpu::Extent::kUnknown}});
  }
  return operands;
}

void KernelMemory::WriteBack() const {
  for (const Copy& copy : copies_) {
    gpu::Allocation& allocation = *copy.allocation;
    for (const auto& [begin, end] : *copy.changes)
      std::memcpy(allocation.Reach(begin, end - begin), copy.data() + (begin - allocation.begin),
                  end - begin);
  }
}

}  // namespace ranktest::internal
