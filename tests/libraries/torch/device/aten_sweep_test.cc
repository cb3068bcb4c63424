// Calls each public op of aten with made-up arguments, on the CPU and on the emulated GPU, and
// takes the gradient of its first argument. The same again on a stream that is held up shows that
// a queued op gives the same results.

#include <cuda_runtime_api.h>
#include <unistd.h>

#include <atomic>
#include <cmath>
#include <thread>

#include <ATen/core/dispatch/Dispatcher.h>
#include <ranktest/torch.h>

#include "harness/support/stacks/threads.h"

namespace aten_sweep {
namespace {

using c10::IValue;
using Stack = std::vector<IValue>;

bool HasAny(const std::string& name, std::initializer_list<const char*> parts) {
  return std::ranges::any_of(parts,
                             [&](const char* p) { return name.find(p) != std::string::npos; });
}

class Arguments {
 public:
  Arguments(at::IntArrayRef shape, at::ScalarType dtype, at::Device device)
      : shape_(shape), dtype_(dtype), device_(device) {}

  // Throws for a type that it cannot make up.
  Stack For(const c10::FunctionSchema& schema) {
    at::manual_seed(0);
    Stack stack;
    for (const c10::Argument& argument : schema.arguments()) {
      if (argument.name() == "device") {
        stack.emplace_back(device_);
      } else if (argument.name() == "driver" && schema.name() == "aten::linalg_lstsq") {
        // A GPU's. The CPU's default reads memory that older libtorchs leave uninitialised.
        stack.emplace_back("gels");
      } else {
        stack.push_back(argument.default_value().has_value()
                            ? argument.default_value().value_or(IValue())
                            : Make(argument, argument.type()));
      }
    }
    return stack;
  }

 private:
  IValue Make(const c10::Argument& argument, const c10::TypePtr& type) {
    using enum c10::TypeKind;
    switch (type->kind()) {
      case TensorType:
        return MakeTensor(argument);
      case OptionalType:
        return {};
      case IntType:
        return HasAny(argument.name(), {"dim0", "dtype"}) ? 0 : 1;
      case NumberType:
        return 2;
      case FloatType:
        return 0.5;
      case BoolType:
        return false;
      case ListType:
        if (type->containedType(0)->kind() == TensorType && !argument.is_out())
          return std::vector{MakeTensor(argument), MakeTensor(argument)};
        if (type->containedType(0)->kind() == IntType)
          return std::vector<std::int64_t>(static_cast<std::size_t>(argument.N().value_or(1)), 1);
        [[fallthrough]];
      default:
        throw std::invalid_argument(argument.name());
    }
  }

  at::Tensor MakeTensor(const c10::Argument& argument) const {
    at::Tensor tensor = (at::rand(shape_) * 2).to(dtype_);
    if (HasAny(argument.name(), {"index", "indices"})) tensor = at::rand(shape_).to(at::kLong);
    if (HasAny(argument.name(), {"mask", "condition"})) tensor = at::rand(shape_) > 0.5;
    return (argument.is_out() ? tensor.flatten().slice(0, 0, 0).clone() : tensor).to(device_);
  }

  at::IntArrayRef shape_;
  at::ScalarType dtype_;
  at::Device device_;
};

bool Same(const IValue& cpu, const IValue& gpu, bool by_value) {
  if (cpu.isList()) {
    return std::ranges::equal(
        cpu.toListRef(), gpu.toListRef(),
        [&](const IValue& a, const IValue& b) { return Same(a, b, by_value); });
  }
  if (cpu.isDouble() && std::isnan(cpu.toDouble())) return std::isnan(gpu.toDouble());
  if (!cpu.isTensor()) return cpu == gpu;
  const at::Tensor& a = cpu.toTensor();
  const at::Tensor& b = gpu.toTensor();
  if (!a.defined() || !b.defined()) return a.defined() == b.defined();
  return b.is_cuda() && a.sizes() == b.sizes() && a.dtype() == b.dtype() &&
         (!by_value || a.allclose(b.cpu(), 1e-5, 1e-6, /*equal_nan=*/true));
}

// Holds the default stream up, until it goes or the test's thread has to wait.
class HeldStream {
 public:
  HeldStream() { cudaLaunchHostFunc(nullptr, Hold, this); }
  HeldStream(const HeldStream&) = delete;
  HeldStream& operator=(const HeldStream&) = delete;
  ~HeldStream() {
    is_released_ = true;
    cudaStreamSynchronize(nullptr);
  }

  bool has_held() const { return !has_given_way_; }

 private:
  static void Hold(void* data) {
    using namespace ranktest::internal;  // NOLINT(google-build-using-namespace)
    auto& own = *static_cast<HeldStream*>(data);
    while (!own.is_released_ &&
           LookAtThread(getpid()).value_or(ThreadState()).motion != Motion::kParked)
      std::this_thread::yield();
    own.has_given_way_ = true;
  }

