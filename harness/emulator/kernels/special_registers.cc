#include "harness/emulator/kernels/special_registers.h"

#include <map>

#include "harness/emulator/kernels/block.h"

namespace ranktest::internal::ptx {

std::optional<Preset> SpecialRegister(std::string_view name, std::string_view part) {
  using enum Preset::Kind;
  static const auto& with_axes =
      *new std::map<std::string_view, Preset::Kind>{{"%tid", kThreadIndex},
                                                    {"%ctaid", kBlockIndex},
                                                    {"%ntid", kBlockSize},
                                                    {"%nctaid", kGridSize}};
  // Cooperative groups find the grid's barrier in two of the driver's.
  static const auto& plain =
      *new std::map<std::string_view, Preset>{{"%laneid", {kLane}},
                                              {"%warpid", {kWarp}},
                                              {"%nwarpid", {kNumber, 64}},
                                              {"%smid", {kNumber, 0}},
                                              {"WARP_SZ", {kNumber, kLanes}},
                                              {"%lanemask_lt", {kLaneMask, 1}},
                                              {"%lanemask_eq", {kLaneMask, 2}},
                                              {"%lanemask_le", {kLaneMask, 3}},
                                              {"%lanemask_gt", {kLaneMask, 4}},
                                              {"%lanemask_ge", {kLaneMask, 6}},
                                              {"%dynamic_smem_size", {kDynamicSharedBytes}},
                                              {"%envreg1", {kGridBarrier, 32}},
                                              {"%envreg2", {kGridBarrier, 0}}};
  if (with_axes.contains(name) && part.size() == 2 && part[1] >= 'x' && part[1] <= 'z')
    return Preset{with_axes.at(name), static_cast<U64>(part[1] - 'x')};
  return plain.contains(name) ? std::optional(plain.at(name)) : std::nullopt;
}

bool IsClock(std::string_view name) {
  return name == "%clock" || name == "%clock64" || name == "%globaltimer";
}

void ReadClock(Warp& warp, const Instruction& instruction) {
  constexpr U64 kTicksPerReading = 1000;
  const U64 now = warp.block.shared_by_blocks.clock += kTicksPerReading;
  warp.Write<U64>(instruction.r[0], warp.active, [now](U32 /*lane*/) { return now; });
}

}  // namespace ranktest::internal::ptx
