// What ranktest::Calls() returns. Any thread may use it.
#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <vector>

#include <ranktest/context.h>

#include "harness/runner/protocol/call.h"

namespace ranktest::internal {

class CallHistory {
 public:
  // `bytes` are those of its inputs or, if it has none, of its outputs.
  void Add(const Call& call, std::int64_t bytes);
  std::vector<CallRecord> List();

 private:
  std::mutex mutex_;
  // Calls repeat, so each kind and shape is stored once.
  std::map<CallRecord, std::uint32_t> distinct_calls_;
  std::vector<std::uint32_t> calls_;
};

}  // namespace ranktest::internal
