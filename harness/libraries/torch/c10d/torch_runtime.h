// The harness's Runtime on libtorch, which owns a rank's device, store and groups.
#pragma once

#include <string>

#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>

#include "harness/libraries/torch/c10d/recording_backend.h"

namespace ranktest::internal {

using GroupPointer = c10::intrusive_ptr<c10d::ProcessGroup>;

// What a running test may ask of it.
class Groups {
 public:
  // Throws std::logic_error, naming `function`, unless the test is running on a rank.
  static Groups& For(const std::string& function);

  virtual ~Groups() = default;

  // It also works outside the test, on a rank.
  static Recordings& recordings();

  virtual at::Device device() const = 0;
  virtual Transport transport() const = 0;
  // Throws under NoGroup().
  virtual GroupPointer World() const = 0;
  virtual c10::intrusive_ptr<c10d::Store> Store() = 0;
  // Connects with the other members, and registers the group under `name`.
  virtual GroupPointer MakeGroup(const Membership& membership, const std::string& name) = 0;
};

}  // namespace ranktest::internal
