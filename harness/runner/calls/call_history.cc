#include "harness/runner/calls/call_history.h"

namespace ranktest::internal {

void CallHistory::Add(const Call& call, std::int64_t bytes) {
  CallRecord record{std::string(CallName(call.kind)), {}, bytes};
  for (const TensorInfo& tensor : call.inputs.empty() ? call.outputs : call.inputs) {
    if (tensor.dtype != "undefined") record.shapes.push_back(tensor.shape);
  }
  const std::scoped_lock lock(mutex_);
  const auto next = static_cast<std::uint32_t>(distinct_calls_.size());
  calls_.push_back(distinct_calls_.try_emplace(std::move(record), next).first->second);
}

std::vector<CallRecord> CallHistory::List() {
  const std::scoped_lock lock(mutex_);
  std::vector<const CallRecord*> by_index(distinct_calls_.size());
  for (const auto& [record, index] : distinct_calls_) by_index[index] = &record;
  std::vector<CallRecord> calls;
  calls.reserve(calls_.size());
  for (const std::uint32_t index : calls_) calls.push_back(*by_index[index]);
  return calls;
}

}  // namespace ranktest::internal
