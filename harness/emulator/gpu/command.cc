#include "harness/emulator/gpu/command.h"

#include "harness/support/base/text.h"
#include "harness/support/os/of_this_thread.h"

namespace ranktest::internal::gpu {

std::string Describe(const Operand& operand) {
  if (!operand.type.empty())
    return std::string(operand.type) + "[" + JoinNumbers(operand.shape, ",") + "]";
  if (!operand.shape.empty()) return Count(static_cast<std::uint64_t>(operand.shape[0]), "byte");
  return "an allocation of " + Count(operand.allocation->bytes, "byte");
}

void SpareInputs(Operands& operands) {
  for (std::size_t in = 0; in < operands.size(); ++in) {
    if (operands[in].use.write || operands[in].use.region.has_gaps()) continue;
    const ByteRegion input = operands[in].use.region;
    for (std::size_t out = 0, end = operands.size(); out < end; ++out) {
      const ByteRegion output = operands[out].use.region;
      if (!operands[out].use.write || output.has_gaps() || !output.Covers(input)) continue;
      operands.push_back(operands[out]);
      operands[out].use.region = ByteRegion::Between(output.begin(), input.begin());
      operands.back().use.region = ByteRegion::Between(input.end(), output.end());
    }
  }
  std::erase_if(operands,
                [](const Operand& o) { return o.use.region.begin() == o.use.region.end(); });
}

std::shared_ptr<const std::string>& CurrentRange() {
  return OfThisThread<std::shared_ptr<const std::string>, Command>();
}

Loans Borrow(const Operands& operands) {
  Loans loans;
  for (const Operand& operand : operands) {
    if (operand.allocation->is_shared() || operand.allocation->pages() == nullptr) continue;
    const auto count = [own = operand.allocation, begin = operand.use.region.begin(),
                        end = operand.use.region.end()](int change) {
      own->pages()->Count(GuardedPages::Claim::kBorrow, change, begin, end);
    };
    count(1);
    loans.emplace_back(nullptr, [count](void* /*nothing*/) { count(-1); });
  }
  return loans;
}

}  // namespace ranktest::internal::gpu
