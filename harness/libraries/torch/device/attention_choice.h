// Which kernel scaled_dot_product_attention() picks on a GPU: transformers/cuda/sdp_utils.cpp. A
// fused one needs little memory, and DTensor cannot shard the plain algorithm.
#pragma once

#include <string_view>

#include <ATen/SDPBackend.h>
#include <ATen/native/transformers/sdp_utils_cpp.h>

namespace ranktest::internal {

// Why that kernel does not take the call, or nothing if it does.
std::string_view ObstacleTo(at::SDPBackend kernel, const sdp::sdp_params& call);

// Once.
void RegisterAttentionChoice();

}  // namespace ranktest::internal
