#include "harness/libraries/cublas/calls.h"

#include <algorithm>
#include <cstring>

#include "harness/libraries/cublas/dense_product.h"
#include "harness/libraries/cublas/operands.h"
#include "harness/libraries/cuda/capture.h"
#include "harness/libraries/cuda/handles.h"
#include "harness/libraries/cuda/lazy_loading.h"
#include "harness/libraries/cuda/refusals.h"
#include "harness/libraries/cuda/streams.h"

namespace ranktest::internal::blas {
namespace {

bool IsEmpty(const Product& product) {
  return product.batches == 0 || product.d.rows == 0 || product.d.columns == 0;
}

Matrix PointersIn(const Matrix& matrix, std::int64_t batches) {
  return {matrix.data, NumberType::kUint64, batches};
}

// The pointers are known only when it runs.
void RunByPointers(const Call& call, const std::vector<Product>& groups,
                   const gpu::Event& own) try {
  OperandList list(call.op, call.site, call.handle.gpu, true);
  std::vector<Product> products;
  for (const Product& group : groups) {
    for (std::int64_t batch = 0; batch < group.batches; ++batch) {
      Product one = group;
      one.batches = 1;
      for (Matrix* const matrix : {&one.a, &one.b, &one.c, &one.d})
        matrix->data = static_cast<const void* const*>(matrix->data)[batch];
      products.push_back(list.Bind(one));
    }
  }
  list.RequireSeparateResults();
  TheGpus().Touch(own, list.operands);
  std::ranges::for_each(products, Calculate);
} catch (const CudaError& error) {
  throw LastingError(error.code, error.what(), call.handle.gpu);
}

}  // namespace

const char* NameOfStatus(Status status) {
  switch (status) {
    case Status::kSuccess:
      return "CUBLAS_STATUS_SUCCESS";
    case Status::kNotInitialized:
      return "CUBLAS_STATUS_NOT_INITIALIZED";
    case Status::kInvalidValue:
      return "CUBLAS_STATUS_INVALID_VALUE";
    case Status::kExecutionFailed:
      return "CUBLAS_STATUS_EXECUTION_FAILED";
    case Status::kNotSupported:
      return "CUBLAS_STATUS_NOT_SUPPORTED";
  }
  return "CUBLAS_STATUS_INTERNAL_ERROR";
}

Status BlasCall(const char* name, const std::function<void()>& body) {
  return LibraryCall(name, body, NameOfStatus, Status::kExecutionFailed, Status::kNotInitialized);
}

NumberType TypeOfData(int data_type) {
  using enum NumberType;
  constexpr std::array<std::pair<int, NumberType>, 6> kTypes{{{kFloatData, kFloat32},
                                                              {kDoubleData, kFloat64},
                                                              {kHalfData, kFloat16},
                                                              {3, kInt8},
                                                              {10, kInt32},
                                                              {14, kBfloat16}}};
  const auto* const found =
      std::ranges::find(kTypes, data_type, &std::pair<int, NumberType>::first);
  if (found != kTypes.end()) return found->second;
  if (data_type >= 4 && data_type <= 7) ReportUnemulated("cuBLAS on complex numbers");
  throw BlasError(Status::kNotSupported,
                  "the GPU has no arithmetic for the data type " + std::to_string(data_type));
}

Compute ComputeOf(int compute_type) {
  using enum Compute;
  // cuBLAS still takes a data type in its place. Each of the plain ones has a pedantic form.
  static const auto& known = *new std::map<int, Compute>{{kFloatData, kFloat},
                                                         {kDoubleData, kDouble},
                                                         {kHalfData, kHalf},
                                                         {10, kInt},
                                                         {kHalfSums, kHalf},
                                                         {65, kHalf},
                                                         {kFloatSums, kFloat},
                                                         {69, kFloat},
                                                         {kDoubleSums, kDouble},
                                                         {71, kDouble},
                                                         {72, kInt},
                                                         {73, kInt},
                                                         {74, kFloatOfHalf},
                                                         {75, kFloatOfBfloat},
                                                         {77, kFloatOfTensorFloat},
                                                         {78, kFloat},
                                                         {79, kDouble}};
  Require(known.contains(compute_type), Status::kNotSupported, "there is no such compute type");
  const char* const overridden = std::getenv("NVIDIA_TF32_OVERRIDE");
  const Compute compute = known.at(compute_type);
  return compute == kFloatOfTensorFloat && overridden != nullptr && *overridden == '0' ? kFloat
                                                                                       : compute;
}

NumberType ScaleTypeOf(Compute compute) {
  if (compute == Compute::kHalf) return NumberType::kFloat16;
  if (compute == Compute::kInt) return NumberType::kInt32;
  return compute == Compute::kDouble ? NumberType::kFloat64 : NumberType::kFloat32;
}

// The table in the manual of cublasGemmEx().
void RequireKnownTypes(const Product& product) {
  using enum NumberType;
  const NumberType in = product.a.type;
  const NumberType out = product.d.type;
  const NumberType sums = ScaleTypeOf(product.compute);
  bool is_known = in == sums && out == sums;
  if (sums == kInt32) is_known = in == kInt8 && (out == kInt32 || out == kInt8);
  if (sums == kFloat32)
    is_known = in != kFloat64 && in != kInt32 && (out == kFloat32 || (out == in && in != kInt8));
  if (!is_known || product.b.type != in || product.c.type != out) {
    throw BlasError(Status::kNotSupported, "there is no product of " + std::string(NameOf(in)) +
                                               " and " + std::string(NameOf(product.b.type)) +
                                               " to " + std::string(NameOf(out)) +
                                               " with sums of " + std::string(NameOf(sums)));
  }
  const auto has_whole_words = [](const Matrix& matrix) {
    return std::max(matrix.row_step, matrix.column_step) % 4 == 0 &&
           gpu::AddressOf(matrix.data) % 4 == 0;
  };
  Require(
      sums != kInt32 || (has_whole_words(product.a) && has_whole_words(product.b)),
      Status::kNotSupported,
      "for sums of int32, the addresses and leading dimensions of A and B must be multiples of 4");
}

bool Transposes(int operation) {
  RequireValid(operation >= 0 && operation <= 2, "there is no such operation");
  return operation != 0;
}

Status CreateHandle(const char* op, void** handle) {
  return BlasCall(op, [&] {
    if (!CanMultiply()) {
      ReportGpuMisuse(
          {op, CallerSite(), "is not emulated, since ranktest was built without Eigen",
           "Install Eigen, which Debian has in libeigen3-dev, and build ranktest again."});
      throw BlasError(Status::kNotInitialized, "it is not emulated");
    }
    LoadLibraryCode("cuBLAS", op);
    Out(handle, Status::kInvalidValue) = NewHandle<void*>(std::make_shared<Handle>());
  });
}

std::shared_ptr<Handle> HandleOf(const void* handle) {
  return ObjectOf<Handle>(handle, Status::kNotInitialized);
}

Call::Call(const char* op, const Handle& handle)
    : op(op), handle(handle), site(CallerSite()), stream(StreamOf(handle.stream)) {
  const std::string current = ", and GPU " + std::to_string(CurrentGpu()) + " is current";
  if (handle.gpu != CurrentGpu()) {
    RefuseWork(cudaErrorInvalidDevice,
               {op, site, "was given a handle of GPU " + std::to_string(handle.gpu) + current,
                "Make a handle for each GPU, and call cudaSetDevice() before you use it.",
                "The handle was made", handle.site});
  }
  if (stream->info().gpu != CurrentGpu()) {
    RefuseWork(
        cudaErrorInvalidResourceHandle,
        {op, site, "was given a stream of GPU " + std::to_string(stream->info().gpu) + current,
         "Call cudaSetDevice() before the stream is created."});
  }
}

Factor Call::FactorAt(const void* pointer, NumberType type, bool is_on_gpu) const {
  RequireValid(pointer != nullptr, "alpha or beta is null");
  if (is_on_gpu) return {0, {pointer, type}};
  RequireOfHost(op, site, pointer);
  return {ValueOf(pointer, type)};
}

void Call::LoadKernel() const {
  if (!IsCaptured(stream)) LoadLibraryCode("a kernel of cuBLAS", op);
}

void Call::Submit(const Product& product) const {
  if (IsEmpty(product)) return;
  OperandList list(op, site, handle.gpu);
  const Product bound = list.Bind(product);
  list.RequireSeparateResults();
  if (product.has_b) list.AddWorkspace(handle.workspace);
  LoadKernel();
  AddWork(stream, cudaGraphNodeTypeKernel,
          {gpu::Command::Kind::kWork, op, site, std::move(list.operands),
           [bound](const gpu::Event& /*own*/) { Calculate(bound); }});
}

void Call::SubmitByPointers(std::vector<Product> groups) const {
  std::erase_if(groups, IsEmpty);
  if (groups.empty()) return;
  OperandList list(op, site, handle.gpu);
  for (Product& group : groups) {
    for (const auto& [matrix, role] :
         {std::pair(&group.a, "Aarray"), {&group.b, "Barray"}, {&group.c, "Carray"}})
      matrix->data = list.Bind(PointersIn(*matrix, group.batches), role, false).data;
    group.d.data = group.c.data;
  }
  list.AddWorkspace(handle.workspace);
  LoadKernel();
  AddWork(stream, {cudaGraphNodeTypeKernel,
                   [call = *this, groups, operands = list.operands](const gpu::Stream& own) {
                     RequireLiveMemory(call.op, call.site, operands);
                     TheGpus().Enqueue(
                         own,
                         {gpu::Command::Kind::kKernel, call.op, call.site, operands,
                          [call, groups, kept = TheGpus().memory().KeepFreedMemory()](
                              const gpu::Event& event) { RunByPointers(call, groups, event); }});
                   }});
}

void Call::SubmitSummary(Summary summary, const Matrix& x, const Matrix& y,
                         const Matrix& result) const {
  RequireValid(result.data != nullptr, "the pointer for the result is null");
  const bool waits = !handle.has_scalars_on_gpu;
  if (waits) {
    RequireOfHost(op, site, result.data);
    RequireNoCaptureOf(stream);
  }
  OperandList list(op, site, handle.gpu);
  double answer = 0;
  const auto run = [summary, x = list.Bind(x, "x", false),
                    y = summary == Summary::kDot ? list.Bind(y, "y", false) : y,
                    to = waits ? Matrix{&answer, result.type} : list.Bind(result, "result", true)](
                       const gpu::Event& /*own*/) { Summarize(summary, x, y, to); };
  LoadKernel();
  AddWork(stream, cudaGraphNodeTypeKernel,
          {gpu::Command::Kind::kWork, op, site, std::move(list.operands), run});
  if (!waits) return;
  TheGpus().Synchronize(stream, op);
  std::memcpy(const_cast<void*>(result.data), &answer, SizeOf(result.type));
}

}  // namespace ranktest::internal::blas
