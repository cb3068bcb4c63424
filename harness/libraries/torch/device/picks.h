// Which elements of its first argument an op picks by an index or a mask.
#pragma once

#include <span>

#include <ATen/core/function_schema.h>

#include "harness/emulator/gpu/race_detector.h"

namespace ranktest::internal {

// For Use::find_picked, or null if it cannot tell. `self` is that argument on the GPU, and `views`
// are all of them as the CPU's kernel gets them. It keeps a copy of the index.
std::shared_ptr<const std::function<gpu::Runs()>> FinderOfPicks(const c10::FunctionSchema& schema,
                                                                const c10::IValue& self,
                                                                std::span<const c10::IValue> views);

}  // namespace ranktest::internal
