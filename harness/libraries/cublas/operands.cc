#include "harness/libraries/cublas/operands.h"

#include <algorithm>

#include "harness/libraries/cuda/errors.h"
#include "harness/libraries/cuda/memory.h"

namespace ranktest::internal::blas {
namespace {

// Of `count` batches from `first` on.
ByteRegion RegionOf(const Matrix& matrix, std::int64_t first, std::int64_t count) {
  const auto size = static_cast<std::int64_t>(SizeOf(matrix.type));
  const std::vector<std::int64_t> sizes{count, matrix.rows, matrix.columns};
  std::vector<std::int64_t> steps{matrix.batch_step, matrix.row_step, matrix.column_step};
  std::int64_t lowest = first * matrix.batch_step;
  for (std::size_t i = 0; i < steps.size(); ++i) {
    lowest += std::min<std::int64_t>(steps[i], 0) * (sizes[i] - 1);
    steps[i] = std::abs(steps[i]);
  }
  return {gpu::AddressOf(matrix.data) + static_cast<std::uintptr_t>(lowest * size), size, sizes,
          steps};
}

}  // namespace

const gpu::Operand& OperandList::Add(const Matrix& matrix, const char* role, bool writes,
                                     std::int64_t batches) {
  const ByteRegion region = RegionOf(matrix, 0, batches);
  const void* const begin = gpu::AsPointer(region.begin());
  Located found{is_late_ ? TheGpus().memory().FindForKernel(begin) : nullptr};
  if (!found.allocation || found.allocation->end() < region.end() ||
      !MayUse(gpu_, *found.allocation))
    found = LocateFor(gpu_, begin, region.end() - region.begin(), true);
  if (matrix.data == nullptr) found.flaw = "a null pointer";
  if (found.flaw.empty() && region.begin() % SizeOf(matrix.type) != 0)
    found.flaw = "a pointer that is not aligned to its type";
  if (!found.flaw.empty()) {
    RefuseWork(cudaErrorIllegalAddress,
               {op_, site_, "was given, as " + std::string(role) + ", " + found.flaw,
                found.overruns ? "Check the sizes, the leading dimension and the stride. cuBLAS "
                                 "takes matrices by columns."
                               : "cuBLAS takes live memory of its own GPU or of an enabled peer, "
                                 "and pinned or managed memory.",
                found.origin, found.origin_site});
  }
  gpu::Operand operand{found.allocation, {region, writes}, NameOf(matrix.type), {matrix.rows}};
  if (matrix.columns > 1) operand.shape.push_back(matrix.columns);
  if (batches > 1) operand.shape.insert(operand.shape.begin(), batches);
  return operands.emplace_back(std::move(operand));
}

Matrix OperandList::Bind(const Matrix& matrix, const char* role, bool writes,
                         std::int64_t batches) {
  if (matrix.rows == 0 || matrix.columns == 0) return matrix;
  const gpu::Operand& operand = Add(matrix, role, writes, batches);
  const ByteRegion& region = operand.use.region;
  Matrix reached = matrix;
  reached.data = operand.allocation->Reach(region.begin(), region.end() - region.begin()) +
                 (gpu::AddressOf(matrix.data) - region.begin());
  return reached;
}

Product OperandList::Bind(const Product& product) {
  Product bound = product;
  const auto bind = [&](Matrix& matrix, const char* role, bool writes) {
    matrix = Bind(matrix, role, writes, product.batches);
  };
  const auto has = [&](unsigned steps) { return (product.epilogue & steps) != 0; };
  if (product.alpha.in_memory.data != nullptr) bind(bound.alpha.in_memory, "alpha", false);
  if (product.beta.in_memory.data != nullptr) bind(bound.beta.in_memory, "beta", false);
  const bool reads_factors = !product.alpha.is_zero() || has(kSumsA | kSumsB);
  if (reads_factors) bind(bound.a, "A", false);
  if (reads_factors && product.has_b) {
    bind(bound.b, "B", false);
    for (const Matrix& factor : {product.a, product.b})
      factors_.push_back(RegionOf(factor, 0, product.batches));
  }
  const bool is_in_place = product.c.data == product.d.data;
  if (!product.beta.is_zero()) bind(bound.c, "C", false);
  bind(bound.d, is_in_place ? "C" : "the result", true);
  for (std::int64_t batch = 0; batch < product.batches; ++batch)
    results_.push_back(RegionOf(product.d, batch, 1));
  if (has(kAddsBias | kBiasGradient | kSumsA | kSumsB))
    bind(bound.bias, "the bias", !has(kAddsBias));
  if (has(kHasAux)) bind(bound.aux, "the epilogue's buffer", has(kRelu | kGelu));
  return bound;
}

void OperandList::AddWorkspace(const Matrix& bytes) {
  if (bytes.data != nullptr && bytes.rows > 0) Add(bytes, "the workspace", true, 1);
}

void OperandList::RequireSeparateResults() const {
  RegionIndex index;
  const auto is_taken = [&](const ByteRegion& region) { return index.Overlaps(region); };
  bool overlaps = false;
  for (const ByteRegion& result : results_) {
    overlaps = is_taken(result);
    if (overlaps) break;
    index.Insert(0, result);
  }
  if (!overlaps && std::ranges::none_of(factors_, is_taken)) return;
  ReportGpuMisuse(
      {op_, site_,
       overlaps ? "was given results that overlap each other"
                : "was given a result that overlaps a factor",
       "cuBLAS does not define what comes of that. Give each result memory of its own."});
}

void RequireOfHost(const char* op, int site, const void* pointer) {
  const auto allocation = TheGpus().memory().Find(pointer);
  if (allocation == nullptr ? !TheGpus().memory().IsGpuPointer(pointer)
                            : allocation->host_may_use())
    return;
  RefuseWork(cudaErrorIllegalAddress,
             {op, site, "was given a scalar in a GPU's memory, and its pointer mode is the host's",
              "Set the pointer mode to the device's."});
}

}  // namespace ranktest::internal::blas
