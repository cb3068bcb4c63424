#include "harness/libraries/cublas/dense_product.h"

#ifdef RANKTEST_WITH_EIGEN
// The program may have an Eigen of its own, of another version or for other instructions.
#define Eigen ranktest_eigen  // NOLINT(readability-identifier-naming)
#define EIGEN_NO_DEBUG
#define EIGEN_DONT_PARALLELIZE
#include <Eigen/Core>
#endif

namespace ranktest::internal::blas {
namespace {

#ifdef RANKTEST_WITH_EIGEN
constexpr bool kHasEigen = true;

template <typename T>
void AddWithEigen(T* c, const T* a, const T* b, std::int64_t m, std::int64_t n, std::int64_t k) {
  // The order of the sums depends on these, and should be the same on every machine.
  [[maybe_unused]] static const bool is_set =
      (Eigen::setCpuCacheSizes(32 << 10, 512 << 10, 4 << 20), true);
  using Dense = Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic>;
  Eigen::Map<Dense>(c, m, n).noalias() +=
      Eigen::Map<const Dense>(a, m, k) * Eigen::Map<const Dense>(b, k, n);
}
#else
constexpr bool kHasEigen = false;

void AddWithEigen(const auto&... /*all*/) {}
#endif

}  // namespace

bool CanMultiply() { return kHasEigen; }

void AddProduct(float* c, const float* a, const float* b, std::int64_t m, std::int64_t n,
                std::int64_t k) {
  AddWithEigen(c, a, b, m, n, k);
}

void AddProduct(double* c, const double* a, const double* b, std::int64_t m, std::int64_t n,
                std::int64_t k) {
  AddWithEigen(c, a, b, m, n, k);
}

}  // namespace ranktest::internal::blas
