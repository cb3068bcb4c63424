// cuRAND's host interface. The nth number of a generator follows from its seed and n alone. These
// are not the numbers of NVIDIA's generators.

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>
#include <random>

#include "harness/libraries/cuda/capture.h"
#include "harness/libraries/cuda/handles.h"
#include "harness/libraries/cuda/memory.h"
#include "harness/libraries/cuda/refusals.h"
#include "harness/libraries/cuda/streams.h"

namespace ranktest::internal::curand {
namespace {

// NOLINTNEXTLINE(performance-enum-size): it is curandStatus_t.
enum class Status : int {
  kSuccess = 0,
  kNotInitialized = 101,
  kTypeError = 103,
  kOutOfRange = 104,
  kLengthNotMultiple = 105,
  kLaunchFailure = 201,
  kInitializationFailed = 203
};

const char* NameOfStatus(Status status) {
  if (status == Status::kNotInitialized) return "CURAND_STATUS_NOT_INITIALIZED";
  if (status == Status::kTypeError) return "CURAND_STATUS_TYPE_ERROR";
  return status == Status::kOutOfRange ? "CURAND_STATUS_OUT_OF_RANGE"
                                       : "CURAND_STATUS_LENGTH_NOT_MULTIPLE";
}

struct Generator {
  bool is_for_host = false;
  cudaStream_t stream = nullptr;
  std::uint64_t seed = 0;
  std::uint64_t offset = 0;
  std::atomic<std::uint64_t> drawn{0};
};

Status RandCall(const char* name, const std::function<void()>& body) {
  return LibraryCall(name, body, NameOfStatus, Status::kLaunchFailure,
                     Status::kInitializationFailed);
}

Status WithGenerator(const char* op, void* handle,
                     const std::function<void(const std::shared_ptr<Generator>&)>& body) {
  return RandCall(op, [&] { body(ObjectOf<Generator>(handle, Status::kNotInitialized)); });
}

Status Create(const char* op, void** handle, int type, bool is_for_host) {
  constexpr std::array kPseudorandom{100, 101, 121, 141, 142, 161};
  return RandCall(op, [&] {
    if (type >= 200 && type <= 204) ReportUnemulated(op + std::string(" for quasirandom numbers"));
    Require(std::ranges::count(kPseudorandom, type) > 0, Status::kTypeError,
            "there is no such generator here");
    const auto generator = std::make_shared<Generator>();
    generator->is_for_host = is_for_host;
    Out(handle, Status::kOutOfRange) = NewHandle<void*>(generator);
  });
}

// The last step of SplitMix64.
std::uint64_t Mixed(std::uint64_t bits) {
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
  return bits ^ bits >> 31;
}
constexpr std::uint64_t kOddStep = 0x9e3779b97f4a7c15;

// Above 0, and up to 1.
template <typename T>
T Uniform(std::uint64_t bits) {
  constexpr int kDigits = std::numeric_limits<T>::digits;
  return static_cast<T>((bits >> (64 - kDigits)) + 1) / static_cast<T>(std::uint64_t{1} << kDigits);
}

// By Box and Muller.
double Normal(std::uint64_t bits) {
  return std::sqrt(-2 * std::log(Uniform<double>(bits))) *
         std::cos(2 * std::numbers::pi * Uniform<double>(Mixed(bits + kOddStep)));
}

gpu::Operand OutputAt(const char* op, int site, const void* output, std::size_t bytes) {
  const Located found = LocateFor(CurrentGpu(), output, bytes, true);
  if (found.flaw.empty())
    return {found.allocation,
            {ByteRegion::Between(found.address, found.address + bytes), true},
            {},
            {static_cast<std::int64_t>(bytes)}};
  RefuseWork(cudaErrorIllegalAddress,
             {op, site, "was given " + found.flaw,
              "It counts numbers, not bytes, and writes them to its GPU. "
              "curandCreateGeneratorHost() makes a generator for the host's memory.",
              found.origin, found.origin_site});
}

template <typename T>
void Draw(const char* op, const std::shared_ptr<Generator>& generator, T* output, std::size_t count,
          const std::function<T(std::uint64_t)>& number_of) {
  if (count == 0) return;
  // Each launch of a graph gets new numbers.
  const auto take_next = [=] {
    return
        [=, start = Mixed(generator->seed) +
                    (generator->offset + generator->drawn.fetch_add(count) + 1) * kOddStep](T* to) {
          for (std::size_t i = 0; i < count; ++i) to[i] = number_of(Mixed(start + i * kOddStep));
        };
  };
  const int site = CallerSite();
  if (generator->is_for_host) return take_next()(output);
  const std::size_t bytes = std::min(count, SIZE_MAX / sizeof(T)) * sizeof(T);
  gpu::Operands operands{OutputAt(op, site, output, bytes)};
  T* const reached =
      reinterpret_cast<T*>(operands[0].allocation->Reach(gpu::AddressOf(output), bytes));
  AddWork(StreamOf(generator->stream),
          {cudaGraphNodeTypeKernel, [=](const gpu::Stream& stream) {
             RequireLiveMemory(op, site, operands);
             TheGpus().Enqueue(stream, {gpu::Command::Kind::kWork, op, site, operands,
                                        [reached, fill = take_next()](const gpu::Event& /*own*/) {
                                          fill(reached);
                                        }});
           }});
}

template <typename T>
Status Generate(const char* op, void* handle, T* output, std::size_t count,
                const std::type_identity_t<std::function<T(std::uint64_t)>>& number_of,
                bool in_pairs = false) {
  return WithGenerator(op, handle, [&](const auto& generator) {
    Require(!in_pairs || count % 2 == 0, Status::kLengthNotMultiple,
            "normal numbers come in pairs, so their count must be even");
    Draw(op, generator, output, count, number_of);
  });
}

template <typename T>
Status GenerateNormal(const char* op, void* handle, T* output, std::size_t count, T mean,
                      T deviation, bool is_of_logarithm) {
  return Generate(
      op, handle, output, count,
      [=](std::uint64_t bits) {
        const double number = mean + deviation * Normal(bits);
        return static_cast<T>(is_of_logarithm ? std::exp(number) : number);
      },
      true);
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming, misc-use-internal-linkage)
extern "C" {

Status curandCreateGenerator(void** handle, int type) {
  return Create(__func__, handle, type, false);
}
Status curandCreateGeneratorHost(void** handle, int type) {
  return Create(__func__, handle, type, true);
}
Status curandDestroyGenerator(void* handle) {
  return RandCall(__func__, [&] { DestroyHandle<Generator>(handle, Status::kNotInitialized); });
}
Status curandGetVersion(int* version) {
  return RandCall(__func__, [&] { Out(version, Status::kOutOfRange) = 10400; });
}

Status curandSetStream(void* handle, cudaStream_t stream) {
  return WithGenerator(__func__, handle,
                       [&](const auto& generator) { generator->stream = stream; });
}
// These two make it begin anew, at its offset.
Status curandSetPseudoRandomGeneratorSeed(void* handle, std::uint64_t seed) {
  return WithGenerator(__func__, handle, [&](const auto& generator) {
    generator->seed = seed;
    generator->drawn = 0;
  });
}
Status curandSetGeneratorOffset(void* handle, std::uint64_t offset) {
  return WithGenerator(__func__, handle, [&](const auto& generator) {
    generator->offset = offset;
    generator->drawn = 0;
  });
}
Status curandSetGeneratorOrdering(void* handle, int order) {
  return WithGenerator(__func__, handle, [&](const auto& /*generator*/) {
    Require(order >= 100 && order <= 104, Status::kOutOfRange,
            "that is no ordering of pseudorandom numbers");
  });
}
Status curandGenerateSeeds(void* handle) {
  return WithGenerator(__func__, handle, [](const auto& /*generator*/) {});
}

Status curandGenerate(void* handle, std::uint32_t* output, std::size_t count) {
  return Generate(__func__, handle, output, count,
                  [](std::uint64_t bits) { return static_cast<std::uint32_t>(bits >> 32); });
}
Status curandGenerateUniform(void* handle, float* output, std::size_t count) {
  return Generate(__func__, handle, output, count, Uniform<float>);
}
Status curandGenerateUniformDouble(void* handle, double* output, std::size_t count) {
  return Generate(__func__, handle, output, count, Uniform<double>);
}
Status curandGenerateNormal(void* handle, float* output, std::size_t count, float mean,
                            float deviation) {
  return GenerateNormal(__func__, handle, output, count, mean, deviation, false);
}
Status curandGenerateNormalDouble(void* handle, double* output, std::size_t count, double mean,
                                  double deviation) {
  return GenerateNormal(__func__, handle, output, count, mean, deviation, false);
}
Status curandGenerateLogNormal(void* handle, float* output, std::size_t count, float mean,
                               float deviation) {
  return GenerateNormal(__func__, handle, output, count, mean, deviation, true);
}
Status curandGenerateLogNormalDouble(void* handle, double* output, std::size_t count, double mean,
                                     double deviation) {
  return GenerateNormal(__func__, handle, output, count, mean, deviation, true);
}
Status curandGeneratePoisson(void* handle, std::uint32_t* output, std::size_t count, double mean) {
  if (std::isnan(mean) || mean <= 0 || mean > 400'000)
    return RandCall(__func__, [] {
      Require(false, Status::kOutOfRange, "lambda must be above 0, and at most 400,000");
    });
  return Generate(__func__, handle, output, count, [mean](std::uint64_t bits) {
    std::minstd_rand engine(bits);
    return std::poisson_distribution<std::uint32_t>(mean)(engine);
  });
}
}
// NOLINTEND(readability-identifier-naming, misc-use-internal-linkage)

}  // namespace ranktest::internal::curand
