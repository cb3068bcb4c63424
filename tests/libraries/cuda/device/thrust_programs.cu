// Thrust, and with it CUB.

#include <thrust/copy.h>
#include <thrust/device_vector.h>
#include <thrust/scan.h>
#include <thrust/sort.h>
#include <thrust/transform.h>

#include <algorithm>
#include <numeric>
#include <vector>

#include "programs.h"

struct IsOdd {
  __host__ __device__ bool operator()(int value) const { return value % 2 != 0; }
};

static std::vector<int> OnHost(const thrust::device_vector<int>& values) {
  std::vector<int> copy(values.size());
  thrust::copy(values.begin(), values.end(), copy.begin());
  return copy;
}

extern "C" void RunPrograms(Tell given) {
  tell = given;
  const thrust::device_vector<double> halves(314, 1.5);
  CHECK(thrust::reduce(halves.begin(), halves.end()) == 471);

  // They are enough for several tiles, each of which looks back at the others.
  std::vector<int> wanted(30'000);
  for (std::size_t i = 0; i < wanted.size(); ++i) wanted[i] = i * 7919 % 1009 - 500;
  thrust::device_vector<int> values(wanted.begin(), wanted.end());
  thrust::transform(values.begin(), values.end(), values.begin(), values.begin(),
                    thrust::plus<int>());
  for (int& value : wanted) value *= 2;
  thrust::sort(values.begin(), values.end());
  std::sort(wanted.begin(), wanted.end());
  CHECK(OnHost(values) == wanted);
  thrust::inclusive_scan(values.begin(), values.end(), values.begin());
  std::partial_sum(wanted.begin(), wanted.end(), wanted.begin());
  CHECK(OnHost(values) == wanted);
  thrust::device_vector<int> odd(values.size());
  CHECK(thrust::copy_if(values.begin(), values.end(), odd.begin(), IsOdd()) - odd.begin() ==
        std::count_if(wanted.begin(), wanted.end(), IsOdd()));
}
