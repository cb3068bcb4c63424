// This rank's member of one of MPI's communicators.
#pragma once

#include <atomic>
#include <condition_variable>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "harness/emulator/collectives/communicator.h"
#include "harness/libraries/mpi/abi.h"
#include "harness/runner/protocol/call.h"

namespace ranktest::internal::mpi {

// All that a request may wait for changes under this lock.
struct Progress {
  std::mutex mutex;
  std::condition_variable changed;
  std::optional<int> lost_rank;  // That an injected fault has killed.
};
Progress& TheProgress();

class Comm {
 public:
  // Throws MpiError. Its way with errors becomes that of the current function.
  static std::shared_ptr<Comm> Of(Handle handle);

  // `key` is the same on all members, and on no others.
  Comm(std::string key, std::vector<int> ranks);
  Comm(const Comm&) = delete;
  Comm& operator=(const Comm&) = delete;
  ~Comm();

  int group() const { return group_; }
  int index() const { return index_; }
  int size() const { return static_cast<int>(ranks_.size()); }
  const std::vector<int>& ranks() const { return ranks_; }
  // A key for the communicators that the members make together.
  std::string NextKey() { return key_ + "/" + std::to_string(++children_); }

  void StartCollective(Transfer transfer, Communicator::Done done) const;
  void Send(int to, std::uint64_t call, std::string bytes) const;
  // These two need the lock of TheProgress().
  bool HasCome(const Envelope& envelope) const;
  Payload Take(const Envelope& envelope);

  std::atomic<bool> returns_errors{false};

 private:
  class Inbox;

  const std::string key_;
  const std::vector<int> ranks_;
  const int index_;
  const int group_;
  const std::uint64_t inbox_name_;
  const std::shared_ptr<Communicator> communicator_;
  const std::shared_ptr<Inbox> inbox_;
  std::atomic<int> children_{0};
};

}  // namespace ranktest::internal::mpi
