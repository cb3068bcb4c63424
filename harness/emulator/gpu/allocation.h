// Memory that the emulated GPUs can use, and the parts of it that a launch uses.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include "harness/emulator/gpu/pages.h"
#include "harness/emulator/gpu/race_detector.h"
#include "harness/runner/calls/footprint.h"

namespace ranktest::internal {

// A GPU's pointer is that of the host's bytes, moved into the kernel's half of the address space.
// Sums of pointers work, and host code that follows one gets a SIGSEGV with the address.
inline constexpr std::uintptr_t kGpuAddressBits = ~std::uintptr_t{0} << 47;
inline bool IsGpuAddress(std::uintptr_t address) {
  return (address & kGpuAddressBits) == kGpuAddressBits;
}
inline std::uintptr_t AddressOf(const void* pointer) {
  return reinterpret_cast<std::uintptr_t>(pointer);
}
inline std::uintptr_t HostAddress(const void* pointer) {
  return AddressOf(pointer) & ~kGpuAddressBits;
}
// NOLINTNEXTLINE(performance-no-int-to-ptr)
inline char* AsPointer(std::uintptr_t address) { return reinterpret_cast<char*>(address); }

// What new memory holds. Bytes of all ones are NaN in every floating-point type.
inline constexpr int kPoison = 0xff;

// In place of a GPU: pinned memory of the host.
inline constexpr int kPinned = -1;

struct Allocation {
  enum class Kind : std::uint8_t {
    kTensor,      // libtorch's, on a GPU or pinned.
    kRaw,         // From the C interface, on a GPU or pinned.
    kManaged,     // It counts for a GPU, and the host may use it too.
    kRegistered,  // The program's own bytes, which it has pinned.
  };

  Kind kind = Kind::kTensor;
  int gpu = kPinned;
  std::uintptr_t begin = 0;  // Like all regions, in the host's addresses.
  std::size_t bytes = 0;
  int site = 0;
  // Whoever holds it may go on using the bytes after the program has freed them.
  std::shared_ptr<void> owner{};
  Pages* pages = nullptr;  // The owner, if it is that.
  AccessLog log{};

  bool host_may_use() const { return gpu == kPinned || kind == Kind::kManaged; }
  // The pointer that the program has to the byte at `address`.
  char* ForProgram(std::uintptr_t address) const {
    return AsPointer(host_may_use() ? address : address | kGpuAddressBits);
  }
  // The one through which the emulation reaches it.
  char* Data(std::uintptr_t address) const {
    return pages == nullptr ? AsPointer(address) : pages->data() + (address - begin);
  }
};

struct Operand {
  Allocation* allocation;
  ByteRegion region;
  bool write;
  Extent extent = Extent::kAll;
  std::shared_ptr<const Runs> runs{};
};

// A gather in place leaves its input, which lies within its output, as it is. This takes the input
// out of `output`, and returns the part that lies behind it. Both are without gaps.
inline std::optional<Operand> SpareInput(const Operand& input, Operand& output) {
  if (!output.region.Covers(input.region)) return std::nullopt;
  const auto run = [](std::uintptr_t begin, std::uintptr_t end) {
    return ByteRegion(begin, static_cast<std::int64_t>(end - begin), {}, {});
  };
  Operand behind = output;
  behind.region = run(input.region.end(), output.region.end());
  output.region = run(output.region.begin(), input.region.begin());
  // An operand has some bytes.
  if (output.region.begin() == output.region.end()) std::swap(output, behind);
  if (output.region.begin() == output.region.end()) output = input;
  return behind.region.begin() == behind.region.end() ? std::nullopt : std::optional(behind);
}

inline Footprint FootprintOf(std::span<const Operand> operands) {
  Footprint footprint;
  for (const Operand& operand : operands)
    (operand.write ? footprint.written : footprint.read).push_back(operand.region);
  return footprint;
}

}  // namespace ranktest::internal
