// cuBLAS's functions on matrices and vectors. All but the summaries are forms of one product.

#include <optional>
#include <utility>

#include "harness/libraries/cublas/calls.h"

namespace ranktest::internal::blas {
namespace {

constexpr int kTensorFloatSums = 77;

// As the program gives a matrix.
struct Stored {
  const void* data;
  int type;
  int leading;
  std::int64_t stride = 0;
};

// `rows` and `columns` are those after the operation.
Matrix MatrixOf(const Stored& stored, const char* name, int operation, int rows, int columns) {
  RequireValid(rows >= 0 && columns >= 0, "a size is negative");
  const bool transposes = Transposes(operation);
  if (transposes) std::swap(rows, columns);
  if (stored.leading < std::max(rows, 1)) {
    throw BlasError(Status::kInvalidValue,
                    std::string(name) + " is " + std::to_string(stored.leading) +
                        ", and the matrix has " + std::to_string(rows) +
                        " rows as it is stored. cuBLAS takes matrices by columns");
  }
  const Matrix matrix{stored.data, TypeOfData(stored.type), rows,         columns,
                      1,           stored.leading,          stored.stride};
  return transposes ? matrix.Transposed() : matrix;
}

// One column. With a negative step it begins at its far end.
Matrix VectorOf(const Stored& stored, int count) {
  Matrix vector{stored.data,  TypeOfData(stored.type), std::max(count, 0), 1, stored.leading, 0,
                stored.stride};
  if (stored.leading < 0 && count > 0)
    vector.data =
        static_cast<const char*>(stored.data) -
        (vector.rows - 1) * vector.row_step * static_cast<std::int64_t>(SizeOf(vector.type));
  return vector;
}

struct Gemm {
  int operation_a;
  int operation_b;
  int m;
  int n;
  int k;
  const void* alpha;
  Stored a;
  Stored b;
  const void* beta;
  Stored c;
  int compute;
  int batches = 1;
};

// Each shape that this refuses is refused by cuBLAS 13.1 on an H100.
bool HasKernelForWholeNumbers(const Gemm& gemm) {
  const auto [m, n, k] = std::array{gemm.m % 4 == 0, gemm.n % 4 == 0, gemm.k % 4 == 0};
  if (gemm.k == 0) return true;
  if (Transposes(gemm.operation_b)) return Transposes(gemm.operation_a) ? m && n && k : m || n;
  return gemm.n <= 16 || (k && (m || Transposes(gemm.operation_a)));
}

Product ProductOf(const Call& call, const Gemm& gemm) {
  RequireValid(gemm.batches >= 0, "the count of batches is negative");
  // Both CUBLAS_TF32_TENSOR_OP_MATH and the older CUBLAS_TENSOR_OP_MATH allow it.
  const bool may_round = gemm.compute == kFloatSums && call.handle.math_mode % 2 == 1;
  const Compute compute = ComputeOf(may_round ? kTensorFloatSums : gemm.compute);
  const Matrix c = MatrixOf(gemm.c, "ldc", 0, gemm.m, gemm.n);
  Product product{compute,
                  {},
                  MatrixOf(gemm.a, "lda", gemm.operation_a, gemm.m, gemm.k),
                  MatrixOf(gemm.b, "ldb", gemm.operation_b, gemm.k, gemm.n),
                  {},
                  c,
                  c,
                  gemm.batches};
  RequireKnownTypes(product);
  Require(compute != Compute::kInt || HasKernelForWholeNumbers(gemm), Status::kNotSupported,
          "for sums of int32 there is no kernel of this shape. Make the sizes multiples of 4");
  product.alpha = call.FactorAt(gemm.alpha, ScaleTypeOf(compute));
  product.beta = call.FactorAt(gemm.beta, ScaleTypeOf(compute));
  return product;
}

Status WithCall(const char* op, void* handle, const std::function<void(const Call&)>& body) {
  return BlasCall(op, [&] { body(Call(op, *HandleOf(handle))); });
}

Status Multiply(const char* op, void* handle, const Gemm& gemm) {
  return WithCall(op, handle, [&](const Call& call) { call.Submit(ProductOf(call, gemm)); });
}

Status MultiplyByPointers(const char* op, void* handle, const Gemm& gemm) {
  return WithCall(op, handle,
                  [&](const Call& call) { call.SubmitByPointers({ProductOf(call, gemm)}); });
}

void RequireTypesForGroups(const Gemm& gemm) {
  constexpr int kExactFloatSums = 69;
  const int type = gemm.a.type;
  const bool is_float =
      type == kFloatData && (gemm.compute == kExactFloatSums || gemm.compute == kTensorFloatSums);
  Require(type == gemm.c.type &&
              (is_float || gemm.compute == (type == kDoubleData ? kDoubleSums : kFloatSums)),
          Status::kNotSupported, "groups need matrices of one type, and sums of float or double");
}

// `gemm_of` gives a group with the start of each array.
Status MultiplyGroups(const char* op, void* handle, int count,
                      const std::function<Gemm(int)>& gemm_of) {
  return WithCall(op, handle, [&](const Call& call) {
    RequireValid(count >= 0, "the count of groups is negative");
    Require(!call.handle.has_scalars_on_gpu, Status::kNotSupported,
            "its scalars must be in the host's memory");
    std::vector<Product> groups;
    for (std::int64_t before = 0; std::cmp_less(groups.size(), count);
         before += groups.back().batches) {
      Gemm gemm = gemm_of(static_cast<int>(groups.size()));
      RequireTypesForGroups(gemm);
      for (Stored* const array : {&gemm.a, &gemm.b, &gemm.c})
        array->data = static_cast<const char*>(array->data) + before * std::int64_t{sizeof(void*)};
      for (const void** const scalar : {&gemm.alpha, &gemm.beta})
        *scalar = static_cast<const char*>(*scalar) +
                  groups.size() * SizeOf(ScaleTypeOf(ComputeOf(gemm.compute)));
      groups.push_back(ProductOf(call, gemm));
    }
    call.SubmitByPointers(std::move(groups));
  });
}

Compute ComputeFor(int data_type) {
  return data_type == kDoubleData ? Compute::kDouble : Compute::kFloat;
}

Status MultiplyVector(const char* op, void* handle, int operation, int m, int n, const void* alpha,
                      const Stored& a, const Stored& x, const void* beta, const Stored& y,
                      int batches) {
  return WithCall(op, handle, [&](const Call& call) {
    RequireValid(x.leading != 0 && y.leading != 0 && batches >= 0,
                 "a vector's step is 0, or the count of batches is negative");
    if (Transposes(operation)) std::swap(m, n);
    const Matrix matrix = MatrixOf(a, "lda", operation, m, n);
    if (n > 0)
      call.Submit({ComputeFor(a.type), call.FactorAt(alpha, matrix.type), matrix, VectorOf(x, n),
                   call.FactorAt(beta, matrix.type), VectorOf(y, m), VectorOf(y, m), batches});
  });
}

// y = alpha * x + beta * y. With no alpha, that is 1.
Status ScaleVector(const char* op, void* handle, int count, std::optional<const void*> alpha,
                   int scale_type, const Stored& x, double beta, const Stored& y) {
  return WithCall(op, handle, [&](const Call& call) {
    const Matrix result = VectorOf(y, count);
    call.Submit({ComputeFor(y.type),
                 alpha ? call.FactorAt(*alpha, TypeOfData(scale_type)) : Factor{1},
                 VectorOf(x, count),
                 {},
                 {beta},
                 result,
                 result,
                 1,
                 false});
  });
}

Status SummarizeVector(const char* op, void* handle, Summary summary, int count, const Stored& x,
                       const Stored& y, void* result, int result_type) {
  return WithCall(op, handle, [&](const Call& call) {
    const int length = summary == Summary::kDot || x.leading > 0 ? count : 0;
    call.SubmitSummary(
        summary, VectorOf(x, length), VectorOf(y, length),
        {result, summary == Summary::kLargest ? NumberType::kInt32 : TypeOfData(result_type)});
  });
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming, misc-use-internal-linkage, bugprone-macro-parentheses)
extern "C" {

Status cublasGemmEx(void* handle, int op_a, int op_b, int m, int n, int k, const void* alpha,
                    const void* a, int a_type, int lda, const void* b, int b_type, int ldb,
                    const void* beta, void* c, int c_type, int ldc, int compute) {
  return Multiply(__func__, handle,
                  {op_a,
                   op_b,
                   m,
                   n,
                   k,
                   alpha,
                   {a, a_type, lda},
                   {b, b_type, ldb},
                   beta,
                   {c, c_type, ldc},
                   compute});
}

Status cublasSgemmEx(void* handle, int op_a, int op_b, int m, int n, int k, const void* alpha,
                     const void* a, int a_type, int lda, const void* b, int b_type, int ldb,
                     const void* beta, void* c, int c_type, int ldc) {
  return Multiply(__func__, handle,
                  {op_a,
                   op_b,
                   m,
                   n,
                   k,
                   alpha,
                   {a, a_type, lda},
                   {b, b_type, ldb},
                   beta,
                   {c, c_type, ldc},
                   kFloatSums});
}

Status cublasGemmBatchedEx(void* handle, int op_a, int op_b, int m, int n, int k, const void* alpha,
                           const void* a, int a_type, int lda, const void* b, int b_type, int ldb,
                           const void* beta, const void* c, int c_type, int ldc, int batches,
                           int compute) {
  return MultiplyByPointers(__func__, handle,
                            {op_a,
                             op_b,
                             m,
                             n,
                             k,
                             alpha,
                             {a, a_type, lda},
                             {b, b_type, ldb},
                             beta,
                             {c, c_type, ldc},
                             compute,
                             batches});
}

Status cublasGemmStridedBatchedEx(void* handle, int op_a, int op_b, int m, int n, int k,
                                  const void* alpha, const void* a, int a_type, int lda,
                                  std::int64_t a_stride, const void* b, int b_type, int ldb,
                                  std::int64_t b_stride, const void* beta, void* c, int c_type,
                                  int ldc, std::int64_t c_stride, int batches, int compute) {
  return Multiply(__func__, handle,
                  {op_a,
                   op_b,
                   m,
                   n,
                   k,
                   alpha,
                   {a, a_type, lda, a_stride},
                   {b, b_type, ldb, b_stride},
                   beta,
                   {c, c_type, ldc, c_stride},
                   compute,
                   batches});
}

Status cublasGemmGroupedBatchedEx(void* handle, const int* op_a, const int* op_b, const int* m,
                                  const int* n, const int* k, const void* alpha, const void* a,
                                  int a_type, const int* lda, const void* b, int b_type,
                                  const int* ldb, const void* beta, const void* c, int c_type,
                                  const int* ldc, int groups, const int* batches, int compute) {
  return MultiplyGroups(__func__, handle, groups, [&](int i) -> Gemm {
    return {op_a[i],
            op_b[i],
            m[i],
            n[i],
            k[i],
            alpha,
            {a, a_type, lda[i]},
            {b, b_type, ldb[i]},
            beta,
            {c, c_type, ldc[i]},
            compute,
            batches[i]};
  });
}

Status cublasAxpyEx(void* handle, int n, const void* alpha, int alpha_type, const void* x,
                    int x_type, int x_step, void* y, int y_type, int y_step) {
  return ScaleVector(__func__, handle, n, alpha, alpha_type, {x, x_type, x_step}, 1,
                     {y, y_type, y_step});
}
Status cublasScalEx(void* handle, int n, const void* alpha, int alpha_type, void* x, int type,
                    int step) {
  return ScaleVector(__func__, handle, step > 0 ? n : 0, alpha, alpha_type, {x, type, step}, 0,
                     {x, type, step});
}
Status cublasDotEx(void* handle, int n, const void* x, int x_type, int x_step, const void* y,
                   int y_type, int y_step, void* result, int result_type) {
  return SummarizeVector(__func__, handle, Summary::kDot, n, {x, x_type, x_step},
                         {y, y_type, y_step}, result, result_type);
}
Status cublasNrm2Ex(void* handle, int n, const void* x, int type, int step, void* result,
                    int result_type) {
  return SummarizeVector(__func__, handle, Summary::kLength, n, {x, type, step}, {}, result,
                         result_type);
}

#define RANKTEST_GEMMS(plain, L, type, sums)                                                       \
  Status plain(void* handle, int op_a, int op_b, int m, int n, int k, const void* alpha,           \
               const void* a, int lda, const void* b, int ldb, const void* beta, void* c,          \
               int ldc) {                                                                          \
    return Multiply(                                                                               \
        "cublas" #L "gemm", handle,                                                                \
        {op_a, op_b, m, n, k, alpha, {a, type, lda}, {b, type, ldb}, beta, {c, type, ldc}, sums}); \
  }                                                                                                \
  Status cublas##L##gemmBatched(void* handle, int op_a, int op_b, int m, int n, int k,             \
                                const void* alpha, const void* a, int lda, const void* b, int ldb, \
                                const void* beta, const void* c, int ldc, int batches) {           \
    return MultiplyByPointers(__func__, handle,                                                    \
                              {op_a,                                                               \
                               op_b,                                                               \
                               m,                                                                  \
                               n,                                                                  \
                               k,                                                                  \
                               alpha,                                                              \
                               {a, type, lda},                                                     \
                               {b, type, ldb},                                                     \
                               beta,                                                               \
                               {c, type, ldc},                                                     \
                               sums,                                                               \
                               batches});                                                          \
  }                                                                                                \
  Status cublas##L##gemmStridedBatched(                                                            \
      void* handle, int op_a, int op_b, int m, int n, int k, const void* alpha, const void* a,     \
      int lda, std::int64_t a_stride, const void* b, int ldb, std::int64_t b_stride,               \
      const void* beta, void* c, int ldc, std::int64_t c_stride, int batches) {                    \
    return Multiply(__func__, handle,                                                              \
                    {op_a,                                                                         \
                     op_b,                                                                         \
                     m,                                                                            \
                     n,                                                                            \
                     k,                                                                            \
                     alpha,                                                                        \
                     {a, type, lda, a_stride},                                                     \
                     {b, type, ldb, b_stride},                                                     \
                     beta,                                                                         \
                     {c, type, ldc, c_stride},                                                     \
                     sums,                                                                         \
                     batches});                                                                    \
  }
RANKTEST_GEMMS(cublasSgemm_v2, S, kFloatData, kFloatSums)
RANKTEST_GEMMS(cublasDgemm_v2, D, kDoubleData, kDoubleSums)
RANKTEST_GEMMS(cublasHgemm, H, kHalfData, kHalfSums)
#undef RANKTEST_GEMMS

#define RANKTEST_FOR_REALS(L, l, type, sums)                                                       \
  Status cublas##L##gemmGroupedBatched(                                                            \
      void* handle, const int* op_a, const int* op_b, const int* m, const int* n, const int* k,    \
      const void* alpha, const void* a, const int* lda, const void* b, const int* ldb,             \
      const void* beta, const void* c, const int* ldc, int groups, const int* batches) {           \
    return cublasGemmGroupedBatchedEx(handle, op_a, op_b, m, n, k, alpha, a, type, lda, b, type,   \
                                      ldb, beta, c, type, ldc, groups, batches, sums);             \
  }                                                                                                \
  Status cublas##L##gemv_v2(void* handle, int op, int m, int n, const void* alpha, const void* a,  \
                            int lda, const void* x, int x_step, const void* beta, void* y,         \
                            int y_step) {                                                          \
    return MultiplyVector("cublas" #L "gemv", handle, op, m, n, alpha, {a, type, lda},             \
                          {x, type, x_step}, beta, {y, type, y_step}, 1);                          \
  }                                                                                                \
  Status cublas##L##gemvStridedBatched(                                                            \
      void* handle, int op, int m, int n, const void* alpha, const void* a, int lda,               \
      std::int64_t a_stride, const void* x, int x_step, std::int64_t x_stride, const void* beta,   \
      void* y, int y_step, std::int64_t y_stride, int batches) {                                   \
    return MultiplyVector(__func__, handle, op, m, n, alpha, {a, type, lda, a_stride},             \
                          {x, type, x_step, x_stride}, beta, {y, type, y_step, y_stride},          \
                          batches);                                                                \
  }                                                                                                \
  Status cublas##L##ger_v2(void* handle, int m, int n, const void* alpha, const void* x,           \
                           int x_step, const void* y, int y_step, void* a, int lda) {              \
    return WithCall("cublas" #L "ger", handle, [&](const Call& call) {                             \
      const Matrix sum = MatrixOf({a, type, lda}, "lda", 0, m, n);                                 \
      call.Submit({ComputeFor(type),                                                               \
                   call.FactorAt(alpha, TypeOfData(type)),                                         \
                   VectorOf({x, type, x_step}, m),                                                 \
                   VectorOf({y, type, y_step}, n).Transposed(),                                    \
                   {1},                                                                            \
                   sum,                                                                            \
                   sum});                                                                          \
    });                                                                                            \
  }                                                                                                \
  Status cublas##L##geam(void* handle, int op_a, int op_b, int m, int n, const void* alpha,        \
                         const void* a, int lda, const void* beta, const void* b, int ldb,         \
                         void* c, int ldc) {                                                       \
    return WithCall(__func__, handle, [&](const Call& call) {                                      \
      RequireValid((a != c || (op_a == 0 && lda == ldc)) && (b != c || (op_b == 0 && ldb == ldc)), \
                   "in place, a matrix must have the layout of the result");                       \
      const Matrix sum = MatrixOf({c, type, ldc}, "ldc", 0, m, n);                                 \
      call.Submit({ComputeFor(type),                                                               \
                   call.FactorAt(alpha, TypeOfData(type)),                                         \
                   MatrixOf({a, type, lda}, "lda", op_a, m, n),                                    \
                   {},                                                                             \
                   call.FactorAt(beta, TypeOfData(type)),                                          \
                   MatrixOf({b, type, ldb}, "ldb", op_b, m, n),                                    \
                   sum,                                                                            \
                   1,                                                                              \
                   false});                                                                        \
    });                                                                                            \
  }                                                                                                \
  Status cublas##L##axpy_v2(void* handle, int n, const void* alpha, const void* x, int x_step,     \
                            void* y, int y_step) {                                                 \
    return ScaleVector("cublas" #L "axpy", handle, n, alpha, type, {x, type, x_step}, 1,           \
                       {y, type, y_step});                                                         \
  }                                                                                                \
  Status cublas##L##scal_v2(void* handle, int n, const void* alpha, void* x, int step) {           \
    return ScaleVector("cublas" #L "scal", handle, step > 0 ? n : 0, alpha, type, {x, type, step}, \
                       0, {x, type, step});                                                        \
  }                                                                                                \
  Status cublas##L##copy_v2(void* handle, int n, const void* x, int x_step, void* y, int y_step) { \
    return ScaleVector("cublas" #L "copy", handle, n, std::nullopt, type, {x, type, x_step}, 0,    \
                       {y, type, y_step});                                                         \
  }                                                                                                \
  Status cublas##L##dot_v2(void* handle, int n, const void* x, int x_step, const void* y,          \
                           int y_step, void* result) {                                             \
    return SummarizeVector("cublas" #L "dot", handle, Summary::kDot, n, {x, type, x_step},         \
                           {y, type, y_step}, result, type);                                       \
  }                                                                                                \
  Status cublas##L##nrm2_v2(void* handle, int n, const void* x, int step, void* result) {          \
    return SummarizeVector("cublas" #L "nrm2", handle, Summary::kLength, n, {x, type, step}, {},   \
                           result, type);                                                          \
  }                                                                                                \
  Status cublas##L##asum_v2(void* handle, int n, const void* x, int step, void* result) {          \
    return SummarizeVector("cublas" #L "asum", handle, Summary::kSumOfSizes, n, {x, type, step},   \
                           {}, result, type);                                                      \
  }                                                                                                \
  Status cublasI##l##amax_v2(void* handle, int n, const void* x, int step, void* result) {         \
    return SummarizeVector("cublasI" #l "amax", handle, Summary::kLargest, n, {x, type, step}, {}, \
                           result, type);                                                          \
  }
RANKTEST_FOR_REALS(S, s, kFloatData, kFloatSums)
RANKTEST_FOR_REALS(D, d, kDoubleData, kDoubleSums)
#undef RANKTEST_FOR_REALS
}
// NOLINTEND(readability-identifier-naming, misc-use-internal-linkage, bugprone-macro-parentheses)

}  // namespace ranktest::internal::blas
