// cuBLAS's results, against plain loops.

#include <cmath>

#include "tests/libraries/cublas/support.h"

namespace cuda_tests {
namespace {

struct Types {
  cudaDataType in;
  cudaDataType out;
  cublasComputeType_t compute;
  bool has_groups = true;
};

std::array<int, 3> DrawShape(std::mt19937& random, cudaDataType type) {
  const auto size = [&] { return static_cast<int>(random() % 24); };
  std::array shape{size() + 1, size() + 1, size()};
  if (type == CUDA_R_8I) {
    for (int& one : shape) one = one / 4 * 4 + 4;
  }
  return shape;
}

// Each of the four forms, on seeded shapes, strides and transposes. The gaps must stay as they are.
template <typename In, typename Out, typename Scale>
void CompareGemms(cublasHandle_t handle, const Types& types) {
  for (unsigned seed = 0; seed < 24; ++seed) {
    std::mt19937 random(seed);
    const auto [m, n, k] = DrawShape(random, types.in);
    const bool turns_a = random() % 2 == 0;
    const bool turns_b = random() % 2 == 0;
    const auto op_a = turns_a ? CUBLAS_OP_T : CUBLAS_OP_N;
    const auto op_b = turns_b ? CUBLAS_OP_T : CUBLAS_OP_N;
    const int batches = seed % 4 == 0 ? 1 : 3;
    const TestMatrix<In> a(random, turns_a ? k : m, turns_a ? m : k, batches);
    const TestMatrix<In> b(random, turns_b ? n : k, turns_b ? k : n, batches);
    TestMatrix<Out> c(random, m, n, batches);
    const std::array<Scale, 2> alpha{Scale(2), Scale(2)};
    const std::array<Scale, 2> beta{Scale(-1), Scale(-1)};
    const auto pointers = [](const auto& matrix) {
      return OnGpu<void*>({matrix.Of(0), matrix.Of(1), matrix.Of(2)});
    };
    const auto twice = [](auto value) { return std::array{value, value}; };
    if (seed % 4 == 0) {
      OK(cublasGemmEx(handle, op_a, op_b, m, n, k, alpha.data(), a.data, types.in, a.leading,
                      b.data, types.in, b.leading, beta.data(), c.data, types.out, c.leading,
                      types.compute, CUBLAS_GEMM_DEFAULT));
    } else if (seed % 4 == 1) {
      OK(cublasGemmStridedBatchedEx(handle, op_a, op_b, m, n, k, alpha.data(), a.data, types.in,
                                    a.leading, a.stride, b.data, types.in, b.leading, b.stride,
                                    beta.data(), c.data, types.out, c.leading, c.stride, batches,
                                    types.compute, CUBLAS_GEMM_DEFAULT));
    } else if (seed % 4 == 2) {
      OK(cublasGemmBatchedEx(handle, op_a, op_b, m, n, k, alpha.data(), pointers(a), types.in,
                             a.leading, pointers(b), types.in, b.leading, beta.data(), pointers(c),
                             types.out, c.leading, batches, types.compute, CUBLAS_GEMM_DEFAULT));
    } else {
      const cublasStatus_t status = cublasGemmGroupedBatchedEx(
          handle, twice(op_a).data(), twice(op_b).data(), twice(m).data(), twice(n).data(),
          twice(k).data(), alpha.data(), pointers(a), types.in, twice(a.leading).data(),
          pointers(b), types.in, twice(b.leading).data(), beta.data(), pointers(c), types.out,
          twice(c.leading).data(), 2, std::array{2, 1}.data(), types.compute);
      EXPECT_EQ(status, types.has_groups ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_NOT_SUPPORTED);
      if (!types.has_groups) continue;
    }
    std::vector<float> expected(c.values.begin(), c.values.end());
    for (int i = 0; i < batches * m * n; ++i) {
      const int batch = i / (m * n);
      const int row = i % m;
      const int column = i / m % n;
      double sum = 0;
      for (int j = 0; j < k; ++j)
        sum += a.At(row, j, batch, turns_a) * b.At(j, column, batch, turns_b);
      expected.at(static_cast<std::size_t>(c.Of(batch) - c.data +
                                           std::ptrdiff_t{column} * c.leading + row)) =
          static_cast<float>(2 * sum - c.At(row, column, batch));
    }
    c.Fetch();
    EXPECT_EQ(std::vector<float>(c.values.begin(), c.values.end()), expected) << "seed " << seed;
  }
}

DIST_TEST_F(Cublas, GemmsOfEachTypeEqualAPlainLoop) {
  CompareGemms<float, float, float>(handle, {CUDA_R_32F, CUDA_R_32F, CUBLAS_COMPUTE_32F});
  CompareGemms<double, double, double>(handle, {CUDA_R_64F, CUDA_R_64F, CUBLAS_COMPUTE_64F});
  CompareGemms<__half, __half, __half>(handle, {CUDA_R_16F, CUDA_R_16F, CUBLAS_COMPUTE_16F, false});
  CompareGemms<__half, float, float>(handle, {CUDA_R_16F, CUDA_R_32F, CUBLAS_COMPUTE_32F, false});
  CompareGemms<__nv_bfloat16, __nv_bfloat16, float>(handle,
                                                    {CUDA_R_16BF, CUDA_R_16BF, CUBLAS_COMPUTE_32F});
  CompareGemms<std::int8_t, int, int>(handle, {CUDA_R_8I, CUDA_R_32I, CUBLAS_COMPUTE_32I, false});
}

DIST_TEST_F(Cublas, TakesWholeNumbersOnlyInSomeShapes) {
  int* const whole = Ints(1024);
  const std::array scalars{1, 0};
  const auto takes = [&](std::string_view turned, int m, int n, int k) {
    const auto op = [&](char name) {
      return turned.find(name) != std::string_view::npos ? CUBLAS_OP_T : CUBLAS_OP_N;
    };
    return cublasGemmEx(handle, op('a'), op('b'), m, n, k, scalars.data(), whole, CUDA_R_8I, 24,
                        whole, CUDA_R_8I, 24, &scalars[1], whole + 256, CUDA_R_32I, 24,
                        CUBLAS_COMPUTE_32I, CUBLAS_GEMM_DEFAULT) == CUBLAS_STATUS_SUCCESS;
  };
  EXPECT_TRUE(takes("", 3, 16, 7));
  EXPECT_FALSE(takes("", 3, 17, 4));
  EXPECT_TRUE(takes("a", 3, 17, 4));
  EXPECT_FALSE(takes("a", 4, 17, 7));
  EXPECT_TRUE(takes("b", 4, 3, 7));
  EXPECT_FALSE(takes("b", 3, 3, 4));
  EXPECT_FALSE(takes("ab", 3, 4, 4));
}

DIST_TEST_F(Cublas, HonoursTheComputeType) {
  const float* const a = Floats(16, 1 + 1.0F / 4096);
  float* const c = Floats(16, NAN);
  OK(Square(a, c));
  EXPECT_GT(OnHost(c)[0], 4);
  OK(cublasSetMathMode(handle, CUBLAS_TF32_TENSOR_OP_MATH));
  OK(Square(a, c));
  EXPECT_EQ(OnHost(c)[0], 4);

  // A half cannot add 16 to 2 to the 15th.
  std::vector<__half> values(144, 1);
  values[0] = 32768;
  const __half* const x = OnGpu(values);
  const __half* const ones = OnGpu(std::vector<__half>(values.size(), 1));
  auto* const sum = OnGpu<__half>({0});
  const std::array<__half, 2> scalars{1, 0};
  OK(cublasHgemm(handle, CUBLAS_OP_N, CUBLAS_OP_N, 1, 1, 144, scalars.data(), x, 1, ones, 144,
                 &scalars[1], sum, 1));
  EXPECT_EQ(static_cast<float>(OnHost(sum)[0]), 32768);
  OK(cublasSgemmEx(handle, CUBLAS_OP_N, CUBLAS_OP_N, 1, 1, 144, &one, x, CUDA_R_16F, 1, ones,
                   CUDA_R_16F, 144, &zero, sum, CUDA_R_16F, 1));
  EXPECT_EQ(static_cast<float>(OnHost(sum)[0]), 32896);
}

DIST_TEST_F(Cublas, HasFunctionsOnVectors) {
  auto* const x = OnGpu<float>({1, 2, -4, 2, 0, 0});
  float* const y = Floats(3);
  float result = 0;
  int largest = 0;
  OK(cublasSnrm2(handle, 4, x, 1, &result));
  EXPECT_EQ(result, 5);
  OK(cublasSasum(handle, 2, x, 2, &result));
  EXPECT_EQ(result, 5);
  OK(cublasIsamax(handle, 4, x, 1, &largest));
  EXPECT_EQ(largest, 3);
  OK(cublasSaxpy(handle, 3, &result, x, -1, y, 1));
  EXPECT_THAT(OnHost(y, 3), ElementsAre(-19, 11, 6));
  OK(cublasSgemv(handle, CUBLAS_OP_T, 2, 3, &one, x, 2, x, 1, &zero, y, 1));
  EXPECT_THAT(OnHost(y, 3), ElementsAre(5, 0, 0));
  float* const turned = Floats(6);
  OK(cublasSgeam(handle, CUBLAS_OP_T, CUBLAS_OP_N, 3, 2, &one, x, 2, &zero, nullptr, 3, turned, 3));
  EXPECT_THAT(OnHost(turned, 6), ElementsAre(1, -4, 0, 2, 2, 0));

  OK(cublasSetPointerMode(handle, CUBLAS_POINTER_MODE_DEVICE));
  OK(cublasSdot(handle, 2, x, 1, x + 1, 1, y));
  OK(cublasSscal(handle, 2, y, x, 1));
  EXPECT_THAT(OnHost(x, 3), ElementsAre(-6, -12, -4));
}

class CublasLt : public Cublas {
 protected:
  static cublasLtMatrixLayout_t LayoutOf(const TestMatrix<float>& matrix) {
    cublasLtMatrixLayout_t layout = nullptr;
    OK(cublasLtMatrixLayoutCreate(&layout, CUDA_R_32F, static_cast<unsigned>(matrix.rows),
                                  static_cast<unsigned>(matrix.columns), matrix.leading));
    return layout;
  }

