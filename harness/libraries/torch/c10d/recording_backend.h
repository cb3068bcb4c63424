// The backend that tests use: it reports each call, and then passes it to the real one.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "harness/libraries/torch/backend_adapter.h"
#include "harness/runner/config/platform.h"

namespace ranktest::internal {

Transport TransportOf(const c10d::Backend& real);

// Announces a group of `members` and waits for them, so that ranks that disagree about it are
// named before a backend waits for them in silence. A rank that is not a member does not wait.
Membership MeetMembers(const std::string& name, std::vector<int> members, Transport transport,
                       int site);

// The same for those members of `parent` that `ranks` numbers.
Membership MeetToSplit(const Membership& parent, const std::vector<int>& ranks,
                       Transport transport);

// The recording backends of one case. Each backend holds it.
class Recordings : public std::enable_shared_from_this<Recordings> {
 public:
  // Wraps `real`, and keeps it until Release(): closing its connections earlier would break peers
  // that are still reading from them.
  BackendPointer Record(BackendPointer real, Membership membership);
  std::vector<BackendPointer> Backends();
  void Release();

  // Whether the test has shut a backend down, or given it another timeout.
  std::atomic<bool> altered{false};

 private:
  std::mutex mutex_;
  std::vector<BackendPointer> backends_;
};

}  // namespace ranktest::internal
