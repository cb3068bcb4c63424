// Who this process is in a launcher's job, from the variables that the launcher sets.
#pragma once

#include <string>

#include "harness/support/base/text.h"

namespace ranktest::internal {

struct SlotIdentity {
  std::string launcher;  // Empty where the variables were set by hand, or not at all.
  int rank = 0;
  int size = 1;
  int local_size = 0;   // How many slots this machine has. 0 if the launcher does not say.
  std::string job;      // The same in all slots of one job.
  std::string address;  // Of slot 0: a name, IPv4 or IPv6.
  int port = 0;
  std::string problem;  // Why this process cannot be a slot.
};

// Where launchers nest, torchrun's variables win over MPI's, and MPI's over Slurm's.
SlotIdentity ReadSlotIdentity(const Variables& variables);

}  // namespace ranktest::internal