  std::atomic<bool> is_released_{false};
  std::atomic<bool> has_given_way_{false};
};

enum class Finding : std::uint8_t { kNotDriven, kSame, kSameInAQueue, kRefused, kWrong };

Finding Try(const c10::OperatorHandle& op, at::IntArrayRef shape, at::ScalarType dtype,
            bool backward, bool is_held = false) {
  bool was_queued = false;
  const auto call = [&](at::Device device) {
    const Stack arguments = Arguments(shape, dtype, device).For(op.schema());
    Stack stack = arguments;
    const at::Tensor& first = arguments.front().toTensor();
    if (backward) first.requires_grad_();
    const auto held = is_held && device.is_cuda() ? std::make_unique<HeldStream>() : nullptr;
    op.callBoxed(stack);
    if (backward) stack.at(0).toTensor().sin().sum().backward();
    was_queued = held && held->has_held();
    if (backward) return Stack{first.grad()};
    // What it has written to its arguments counts too.
    std::ranges::copy_if(arguments, std::back_inserter(stack), &IValue::isTensor);
    return stack;
  };
  Stack cpu;
  try {
    cpu = call(at::kCPU);
  } catch (const std::exception&) {
    return Finding::kNotDriven;
  }
  const bool by_value = !op.hasTag(at::Tag::nondeterministic_seeded) &&
                        !HasAny(op.schema().name(), {"empty", "resize", "set_"});
  try {
    const auto same = [&](const IValue& a, const IValue& b) { return Same(a, b, by_value); };
    if (!std::ranges::equal(cpu, call(ranktest::Device()), same)) return Finding::kWrong;
    if (is_held) return was_queued ? Finding::kSameInAQueue : Finding::kSame;
    return Try(op, shape, dtype, backward, true);
  } catch (const c10::Error& error) {
    const bool as_on_a_gpu = (dtype == at::kLong && HasAny(error.what(), {"for Long on a GPU"})) ||
                             HasAny(op.schema().name(), {"histogram"});
    return as_on_a_gpu ? Finding::kNotDriven : Finding::kRefused;
  }
}

bool IsSwept(const c10::OperatorHandle& op) {
  const std::string& name = op.schema().name();
  const auto& arguments = op.schema().arguments();
  // Internal ops trust their arguments. The last few are about the device itself.
  return name.starts_with("aten::") && !name.starts_with("aten::_") && !arguments.empty() &&
         arguments.front().type()->isSubtypeOf(*c10::TensorType::get()) &&
         !HasAny(name,
                 {"backward", "native_", "mkldnn", "fbgemm", "quant", "qparams", "sparse",
                  "batch_norm", "instance_norm", "_cell", "pin_memory", "is_pinned", "get_device"});
}

DIST_TEST(Aten, EachOpGivesTheCpusResultOrThrows, WorldSizes(1), NoGroup()) {
  std::map<Finding, std::vector<std::string>> findings;
  int gradients = 0;
  c10::Dispatcher& dispatcher = c10::Dispatcher::singleton();
  for (const c10::OperatorName& name : dispatcher.getAllOpNames()) {
    const auto op = dispatcher.findSchema(name);
    if (!op || !IsSwept(*op)) continue;
    Finding worst = Finding::kNotDriven;
    Finding of_gradient = Finding::kNotDriven;
    for (const auto& shape :
         std::vector<std::vector<std::int64_t>>{{3}, {3, 3}, {2, 2, 2}, {2, 2, 2, 2}}) {
      for (const at::ScalarType dtype : {at::kFloat, at::kLong})
        worst = std::max(worst, Try(*op, shape, dtype, false));
      // With made-up weights, its backward corrupts the heap on the plain CPU too.
      if (name.name == "aten::lstm") continue;
      of_gradient = std::max(of_gradient, Try(*op, shape, at::kFloat, true));
    }
    gradients += of_gradient == Finding::kSameInAQueue ? 1 : 0;
    worst = std::max(worst, of_gradient);
    findings[worst].push_back(c10::toString(name));
  }
  EXPECT_THAT(findings[Finding::kWrong], testing::IsEmpty());
  // For CUDA, the first takes a fused path that the made-up weights do not fit. The second wants
  // its indices on the CPU.
  EXPECT_THAT(
      findings[Finding::kRefused],
      testing::IsSubsetOf({"aten::lstm.input", "aten::tensor_split.tensor_indices_or_sections"}));
  // The host needs their results, the sizes of those, or a code of error.
  for (const std::string& blocking : findings[Finding::kSame]) {
    EXPECT_TRUE(HasAny(blocking, {"unique",       "nonzero",
                                  "where",        "masked_select",
                                  "bincount",     "repeat_interleave",
                                  "equal",        "allclose",
                                  "linalg_",      "inverse",
                                  "cov",          "corrcoef",
                                  "one_hot",      "histc",
                                  "svd",          "cholesky",
                                  "combinations", "nuclear_norm",
                                  "matrix_exp",   "normal.Tensor_Tensor"}))
        << blocking;
  }
  EXPECT_GT(findings[Finding::kSameInAQueue].size(), 1000);
  EXPECT_GT(gradients, 300);
  RecordProperty("gradients", gradients);
  RecordProperty("queued", std::to_string(findings[Finding::kSameInAQueue].size()));
  RecordProperty("not_driven", std::to_string(findings[Finding::kNotDriven].size()));
}

}  // namespace
}  // namespace aten_sweep
