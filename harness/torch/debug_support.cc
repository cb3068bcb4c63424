// What the `tensor` command of gdb's script calls on a rank.
#include <sstream>
#include <string>

#include <ATen/core/Tensor.h>

#include "harness/model/text.h"
#include "harness/torch/request.h"

namespace ranktest::internal {

namespace {

constexpr std::int64_t kEdge = 4;

// NOLINTNEXTLINE(misc-no-recursion)
void WriteValues(const at::Tensor& tensor, std::ostream& out) {
  if (tensor.dim() == 0) {
    out << tensor.item();
    return;
  }
  const std::int64_t size = tensor.size(0);
  out << "[";
  for (std::int64_t i = 0; i < size; ++i) {
    if (i > 0) out << (tensor.dim() > 1 ? ",\n  " : ", ");
    if (i == kEdge && size > 2 * kEdge) {
      out << "...";
      i = size - kEdge - 1;
    } else {
      WriteValues(tensor[i], out);
    }
  }
  out << "]";
}

}  // namespace

extern "C" [[gnu::used]] const char* RanktestShowTensor(const at::Tensor* tensor) {
  static auto* const text = new std::string;
  try {
    if (!tensor->defined()) return "(undefined)";
    std::ostringstream out;
    out << DtypeName(tensor->scalar_type()) << "[" << JoinNumbers(tensor->sizes(), ",") << "] ";
    if (!tensor->is_cpu()) out << "on " << tensor->device() << " ";
    WriteValues(tensor->detach().to_dense().cpu(), out);
    *text = out.str();
  } catch (const std::exception& error) {
    *text = WithoutTorchFrames(error.what());
  }
  return text->c_str();
}

}  // namespace ranktest::internal
