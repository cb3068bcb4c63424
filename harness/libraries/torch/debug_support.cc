// What the `tensor` command of gdb's script calls on a rank. The rank may have been stopped with
// any lock held, the heap's included, so for a plain tensor this allocates nothing and runs no op.
#include <array>
#include <charconv>
#include <string_view>

#include <ATen/core/Tensor.h>
#include <c10/core/DynamicCast.h>

#include "harness/libraries/torch/request.h"
#include "harness/runner/rank/emulator.h"
#include "harness/support/base/text.h"

namespace ranktest::internal {

namespace {

// Which threads gdb lets run during the call. It tries them in this order.
enum class Running : std::uint8_t { kThisThread, kThisRank, kAllRanks };

bool IsPlain(const at::Tensor& tensor) {
  return tensor.is_cpu() && tensor.layout() == at::kStrided && !tensor.is_conj() &&
         !tensor.is_neg();
}

// An op may need a lock that another thread holds, and a copy may wait for a peer's half of a call.
bool MayBlock(const at::Tensor& tensor, Running running) {
  if (running == Running::kAllRanks || !tensor.defined() || IsPlain(tensor)) return false;
  return running == Running::kThisThread ||
         (!tensor.is_cpu() && InstalledEmulator() != nullptr && !InstalledEmulator()->IsIdle());
}

class TensorText {
 public:
  const char* Show(const at::Tensor& tensor) {
    size_ = 0;
    try {
      tensor.defined() ? AddTensor(tensor) : Add("(undefined)");
    } catch (const std::exception& error) {
      Add(WithoutTorchFrames(error.what()));
    }
    if (full()) size_ += kEllipsis.copy(&text_[size_], kEllipsis.size());
    text_[size_] = '\0';
    return text_.data();
  }

 private:
  static constexpr std::int64_t kEdge = 4;
  static constexpr std::size_t kLongest = 8192;
  static constexpr std::string_view kEllipsis = "...";

  bool full() const { return size_ == kLongest; }

  void Add(std::string_view part) { size_ += part.copy(&text_[size_], kLongest - size_); }

  void AddNumber(auto number, auto... format) {
    std::array<char, 32> digits{};
    Add({digits.data(), std::to_chars(digits.begin(), digits.end(), number, format...).ptr});
  }

  void AddReal(double number) { AddNumber(number, std::chars_format::general, 6); }

  void AddElement(at::ScalarType type, const void* element) {
    if (type == at::kBool) {
      Add(c10::fetch_and_cast<bool>(type, element) ? "true" : "false");
    } else if (at::isIntegralType(type, /*includeBool=*/false)) {
      AddNumber(c10::fetch_and_cast<std::int64_t>(type, element));
    } else if (at::isComplexType(type)) {
      const auto number = c10::fetch_and_cast<c10::complex<double>>(type, element);
      Add("(");
      AddReal(number.real());
      Add(",");
      AddReal(number.imag());
      Add(")");
    } else {
      AddReal(c10::fetch_and_cast<double>(type, element));
    }
  }

  // Those from dimension `dim` inwards, the first of which lies `offset` elements into the data.
  void AddValues(const at::Tensor& plain, std::int64_t dim, std::int64_t offset) {
    if (dim == plain.dim()) {
      AddElement(plain.scalar_type(),
                 static_cast<const char*>(plain.const_data_ptr()) + offset * plain.element_size());
      return;
    }
    const std::int64_t size = plain.size(dim);
    Add("[");
    for (std::int64_t i = 0; i < size && !full(); ++i) {
      if (i > 0) Add(dim + 1 < plain.dim() ? ",\n  " : ", ");
      if (i == kEdge && size > 2 * kEdge) {
        Add(kEllipsis);
        i = size - kEdge - 1;
      } else {
        AddValues(plain, dim + 1, offset + i * plain.stride(dim));
      }
    }
    Add("]");
  }

  void AddTensor(const at::Tensor& tensor) {
    Add(DtypeName(tensor.scalar_type()));
    Add("[");
    for (std::int64_t dim = 0; dim < tensor.dim(); ++dim) {
      if (dim > 0) Add(",");
      AddNumber(tensor.size(dim));
    }
    Add("] ");
    if (!tensor.is_cpu()) Add("on " + tensor.device().str() + " ");
    AddValues(
        IsPlain(tensor) ? tensor : tensor.detach().to_dense().cpu().resolve_conj().resolve_neg(), 0,
        0);
  }

  std::array<char, kLongest + kEllipsis.size() + 1> text_{};
  std::size_t size_ = 0;
};

// Not inlined, so that its caller uses no vector register.
[[gnu::noinline]] const char* Show(const at::Tensor& tensor, Running running) {
  static constinit TensorText text;
  return MayBlock(tensor, running) ? nullptr : text.Show(tensor);
}

}  // namespace

// Null if more threads must run.
extern "C" [[gnu::used]] const char* RanktestShowTensor(const at::Tensor* tensor, int running) {
#ifdef __x86_64__
  // After a call, gdb puts back the registers that have changed. On a processor with AMX, gdb
  // before 14 cannot write the floating-point and vector registers, so they are put back here.
  if (__builtin_cpu_supports("avx")) {
    constexpr unsigned kX87ToAvx512 = 0xE7;
    alignas(64) static constinit std::array<char, 4096> registers{};
    asm volatile("xsave64 %0" : "+m"(registers) : "a"(kX87ToAvx512), "d"(0) : "memory");
    const char* const text = Show(*tensor, static_cast<Running>(running));
    asm volatile("xrstor64 %0" : : "m"(registers), "a"(kX87ToAvx512), "d"(0) : "memory");
    return text;
  }
#endif
  return Show(*tensor, static_cast<Running>(running));
}

}  // namespace ranktest::internal
