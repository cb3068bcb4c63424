// What an op does with its arguments, from its schema and from what schemas do not say.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include <ATen/core/dispatch/Dispatcher.h>

namespace ranktest::internal {

// A set of them.
using Dtypes = std::uint64_t;
constexpr Dtypes BitOf(at::ScalarType dtype) { return Dtypes{1} << static_cast<int>(dtype); }

struct OpTraits {
  enum class Kind : std::uint8_t {
    kPlain,
    kView,
    kMetadata,        // It may allocate, but touches no data.
    kWaitsForStream,  // The host needs its result, or the result's size.
    kWaitsForValues,  // The same, unless its first tensor is empty.
    kEqual,           // The same, and unless the two have different shapes.
    kFill,            // It waits if its value is a tensor on a GPU.
    kIndexing,        // An index on the CPU, or a mask, makes the host wait.
    kRepeat,          // It waits unless it is told the size of its result.
    kHistogram,       // On a GPU it takes whole numbers, and waits unless it is told their range.
    kBatchNorm,       // In training it writes its running statistics.
    kSoftmax,         // Its half_to_float is for CUDA alone.
    kSoftmaxBackward,
    kFusedAdam,
    kLayerNorm,  // On a GPU its weights must have the dtype of its input.
  };
  // The last is read too, and cannot be a scalar of the CPU's.
  enum class Argument : std::uint8_t { kRead, kWritten, kGenerator, kOnlyOfGpu };

  Kind kind = Kind::kPlain;
  bool picks_elements = false;  // Of its first argument, by an index or a mask.
  bool is_of_aten = false;
  // If it gives nothing else, a trial on other values shows the shapes of its results.
  bool gives_tensors = false;
  std::vector<Argument> arguments;
  // libtorch turns mul_() into mul() with out=. For such an op this is "aten::mul_". It lasts for
  // good.
  std::string_view in_place_name{};
  Dtypes lacked_by_cpu = 0;  // A GPU takes them.
  Dtypes lacked_by_gpu = 0;  // For its first tensor.
};

OpTraits TraitsOf(const c10::OperatorHandle& op);

}  // namespace ranktest::internal
