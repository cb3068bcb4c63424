#include "harness/libraries/cublas/descriptors.h"

#include <algorithm>
#include <cstring>
#include <span>

#include "harness/libraries/cublas/calls.h"
#include "harness/libraries/cuda/refusals.h"

namespace ranktest::internal::blas {
namespace {

using Field = std::span<std::byte>;

template <typename T>
Field FieldOf(T& member) {
  return std::as_writable_bytes(std::span(&member, 1));
}

// By the numbers of cublasLt.h. One that is not emulated is empty.
Field Find(Layout& own, std::size_t attribute) {
  const std::array fields{
      FieldOf(own.type),      FieldOf(own.order),   FieldOf(own.rows),   FieldOf(own.columns),
      FieldOf(own.leading),   FieldOf(own.batches), FieldOf(own.stride), Field(),
      FieldOf(own.batch_mode)};
  return attribute < fields.size() ? fields.at(attribute) : Field();
}

Field Find(Matmul& own, std::size_t attribute) {
  switch (attribute) {
    case 0:
      return FieldOf(own.compute);
    case 1:
      return FieldOf(own.scale_type);
    case 2:
      return FieldOf(own.pointer_mode);
    case 3:
    case 4:
    case 5:
      return FieldOf(own.operations.at(attribute - 3));
    case 7:
      return FieldOf(own.epilogue);
    case 8:
      return FieldOf(own.bias);
    case 10:
      return FieldOf(own.bias_stride);
    case 11:
      return FieldOf(own.aux);
    case 12:
      return FieldOf(own.aux_leading);
    case 13:
      return FieldOf(own.aux_stride);
    case 14:
      return FieldOf(own.alpha_stride);
    case 15:
      return FieldOf(own.multiprocessors);
    case 17:
    case 18:
    case 19:
    case 20:
    case 21:
      return FieldOf(own.scales.at(attribute - 17));
    case 22:
      return FieldOf(own.aux_type);
    case 25:
      return FieldOf(own.accumulates_fast);
    case 26:
      return FieldOf(own.bias_type);
    default:
      return {};
  }
}

Field Find(Preference& own, std::size_t attribute) {
  constexpr std::array<std::size_t, 7> kLimits{0, 3, 5, 6, 7, 8, 9};
  if (attribute == 1 || attribute == 12)
    return FieldOf(attribute == 1 ? own.most_workspace : own.implementations);
  const auto* const limit = std::ranges::find(kLimits, attribute);
  return limit == kLimits.end()
             ? Field()
             : FieldOf(own.limits.at(static_cast<std::size_t>(limit - kLimits.begin())));
}

template <typename Descriptor>
Field FieldFor(const char* op, Descriptor* own, unsigned attribute) {
  const Field field = Find(Out(own, Status::kInvalidValue), attribute);
  if (!field.empty()) return field;
  ReportUnemulated(op + (" with the attribute " + std::to_string(attribute)));
  throw BlasError(Status::kNotSupported, "the attribute is not emulated");
}

void RequireSize(const void* value, std::size_t bytes, Field field) {
  if (value == nullptr || bytes != field.size())
    throw BlasError(Status::kInvalidValue, "the attribute has " + std::to_string(field.size()) +
                                               " bytes, and the value is null or has " +
                                               std::to_string(bytes));
}

template <typename Descriptor>
Status SetAttribute(const char* op, Descriptor* own, unsigned attribute, const void* value,
                    std::size_t bytes) {
  return BlasCall(op, [&] {
    const Field field = FieldFor(op, own, attribute);
    RequireSize(value, bytes, field);
    std::memcpy(field.data(), value, bytes);
  });
}

template <typename Descriptor>
Status GetAttribute(const char* op, Descriptor* own, unsigned attribute, void* value,
                    std::size_t bytes, std::size_t* written) {
  return BlasCall(op, [&] {
    const Field field = FieldFor(op, own, attribute);
    if (written != nullptr) *written = field.size();
    if (bytes == 0 && written != nullptr) return;
    RequireSize(value, bytes, field);
    std::memcpy(value, field.data(), bytes);
  });
}

template <typename Descriptor>
Status Init(Descriptor* room, const Descriptor& value) {
  if (room == nullptr) return Status::kInvalidValue;
  *room = value;
  return Status::kSuccess;
}

// The program may copy as many bytes as its header's struct has.
template <typename Descriptor>
Status Create(Descriptor** made, const Descriptor& value) {
  if (made == nullptr) return Status::kInvalidValue;
  *made = new (operator new(256)) Descriptor(value);
  return Status::kSuccess;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming, misc-use-internal-linkage, bugprone-macro-parentheses)
extern "C" {

Status cublasLtMatrixLayoutCreate(Layout** made, int type, std::int64_t rows, std::int64_t columns,
                                  std::int64_t leading) {
  return Create(made, {type, 0, rows, columns, leading});
}
Status cublasLtMatrixLayoutInit_internal(Layout* room, std::size_t /*bytes*/, int type,
                                         std::int64_t rows, std::int64_t columns,
                                         std::int64_t leading) {
  return Init(room, {type, 0, rows, columns, leading});
}
Status cublasLtMatmulDescCreate(Matmul** made, int compute, int scale_type) {
  return Create(made, {compute, scale_type});
}
Status cublasLtMatmulDescInit_internal(Matmul* room, std::size_t /*bytes*/, int compute,
                                       int scale_type) {
  return Init(room, {compute, scale_type});
}
Status cublasLtMatmulPreferenceCreate(Preference** made) { return Create(made, {}); }
Status cublasLtMatmulPreferenceInit_internal(Preference* room) { return Init(room, {}); }

#define RANKTEST_DESCRIPTOR(Name, Descriptor)                                                 \
  Status cublasLt##Name##Destroy(Descriptor* own) {                                           \
    operator delete(own);                                                                     \
    return Status::kSuccess;                                                                  \
  }                                                                                           \
  Status cublasLt##Name##SetAttribute(Descriptor* own, unsigned attribute, const void* value, \
                                      std::size_t bytes) {                                    \
    return SetAttribute(__func__, own, attribute, value, bytes);                              \
  }                                                                                           \
  Status cublasLt##Name##GetAttribute(Descriptor* own, unsigned attribute, void* value,       \
                                      std::size_t bytes, std::size_t* written) {              \
    return GetAttribute(__func__, own, attribute, value, bytes, written);                     \
  }
RANKTEST_DESCRIPTOR(MatrixLayout, Layout)
RANKTEST_DESCRIPTOR(MatmulDesc, Matmul)
RANKTEST_DESCRIPTOR(MatmulPreference, Preference)
#undef RANKTEST_DESCRIPTOR
}
// NOLINTEND(readability-identifier-naming, misc-use-internal-linkage, bugprone-macro-parentheses)

}  // namespace ranktest::internal::blas
