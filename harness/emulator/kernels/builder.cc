#include "harness/emulator/kernels/builder.h"

#include <utility>

#include "harness/emulator/kernels/fat_binary.h"

namespace ranktest::internal::ptx {

Register Builder::NewRegister(Width width) {
  constexpr U32 kNarrowBytes = kLanes * sizeof(U32);
  constexpr U32 kLargestFile = 64 << 20;
  if (kernel.file_bytes > kLargestFile)
    throw Damaged("its registers take more than 64 MiB for each warp");
  if (width == Width::kPredicate) {
    if (next_predicate_ % kNarrowBytes == 0) next_predicate_ = NewRegister(Width::kNarrow).at;
    return {std::exchange(next_predicate_, next_predicate_ + sizeof(Mask)), width};
  }
  return {std::exchange(kernel.file_bytes,
                        kernel.file_bytes + (width == Width::kWide ? 2 : 1) * kNarrowBytes),
          width};
}

Register Builder::PresetRegister(const Preset& preset, Width width) {
  const auto [entry, is_new] = presets_.try_emplace(
      {preset.kind, preset.value, preset.type.kind, preset.type.bytes(), preset.variable, width});
  if (is_new) kernel.presets.emplace_back(entry->second = NewRegister(width), preset);
  return entry->second;
}

Register Builder::Borrow(Width width) {
  std::vector<Register>& free = free_[width];
  if (free.empty()) return NewRegister(width);
  const Register r = free.back();
  free.pop_back();
  return r;
}

}  // namespace ranktest::internal::ptx
