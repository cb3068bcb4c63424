#include "harness/runner/config/slot_identity.h"

#include <algorithm>
#include <array>

#include "harness/runner/config/settings.h"
#include "harness/runner/config/value_parsing.h"
#include "harness/support/base/limits.h"

namespace ranktest::internal {
namespace {

// "gpu07" for Slurm's "gpu[07-09,12],login1".
std::string FirstMachine(const std::string& node_list) {
  std::string host;
  for (std::size_t i = 0; i < node_list.size() && node_list[i] != ','; ++i) {
    if (node_list[i] != '[') {
      host += node_list[i];
      continue;
    }
    host += node_list.substr(i + 1, node_list.find_first_of("-,]", i) - i - 1);
    i = std::min(node_list.find(']', i), node_list.size());
  }
  return host;
}

struct Convention {
  const char* launcher;
  const char* rank;
  const char* size;
  const char* local_size;
  std::array<const char*, 2> job;
};

// A batch script has SLURM_PROCID too, so only the variables of a step count.
constexpr auto kConventions = std::to_array<Convention>({
    {"torchrun", "RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", {"TORCHELASTIC_RUN_ID", ""}},
    {"mpirun",
     "OMPI_COMM_WORLD_RANK",
     "OMPI_COMM_WORLD_SIZE",
     "OMPI_COMM_WORLD_LOCAL_SIZE",
     {"PMIX_NAMESPACE", ""}},
    {"mpiexec", "PMI_RANK", "PMI_SIZE", "MPI_LOCALNRANKS", {"SLURM_JOB_ID", ""}},
    {"srun", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "", {"SLURM_JOB_ID", "SLURM_STEP_ID"}},
});

std::string ValueOf(const Variables& variables, const char* name) {
  const auto found = variables.find(name);
  return found == variables.end() ? "" : std::string(Trim(found->second));
}

int NumberIn(const Variables& variables, const char* name, int least, int most) {
  const std::string value = ValueOf(variables, name);
  try {
    return static_cast<int>(
        ParseWhole(value, static_cast<std::uint64_t>(least), static_cast<std::uint64_t>(most)));
  } catch (const UsageError& error) {
    throw UsageError("bad value in " + (name + ("=" + value)) + ". " + error.what());
  }
}

// MASTER_PORT itself may have torchrun's store on it, and its neighbours another job's or a port
// that the kernel has given out. Those lie above 32767.
int DefaultPort(int master_port, const std::string& job) {
  constexpr int kRange = 10000;
  if (master_port != 0)
    return (master_port / kRange == 1 ? 2 * kRange : kRange) + master_port % kRange;
  int port = 9500;
  for (const char c : job) port = (port * 31 + static_cast<unsigned char>(c)) % kRange;
  return kRange + port;
}

void Read(const Variables& variables, const Convention& convention, SlotIdentity& slot) {
  const auto value = [&](const char* name) { return ValueOf(variables, name); };
  if (&convention != kConventions.data() || !value(convention.job[0]).empty())
    slot.launcher = convention.launcher;
  slot.size = NumberIn(variables, convention.size, 1, kMaxWorldSize);
  slot.rank = NumberIn(variables, convention.rank, 0, slot.size - 1);
  if (!value(convention.local_size).empty())
    slot.local_size = NumberIn(variables, convention.local_size, 1, kMaxWorldSize);

  for (const char* name : convention.job) {
    if (!value(name).empty() && value(name) != "none") slot.job += name + ("=" + value(name) + " ");
  }
  // Without an id, it is all that tells two jobs apart.
  const int master_port =
      value("MASTER_PORT").empty() ? 0 : NumberIn(variables, "MASTER_PORT", 1, 65535);
  if (master_port != 0) slot.job += "MASTER_PORT=" + std::to_string(master_port);
  slot.job = std::string(Trim(slot.job));
  slot.port = DefaultPort(master_port, slot.job);

  slot.address = value("MASTER_ADDR");
  if (slot.address.starts_with('[') && slot.address.ends_with(']'))
    slot.address = slot.address.substr(1, slot.address.size() - 2);
  if (slot.address.empty() && (slot.size == 1 || slot.local_size == slot.size))
    slot.address = "127.0.0.1";
  if (slot.address.empty()) slot.address = FirstMachine(value("SLURM_STEP_NODELIST"));
  if (slot.address.empty()) {
    throw UsageError(
        "cluster needs MASTER_ADDR, the name or address of slot 0's machine. Open MPI passes it on "
        "with -x MASTER_ADDR=host0.");
  }
}

}  // namespace

SlotIdentity ReadSlotIdentity(const Variables& variables) {
  SlotIdentity slot;
  const auto* const convention = std::ranges::find_if(kConventions, [&](const Convention& c) {
    return !ValueOf(variables, c.rank).empty() && !ValueOf(variables, c.size).empty();
  });
  try {
    if (convention == kConventions.end()) {
      throw UsageError(
          "cluster needs a launcher, and the variables of none are set. Start the program with "
          "torchrun, mpirun or srun, or set RANK, WORLD_SIZE and MASTER_ADDR.");
    }
    Read(variables, *convention, slot);
  } catch (const UsageError& error) {
    slot.problem = error.what();
  }
  return slot;
}

}  // namespace ranktest::internal
