// For programs that link ranktest::emulated_cuda or ranktest::emulated_gpu. This header needs
// neither libtorch nor GoogleTest, and nvcc can compile it.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <type_traits>
#include <utility>
#include <vector>

namespace ranktest {

// The most bytes that this rank has held at once on its GPUs during the case. It counts what is
// asked for, with none of the rounding and caching of a real allocator. On a real GPU it counts
// the tensors on Device().
std::int64_t PeakGpuMemory();

namespace detail {

struct KernelTwin {
  struct Parameter {
    std::size_t size;
    std::size_t element;  // For a pointer to data, the alignment of that. Otherwise 0.
  };
  std::vector<Parameter> parameters;
  std::function<void(void**)> run;
};

void AddKernelTwin(const void* kernel, KernelTwin twin);

template <typename Parameter>
constexpr std::size_t ElementOf() {
  using Pointee = std::remove_pointer_t<Parameter>;
  if constexpr (!std::is_pointer_v<Parameter> || std::is_function_v<Pointee>) {
    return 0;
  } else if constexpr (std::is_scalar_v<Pointee>) {
    return alignof(Pointee);
  } else {
    return 1;
  }
}

template <typename... Parameters, typename Function, std::size_t... Index>
void RunWith(Function& function, [[maybe_unused]] void** arguments,
             std::index_sequence<Index...> /*each*/) {
  function(*static_cast<Parameters*>(arguments[Index])...);
}

}  // namespace detail

// Each launch of the __global__ function `kernel` runs `function` once, in stream order, with
// pointers that the host may follow. Given on a rank, it holds until the case ends.
template <typename... Parameters, typename Function>
void EmulateKernel(void (*kernel)(Parameters...), Function function) {
  static_assert(std::is_invocable_v<Function&, Parameters&...>,
                "The function must take the kernel's parameters.");
  detail::AddKernelTwin(reinterpret_cast<const void*>(kernel),
                        {{{sizeof(Parameters), detail::ElementOf<Parameters>()}...},
                         [function = std::move(function)](void** arguments) mutable {
                           detail::RunWith<Parameters...>(function, arguments,
                                                          std::index_sequence_for<Parameters...>());
                         }});
}

struct KernelLaunch {
  std::array<unsigned, 3> grid;
  std::array<unsigned, 3> block;
};

// Within such a function: the dimensions with which the kernel was launched.
KernelLaunch ThisLaunch();

}  // namespace ranktest
