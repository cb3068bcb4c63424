// Attention and its gradients on the CPU, a few queries at a time. So the host needs no more memory
// than a fused kernel would, give or take a copy of the keys.
#pragma once

#include <cstdint>
#include <optional>

#include <ATen/core/Tensor.h>

namespace ranktest::internal {

// The tensors have batch, head, token and channel. Keys and values may have fewer heads.
struct Attention {
  at::Tensor query, key, value;
  at::Tensor bias;  // It may be undefined.
  // If there is one, query i sees only the keys up to i + diagonal.
  std::optional<std::int64_t> diagonal;
  double scale = 1;
  double dropout = 0;
  std::uint64_t seed = 0;
};

// These and the gradients are of float.
struct Attended {
  at::Tensor result;
  at::Tensor log_sums;  // Of each query's exponentials.
};
struct AttentionGrads {
  at::Tensor query, key, value, bias;
};

Attended Attend(const Attention& given);

// `attended` may stem from more keys than these, as in ring attention.
AttentionGrads GradsOf(const Attention& given, const Attended& attended, const at::Tensor& grad,
                       bool for_bias);

}  // namespace ranktest::internal
