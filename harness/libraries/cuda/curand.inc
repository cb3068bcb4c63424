// The functions that cuRAND 10 exports. unemulated.cc has the key.

// Subject: cuRAND
E(curandCreateGenerator) E(curandCreateGeneratorHost) E(curandDestroyGenerator) E(curandGenerate)
E(curandGenerateLogNormal) E(curandGenerateLogNormalDouble) E(curandGenerateNormal)
E(curandGenerateNormalDouble) E(curandGeneratePoisson) E(curandGenerateSeeds)
E(curandGenerateUniform) E(curandGenerateUniformDouble) E(curandGetVersion)
E(curandSetGeneratorOffset) E(curandSetGeneratorOrdering) E(curandSetPseudoRandomGeneratorSeed)
E(curandSetStream)

X(curandCreatePoissonDistribution) X(curandDestroyDistribution) X(curandGenerateLongLong)
X(curandGeneratePoissonMethod) X(curandGetDirectionVectors32) X(curandGetDirectionVectors64)
X(curandGetProperty) X(curandGetScrambleConstants32) X(curandGetScrambleConstants64)
X(curandSetQuasiRandomGeneratorDimensions)