  // Unless they are `turned`, A is transposed and B is not.
  cublasStatus_t Try(cublasLtEpilogue_t epilogue, bool has_bias, bool turned = false) {
    cublasLtMatmulDescOpaque_t matmul;
    cublasLtMatmulPreferenceOpaque_t preference;
    OK(cublasLtMatmulDescInit(&matmul, CUBLAS_COMPUTE_32F, CUDA_R_32F));
    OK(cublasLtMatmulPreferenceInit(&preference));
    OK(cublasLtMatmulPreferenceSetAttribute(&preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
                                            &room, sizeof room));
    const auto set = [&](cublasLtMatmulDescAttributes_t attribute, auto value) {
      OK(cublasLtMatmulDescSetAttribute(&matmul, attribute, static_cast<const void*>(&value),
                                        sizeof value));
    };
    set(turned ? CUBLASLT_MATMUL_DESC_TRANSB : CUBLASLT_MATMUL_DESC_TRANSA, CUBLAS_OP_T);
    set(CUBLASLT_MATMUL_DESC_EPILOGUE, epilogue);
    if (has_bias) set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias.data);
    set(CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_POINTER, aux);
    set(CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_LD, std::int64_t{128});
    auto* const light = reinterpret_cast<cublasLtHandle_t>(handle);
    const TestMatrix<float>& left = turned ? turned_a : a;
    const TestMatrix<float>& right = turned ? turned_b : b;
    const std::array layouts{LayoutOf(left), LayoutOf(right), LayoutOf(d)};
    cublasLtMatmulHeuristicResult_t proposal{};
    int count = 0;
    cublasStatus_t status =
        cublasLtMatmulAlgoGetHeuristic(light, &matmul, layouts[0], layouts[1], layouts[2],
                                       layouts[2], &preference, 1, &proposal, &count);
    if (count == 1) {
      status = cublasLtMatmul(light, &matmul, &one, left.data, layouts[0], right.data, layouts[1],
                              &zero, d.data, layouts[2], d.data, layouts[2], &proposal.algo,
                              workspace, room, nullptr);
    }
    for (cublasLtMatrixLayout_t layout : layouts) OK(cublasLtMatrixLayoutDestroy(layout));
    d.Fetch();
    bias.Fetch();
    return status;
  }

