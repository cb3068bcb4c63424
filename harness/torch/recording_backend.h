// The backend that tests use: it reports each call, and then passes it to the real one.
#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include <ranktest/torch.h>

#include "harness/torch/backend_adapter.h"
#include "harness/torch/emulated_stream.h"
#include "harness/torch/recorded_work.h"

namespace ranktest::internal {

// A group as the supervisor knows it.
struct Membership {
  int group = kNoGroup;
  std::vector<int> members;  // Their ranks in the world.
};

// Announces a group of `members` and waits for them, so that ranks that disagree about it are
// named before a backend waits for them in silence. A rank that is not a member does not wait.
Membership MeetMembers(const std::string& name, std::vector<int> members, bool on_gloo, int site);

// Wraps `real`, which is kept until the rank exits: closing its connections earlier would break
// peers that are still reading from them.
BackendPointer Record(BackendPointer real, Membership membership);

// All that Record() has kept.
std::vector<BackendPointer> RecordedBackends();
// With their calls.
void ForgetRecordedBackends();

// Whether the test has shut one down, or given it another timeout.
bool AnyBackendAltered();

std::vector<CallRecord> RecordedCalls();

}  // namespace ranktest::internal
