// What a rank has to do with MPI, be that the emulated one or a real one.
#pragma once

#include <atomic>
#include <functional>
#include <string>

#include "harness/runner/config/case_spec.h"

namespace ranktest::internal {

struct MpiHooks {
  // The emulated MPI sets these.
  bool is_emulated = false;
  std::atomic<bool> is_started{false};
  void (*before_fault)(bool kills) = nullptr;  // As Emulator::BeforeFault().
  // A front end may set this. It makes the process ready for MPI_Init(), and calls `init`.
  void (*around_init)(const std::function<void()>& init) = nullptr;
};
MpiHooks& TheMpiHooks();

// A real MPI learns of its peers from its own launcher. In ranks that ranktest has started, each
// MPI_Init() makes a world of one, in which a test of collectives passes and tests nothing. This
// is what to tell the user if that has happened in this rank, and otherwise nothing.
std::string ComplaintAboutMpi(const Assignment& mine);

}  // namespace ranktest::internal