  // `expected` gets an element of the plain product, and the first bias of its row.
  void ExpectElements(const std::function<double(double, double)>& expected) const {
    for (int i = 0; i < d.rows * d.columns; ++i) {
      const int row = i % d.rows;
      double sum = 0;
      for (int k = 0; k < a.rows; ++k) sum += a.At(k, row) * b.At(k, i / d.rows);
      EXPECT_NEAR(d.At(row, i / d.rows), expected(sum, first_bias.At(row, 0)), 1e-3) << i;
    }
  }

  const TestMatrix<float> a{random, 3, 11};
  const TestMatrix<float> b{random, 3, 5};
  TestMatrix<float> d{random, 11, 5};
  TestMatrix<float> bias{random, 11, 1};
  const TestMatrix<float> first_bias = bias;
  const TestMatrix<float> turned_a{random, 11, 3};
  const TestMatrix<float> turned_b{random, 5, 3};
  float* const aux = Floats(std::size_t{128} * 5);
  std::size_t room = 1 << 20;
  float* const workspace = Floats(room / sizeof(float));
};

double Gelu(double x) {
  return 0.5 * x * (1 + std::tanh(0.7978845608 * (x + 0.044715 * std::pow(x, 3))));
}

DIST_TEST_F(CublasLt, HasItsEpiloguesAndTheirGradients) {
  OK(Try(CUBLASLT_EPILOGUE_RELU_AUX_BIAS, true));
  ExpectElements([](double x, double shift) { return std::max(x + shift, 0.0); });
  OK(Try(CUBLASLT_EPILOGUE_DRELU, false));
  ExpectElements([](double x, double shift) { return x + shift >= 0 ? x : 0; });
  OK(Try(CUBLASLT_EPILOGUE_GELU_AUX_BIAS, true));
  ExpectElements([](double x, double shift) { return Gelu(x + shift); });
  OK(Try(CUBLASLT_EPILOGUE_DGELU_BGRAD, true));
  ExpectElements([](double x, double shift) {
    return x * (Gelu(x + shift + 1e-4) - Gelu(x + shift - 1e-4)) / 2e-4;
  });
  EXPECT_NEAR(bias.At(10, 0), d.At(10, 0) + d.At(10, 1) + d.At(10, 2) + d.At(10, 3) + d.At(10, 4),
              1e-4);
  OK(Try(CUBLASLT_EPILOGUE_BGRADA, true, true));
  for (int i = 0; i < 11; ++i)
    EXPECT_EQ(bias.At(i, 0), turned_a.At(i, 0) + turned_a.At(i, 1) + turned_a.At(i, 2));
  OK(Try(CUBLASLT_EPILOGUE_BGRADB, true, true));
  for (int i = 0; i < 5; ++i)
    EXPECT_EQ(bias.At(i, 0), turned_b.At(i, 0) + turned_b.At(i, 1) + turned_b.At(i, 2));
}

DIST_TEST_F(CublasLt, RefusesWhatARealGpuDoes) {
  EXPECT_EQ(Try(CUBLASLT_EPILOGUE_DRELU, true), CUBLAS_STATUS_INVALID_VALUE);
  EXPECT_EQ(Try(CUBLASLT_EPILOGUE_RELU, false), CUBLAS_STATUS_NOT_SUPPORTED);
  EXPECT_EQ(Try(CUBLASLT_EPILOGUE_BGRADA, true), CUBLAS_STATUS_NOT_SUPPORTED);
  EXPECT_EQ(Try(CUBLASLT_EPILOGUE_BGRADB, true), CUBLAS_STATUS_NOT_SUPPORTED);
  room = 0;
  EXPECT_EQ(Try(CUBLASLT_EPILOGUE_DGELU_BGRAD, true), CUBLAS_STATUS_NOT_SUPPORTED);
}

}  // namespace
}  // namespace cuda_tests
