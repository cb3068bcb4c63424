#include <curand.h>

#include <numeric>

#include "tests/libraries/cuda/support.h"

namespace cuda_tests {
namespace {

class Curand : public OneRank {
 protected:
  static curandGenerator_t Seeded(unsigned long long seed) {
    curandGenerator_t generator = nullptr;
    OK(curandCreateGenerator(&generator, CURAND_RNG_PSEUDO_DEFAULT));
    OK(curandSetPseudoRandomGeneratorSeed(generator, seed));
    return generator;
  }
  std::vector<float> Uniform(curandGenerator_t generator, std::size_t count) {
    OK(curandGenerateUniform(generator, memory, count));
    return OnHost(memory, count);
  }
  void ExpectMoments(double mean, double variance) {
    const std::vector<float> values = OnHost(memory, kCount);
    EXPECT_NEAR(std::accumulate(values.begin(), values.end(), 0.0) / kCount, mean,
                0.05 * std::sqrt(variance));
    EXPECT_NEAR(std::inner_product(values.begin(), values.end(), values.begin(), 0.0) / kCount -
                    mean * mean,
                variance, 0.1 * variance);
  }

  static constexpr std::size_t kCount = 10'000;
  float* const memory = OnGpu(std::vector<float>(kCount));
};

DIST_TEST_F(Curand, FollowsItsSeedAndItsOffset) {
  const std::vector<float> eight = Uniform(Seeded(5), 8);
  EXPECT_NE(Uniform(Seeded(6), 8), eight);
  curandGenerator_t again = Seeded(5);
  EXPECT_THAT(Uniform(again, 2), ElementsAre(eight[0], eight[1]));
  EXPECT_THAT(Uniform(again, 1), ElementsAre(eight[2]));
  OK(curandSetGeneratorOffset(again, 7));
  EXPECT_THAT(Uniform(again, 1), ElementsAre(eight[7]));
}

DIST_TEST_F(Curand, HasItsDistributions) {
  EXPECT_THAT(Uniform(Seeded(1), kCount), Each(testing::AllOf(testing::Gt(0), testing::Le(1))));
  ExpectMoments(0.5, 1.0 / 12);
  OK(curandGenerateNormal(Seeded(1), memory, kCount, 1, 2));
  ExpectMoments(1, 4);
  EXPECT_EQ(curandGenerateNormal(Seeded(1), memory, 3, 0, 1), CURAND_STATUS_LENGTH_NOT_MULTIPLE);
}

DIST_TEST_F(Curand, RacesOnItsStream,
            ExpectFailure("^Race: .*writes +curandGenerateUniform +curand_test.cc")) {
  curandGenerator_t generator = Seeded(1);
  curandSetStream(generator, NewStream());
  Uniform(generator, 4);
}

DIST_TEST_F(Curand, CountsNumbers, ExpectFailure("^Misuse: .*curandGenerateUniform .*runs past")) {
  curandGenerateUniform(Seeded(1), memory, kCount * sizeof(float));
}

}  // namespace
}  // namespace cuda_tests
