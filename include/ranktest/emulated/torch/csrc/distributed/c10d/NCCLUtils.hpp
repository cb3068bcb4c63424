// Takes the place of the header of this name, as far as programs use it for their own calls.
#pragma once

#include <nccl.h>

#include <map>

#include <ATen/core/Tensor.h>

#define C10D_NCCL_CHECK(call, reason)                                            \
  do {                                                                           \
    const ncclResult_t c10d_nccl_status = (call);                                \
    TORCH_CHECK_WITH(DistBackendError, c10d_nccl_status == ncclSuccess,          \
                     "NCCL error: ", ncclGetErrorString(c10d_nccl_status), "\n", \
                     ncclGetLastError(nullptr));                                 \
  } while (false)

namespace c10d::inline emulated {

inline ncclDataType_t getNcclDataType(at::ScalarType type) {
  static const std::map<at::ScalarType, ncclDataType_t> types{{at::kBool, ncclUint8},
                                                              {at::kByte, ncclUint8},
                                                              {at::kChar, ncclInt8},
                                                              {at::kInt, ncclInt32},
                                                              {at::kLong, ncclInt64},
                                                              {at::kHalf, ncclFloat16},
                                                              {at::kBFloat16, ncclBfloat16},
                                                              {at::kFloat, ncclFloat32},
                                                              {at::kDouble, ncclFloat64},
                                                              {at::kFloat8_e4m3fn, ncclFloat8e4m3},
                                                              {at::kFloat8_e5m2, ncclFloat8e5m2}};
  TORCH_CHECK_TYPE(types.count(type) > 0, "NCCL has no data type for ", type);
  return types.at(type);
}

}  // namespace c10d::inline emulated
