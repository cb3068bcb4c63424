// Any communication call of c10d as one kind of value, so that recording and emulation are each
// written once rather than per method.
#pragma once

#include <chrono>
#include <string>
#include <vector>

#include <ranktest/detail/backend_adapter.h>

#include "harness/runner/calls/footprint.h"
#include "harness/runner/protocol/call.h"

namespace ranktest::internal {

struct Request {
  CallKind kind = CallKind::kBarrier;
  Tensors inputs;  // Also the tensors of a call that works in place, and of recv.
  Tensors outputs;
  std::vector<std::size_t> list_sizes;  // Where one side is a list of lists, here laid end to end.
  c10d::ReduceOp reduce_op;
  std::int64_t peer = -1;
  std::int64_t root_tensor = 0;
  int tag = 0;
  std::vector<std::int64_t> input_splits;
  std::vector<std::int64_t> output_splits;
  std::chrono::milliseconds timeout = c10d::kUnsetTimeout;
  bool async = true;
  int batch = 0;
  std::optional<at::Tensor> sparse_indices;
  c10d::BarrierOptions barrier;
  bool wait_all_ranks = false;
};

// All but the number, the group and the site. The caller is `rank` in a group of `size`.
Call Describe(const Request& request, int rank, int size);
// Throws c10::ValueError for a root or peer that is not in the group.
void CheckPeer(const Request& request, int size);
// As CallHistory takes them.
std::int64_t BytesOf(const Request& request);

// The factor of a PREMUL_SUM, and the tensor that holds it, which is undefined for a plain number.
at::Scalar PremulFactor(const c10d::ReduceOp& op);
at::Tensor PremulTensor(const c10d::ReduceOp& op);

// Such as "float32".
std::string DtypeName(at::ScalarType type);

// Nothing for a tensor that has no plain memory, such as a sparse one.
std::optional<ByteRegion> RegionOf(const at::Tensor& tensor);

// In these two, `rank` is the caller's within the group.
bool WritesInputs(const Request& request, int rank);
// The memory that a call uses.
Footprint FootprintOf(const Request& request, int rank);

}  // namespace ranktest::internal
