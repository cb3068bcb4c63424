// The product of two matrices, by Eigen.
#pragma once

#include <cstdint>

namespace ranktest::internal::blas {

// False if ranktest was built without Eigen. The others then do nothing.
bool CanMultiply();

// c += a * b. All are packed, and by columns. `a` has m rows and k columns.
void AddProduct(float* c, const float* a, const float* b, std::int64_t m, std::int64_t n,
                std::int64_t k);
void AddProduct(double* c, const double* a, const double* b, std::int64_t m, std::int64_t n,
                std::int64_t k);

}  // namespace ranktest::internal::blas
