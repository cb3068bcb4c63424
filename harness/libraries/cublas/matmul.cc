// cuBLASLt's product, and its heuristics, which know one algorithm.

#include <algorithm>

#include "harness/libraries/cublas/calls.h"
#include "harness/libraries/cublas/descriptors.h"
#include "harness/libraries/cuda/refusals.h"

namespace ranktest::internal::blas {
namespace {

// As cublasLtMatmulAlgo_t.
struct Algorithm {
  std::uint64_t workspace;
  std::array<std::uint64_t, 7> unused;
};

// As cublasLtMatmulHeuristicResult_t.
struct Proposal {
  Algorithm algorithm;
  std::size_t workspace;
  Status status = Status::kSuccess;
  float waves = 1;
  std::array<int, 4> unused{};
};

Matrix MatrixIn(const Layout* layout, const void* data, int operation) {
  RequireValid(layout != nullptr, "a layout is null");
  if (layout->order > 1 || layout->batch_mode != 0) {
    ReportUnemulated("cuBLASLt on matrices in tiles, or in arrays of pointers,");
    throw BlasError(Status::kNotSupported, "the layout is not emulated");
  }
  const bool by_rows = layout->order == 1;
  RequireValid(layout->rows >= 0 && layout->columns >= 0 &&
                   layout->leading >= (by_rows ? layout->columns : layout->rows),
               "a leading dimension is less than its matrix needs");
  const Matrix matrix{data,
                      TypeOfData(layout->type),
                      layout->rows,
                      layout->columns,
                      by_rows ? layout->leading : 1,
                      by_rows ? 1 : layout->leading,
                      layout->stride};
  return Transposes(operation) ? matrix.Transposed() : matrix;
}

std::string ShapeOf(const Matrix& matrix) {
  return std::to_string(matrix.rows) + "x" + std::to_string(matrix.columns);
}

// All but its scalars and its epilogue's memory. The arrays are for A, B, C and D.
Product ProductIn(const Matmul* matmul, const std::array<const Layout*, 4>& layouts,
                  const std::array<const void*, 4>& data = {}) {
  constexpr std::array kEpilogues{1U,
                                  kRelu,
                                  kRelu | kHasAux,
                                  kAddsBias,
                                  kRelu | kAddsBias,
                                  kRelu | kHasAux | kAddsBias,
                                  kReluGradient | kHasAux,
                                  kReluGradient | kHasAux | kBiasGradient,
                                  kGelu,
                                  kGelu | kHasAux,
                                  kGelu | kAddsBias,
                                  kGelu | kHasAux | kAddsBias,
                                  kGeluGradient | kHasAux,
                                  kGeluGradient | kHasAux | kBiasGradient,
                                  kSumsA,
                                  kSumsB};
  RequireValid(matmul != nullptr, "the descriptor is null");
  RequireValid(std::ranges::count(kEpilogues, matmul->epilogue) > 0, "there is no such epilogue");
  Product p{
      ComputeOf(matmul->compute),
      {},
      MatrixIn(layouts[0], data[0], matmul->operations[0]),
      MatrixIn(layouts[1], data[1], matmul->operations[1]),
      {},
      MatrixIn(layouts[2] != nullptr ? layouts[2] : layouts[3], data[2], matmul->operations[2]),
      MatrixIn(layouts[3], data[3], 0),
      layouts[3]->batches,
      true,
      matmul->epilogue};
  if (p.a.columns != p.b.rows || p.a.rows != p.d.rows || p.b.columns != p.d.columns ||
      ShapeOf(p.c) != ShapeOf(p.d)) {
    throw BlasError(Status::kInvalidValue, "the shapes do not fit: op(A) is " + ShapeOf(p.a) +
                                               ", op(B) " + ShapeOf(p.b) + ", C " + ShapeOf(p.c) +
                                               " and D " + ShapeOf(p.d));
  }
  RequireValid(p.batches > 0 && std::ranges::all_of(layouts,
                                                    [&](const Layout* one) {
                                                      return one == nullptr ||
                                                             one->batches == p.batches;
                                                    }),
               "the layouts have different counts of batches");
  RequireKnownTypes(p);
  Require((p.epilogue != kSumsA || matmul->operations[0] == 0) &&
              (p.epilogue != kSumsB || matmul->operations[1] != 0),
          Status::kNotSupported,
          "for the gradient of a bias, A must not be transposed, and B must be");
  const NumberType scale = TypeOfData(matmul->scale_type);
  Require(scale == ScaleTypeOf(p.compute) ||
              (p.compute == Compute::kInt && scale == NumberType::kFloat32),
          Status::kNotSupported, "the scale type does not go with the compute type");
  Require(
      std::ranges::count(matmul->scales, nullptr) == std::ssize(matmul->scales),
      Status::kNotSupported,
      "scales of matrices are for floats of 8 bits, which a GPU of compute capability 8.0 lacks");
  return p;
}

void RequireWorkspace(const Product& p, std::uint64_t bytes) {
  Require((p.epilogue & kBiasGradient) == 0 || bytes > 0, Status::kNotSupported,
          "the gradient of a bias after that of an activation needs a workspace");
}

void AddEpilogue(const Matmul& matmul, Product& p) {
  const auto has = [&](unsigned steps) { return (p.epilogue & steps) != 0; };
  const auto type_of = [&](int given) { return given < 0 ? p.d.type : TypeOfData(given); };
  RequireValid(has(kAddsBias | kBiasGradient | kSumsA | kSumsB) == (matmul.bias != nullptr),
               matmul.bias == nullptr ? "the epilogue needs a pointer to the bias"
                                      : "there is a pointer to a bias, and the epilogue has none");
  const NumberType bias_type = matmul.bias_type < 0 && p.d.type == NumberType::kInt8
                                   ? TypeOfData(matmul.scale_type)
                                   : type_of(matmul.bias_type);
  p.bias = {matmul.bias, bias_type,         has(kSumsB) ? p.d.columns : p.d.rows, 1, 1,
            0,           matmul.bias_stride};
  Require(has(kHasAux) || !has(kRelu | kGelu) || matmul.aux == nullptr, Status::kNotSupported,
          "there is a pointer to an auxiliary buffer, and the epilogue has none");
  if (!has(kHasAux)) return;
  const bool has_bits = has(kRelu | kReluGradient);
  RequireValid(matmul.aux != nullptr && matmul.aux_leading >= p.d.rows &&
                   matmul.aux_leading % (has_bits ? 128 : 8) == 0,
               "the epilogue needs a buffer whose leading dimension has room for the rows, and is "
               "a multiple of 8, or for ReLU of 128");
  p.aux = has_bits ? Matrix{matmul.aux, NumberType::kUint8,     (p.d.rows + 7) / 8,   p.d.columns,
                            1,          matmul.aux_leading / 8, matmul.aux_stride / 8}
                   : Matrix{matmul.aux, type_of(matmul.aux_type), p.d.rows,         p.d.columns,
                            1,          matmul.aux_leading,       matmul.aux_stride};
}

void AddFactors(const Call& call, const Matmul& matmul, const void* alpha, const void* beta,
                Product& p) {
  // As cublasLtPointerMode_t.
  enum Mode : std::uint8_t { kHost, kDevice, kVectors, kVectorAndZero, kVectorAndHost };
  const int mode = matmul.pointer_mode;
  RequireValid(mode >= kHost && mode <= kVectorAndHost, "there is no such pointer mode");
  const NumberType type = TypeOfData(matmul.scale_type);
  p.alpha = call.FactorAt(alpha, type, mode != kHost);
  if (mode != kVectorAndZero)
    p.beta = call.FactorAt(beta, type, mode == kDevice || mode == kVectors);
  if (mode >= kVectors) p.alpha.in_memory = {alpha, type, p.d.rows, 1, 1, 0, matmul.alpha_stride};
  if (mode == kVectors) p.beta.in_memory.rows = p.d.rows;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming, misc-use-internal-linkage)
extern "C" {

// A real algorithm may need any workspace that it is allowed, so this one asks for some.
Status cublasLtMatmulAlgoGetHeuristic(void* handle, const Matmul* matmul, const Layout* a,
                                      const Layout* b, const Layout* c, const Layout* d,
                                      const Preference* preference, int room, Proposal* proposals,
                                      int* count) {
  return BlasCall(__func__, [&] {
    Out(count, Status::kInvalidValue) = 0;
    HandleOf(handle);
    RequireValid(preference != nullptr && room > 0 && proposals != nullptr,
                 "it needs a preference, and room for a result");
    RequireWorkspace(ProductIn(matmul, {a, b, c, d}), preference->most_workspace);
    const std::uint64_t workspace = std::min<std::uint64_t>(preference->most_workspace, 1024);
    proposals[0] = {{workspace, {}}, workspace};
    *count = 1;
  });
}

Status cublasLtMatmulAlgoCheck(void* handle, const Matmul* matmul, const Layout* a, const Layout* b,
                               const Layout* c, const Layout* d, const Algorithm* algorithm,
                               Proposal* proposal) {
  return BlasCall(__func__, [&] {
    HandleOf(handle);
    ProductIn(matmul, {a, b, c, d});
    Out(proposal, Status::kInvalidValue) = {Out(algorithm, Status::kInvalidValue),
                                            Out(algorithm, Status::kInvalidValue).workspace};
  });
}

Status cublasLtMatmul(void* handle, const Matmul* matmul, const void* alpha, const void* a,
                      const Layout* a_layout, const void* b, const Layout* b_layout,
                      const void* beta, const void* c, const Layout* c_layout, void* d,
                      const Layout* d_layout, const Algorithm* algorithm, void* workspace,
                      std::size_t workspace_bytes, cudaStream_t stream) {
  return BlasCall(__func__, [&] {
    Handle own = *HandleOf(handle);
    own.stream = stream;
    const bool uses_workspace = algorithm == nullptr || algorithm->workspace > 0;
    own.workspace = {workspace, NumberType::kUint8,
                     uses_workspace ? static_cast<std::int64_t>(workspace_bytes) : 0};
    const Call call("cublasLtMatmul", own);
    Product product = ProductIn(matmul, {a_layout, b_layout, c_layout, d_layout}, {a, b, c, d});
    RequireWorkspace(product, workspace_bytes);
    AddEpilogue(*matmul, product);
    AddFactors(call, *matmul, alpha, beta, product);
    call.Submit(product);
  });
}
}
// NOLINTEND(readability-identifier-naming, misc-use-internal-linkage)

}  // namespace ranktest::internal::blas
