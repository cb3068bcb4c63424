// Finds and words the three kinds of race: between two streams, between a stream and the host, and
// through memory that libtorch's allocator gives out again.
#pragma once

#include <map>
#include <set>
#include <tuple>
#include <vector>

#include "harness/emulator/gpu/host_guards.h"
#include "harness/emulator/gpu/observer.h"
#include "harness/emulator/gpu/scheduler.h"

namespace ranktest::internal::gpu {

// In place of an op, for host code.
inline constexpr std::string_view kThroughPointer = "through a pointer";

// Not thread-safe, but for HostGuards::MayConflict().
class RaceWatch {
 public:
  explicit RaceWatch(const std::shared_ptr<Observer>& observer);

  // Races that have been reported will be again.
  void ForgetReports();
  void ReportOnce(const BadAccess& race);

  // A command goes through these three with its operands. The first is for its launch. The second
  // is for the moment from which the host must keep off, and the third for when it is judged.
  static void NoteUses(const Launch& launch, const Operands& operands);
  void Guard(Node& node, const Operands& operands);
  void Judge(const Node& node, const Operands& operands, Epoch oldest);

  // What a kernel with this clock comes to follow if it polls these bytes, unless it does already.
  static std::optional<Clock> NewsIn(const Operand& flags, const Clock& known);

  // The host has learnt of more of this stream's commands.
  void OnLearnt(const Timeline& stream) { guards_.Release(stream); }
  // The host has used pinned or managed memory. Returns whether that is a race.
  bool JudgeHost(const Launch& launch, const Operand& operand);
  HostGuards& guards() { return guards_; }

  // For a tensor. `tail` is that of its home, if it has one.
  void OnAllocated(const std::shared_ptr<Allocation>& allocation, const Event& tail);
  // The allocator gives it to nobody before `awaited` have come to pass.
  void OnFreed(Allocation& allocation, const std::vector<Event>& awaited);

 private:
  // `home` is that of the memory.
  void Report(Access earlier, Access later, const Timeline* home,
              const std::function<std::string()>& memory);

  const std::shared_ptr<Observer>& observer_;
  HostGuards guards_;
  std::vector<std::weak_ptr<Allocation>> unguarded_;
  // By the number of a home and a class of sizes: each stream's last use of what has gone back
  // there.
  std::map<std::pair<std::uint64_t, std::size_t>, std::vector<Access>> uses_of_freed_;
  std::set<std::tuple<int, int, BadAccess::Kind>> reported_;  // With their two sites.
};

}  // namespace ranktest::internal::gpu
