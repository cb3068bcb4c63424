#include "tests/emulator/kernels/rows.h"
#include "tests/emulator/kernels/support.h"

namespace ranktest::internal::ptx {

bool IsRealGpu() { return false; }

int WaysToRun() { return static_cast<int>(BestIsa()) + 1; }

std::string RunOnRows(const std::string& text, int way, std::span<Row> rows) {
  const Isa before = std::exchange(chosen_isa, static_cast<Isa>(way));
  BareDevice device;
  const U64 memory = device.Allocate(rows.size_bytes());
  std::ranges::copy(rows, device.At<Row>(memory));
  std::string failure;
  try {
    device.Run(text, memory, static_cast<U32>(rows.size()));
  } catch (const Fault& fault) {
    failure = fault.did;
  }
  std::copy_n(device.At<Row>(memory), rows.size(), rows.begin());
  chosen_isa = before;
  return failure;
}

}  // namespace ranktest::internal::ptx
