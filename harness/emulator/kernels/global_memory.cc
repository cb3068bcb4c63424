#include "harness/emulator/kernels/global_memory.h"

#include <algorithm>
#include <cstring>

#include "harness/support/base/text.h"

namespace ranktest::internal::ptx {

std::string Describe(const MemoryAccess& access) {
  return (access.writes ? "wrote " : "read ") + Count(access.bytes, "byte");
}

void GlobalMemory::FailPastTheEnd(const MemoryAccess& access, const gpu::Allocation& allocation,
                                  U64 address) {
  throw Fault{Fault::Kind::kIllegalAddress,
              Describe(access) + " at byte " +
                  std::to_string(static_cast<S64>(address - allocation.begin)) +
                  " of an allocation of " + Count(allocation.bytes, "byte"),
              "Check the kernel's bounds, and the sizes that it is given.", "That was made",
              allocation.site};
}

U64 GlobalMemory::PointerAt(int origin) const {
  U64 pointer = 0;
  std::memcpy(&pointer, &launch_.parameters[static_cast<std::size_t>(origin)], sizeof pointer);
  return pointer;
}

// An index that is far off may land in another allocation. But a program may also pass a pointer to
// before its memory, with indices that begin higher. So only a parameter counts that points at the
// first byte of an allocation, or into one that this instruction has already used.
void GlobalMemory::CheckOrigin(const Window& window, const MemoryAccess& access, U64 address) {
  const int origin = kernel_.origins[access.number];
  if (origin < 0) return;
  const U64 pointer = PointerAt(origin);
  const auto known = allocations_.upper_bound(pointer);
  const auto home = known != allocations_.end() && known->second.allocation->begin <= pointer
                        ? known->second.allocation
                        : device_.Find(pointer);
  if (home && address - home->begin >= home->bytes &&
      (pointer == home->begin || window.begin == home->begin))
    FailPastTheEnd(access, *home, address);
}

void GlobalMemory::Move(Window& window, const Instruction& instruction, U64 address) {
  const MemoryAccess& access = instruction.access;
  auto known = allocations_.upper_bound(address);
  if (known == allocations_.end() || known->second.allocation->begin > address) {
    std::shared_ptr<gpu::Allocation> found = device_.Find(address);
    if (!found) CheckOrigin(window, access, address);
    found = device_.FindUsable(address, Describe(access) + " of ");
    const bool will_be_written = std::ranges::any_of(kernel_.origins_of_writes, [&](int origin) {
      return PointerAt(origin) - found->begin < found->bytes;
    });
    Known added{found, gpu::Borrow({{found, {found->whole(), true}}}), will_be_written};
    known = allocations_.try_emplace(found->end(), std::move(added)).first;
  }
  CheckOrigin(window, access, address);
  const std::shared_ptr<gpu::Allocation>& allocation = known->second.allocation;
  known->second.is_written = known->second.is_written || access.writes;
  const Key key{allocation->begin, instruction.line, access.writes, access.is_strong};
  auto use = uses_.find(key);
  if (use == uses_.end())
    use = uses_.emplace(key, Use{allocation, Marks(*allocation), events_}).first;
  window = {allocation->begin,        allocation->bytes, allocation->Reach(allocation->begin, 0),
            &use->second.marks,       &allocation,       allocation->host_may_use(),
            &known->second.is_written};
}

void GlobalMemory::NoteFence() {
  last_fence_ = ++events_;
  flags_since_fence_.clear();
}

void GlobalMemory::BeforeFlag(const Instruction& instruction, const Window& window, U64 address) {
  // Each takes microseconds, and a kernel that writes more is not signalling.
  constexpr int kMostFlags = 256;
  if (flags_ >= kMostFlags || !flags_since_fence_.insert(address).second) return;
  ++flags_;
  const MemoryAccess& access = instruction.access;
  gpu::Operand flag{*window.allocation,
                    {ByteRegion::Between(address, address + access.bytes), true},
                    {},
                    {access.bytes}};
  flag.use.is_strong = access.is_strong;
  flag.line = kernel_.lines[instruction.line];
  flag.is_early = true;
  device_.BeforeFlag(flag);
}

void GlobalMemory::BeforePoll(const Window& window, U64 begin, U64 end) {
  if (window.host_may_use || (*window.allocation)->has_signals)
    device_.BeforePoll({*window.allocation, {ByteRegion::Between(begin, end), false}});
}

gpu::Operands GlobalMemory::TakeUses(bool has_ended) {
  gpu::Operands operands;
  for (auto& [key, use] : uses_) {
    if (use.marks.empty()) continue;
    const auto [begin, line, writes, is_strong] = key;
    ByteRuns runs = use.marks.Take();
    S64 bytes = 0;
    for (const auto& [first, end] : runs) bytes += static_cast<S64>(end - first);
    gpu::Operand& operand = operands.emplace_back(
        gpu::Operand{use.allocation,
                     {ByteRegion::Between(runs.front().first, runs.back().second), writes},
                     {},
                     {bytes}});
    if (runs.size() > 1) operand.use.runs = std::make_shared<const ByteRuns>(std::move(runs));
    operand.use.is_strong = is_strong;
    operand.line = kernel_.lines[line];
    operand.is_early =
        !has_ended || use.first_event < std::max(last_fence_, writes ? 0 : last_strong_write_);
  }
  return operands;
}

}  // namespace ranktest::internal::ptx
