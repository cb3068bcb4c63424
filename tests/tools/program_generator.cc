#include "tests/tools/program_generator.h"

#include <algorithm>
#include <array>
#include <numeric>

namespace generated {
namespace {

using ranktest::internal::CallKind;
using ranktest::internal::TensorInfo;
using enum CallKind;

constexpr std::size_t kThreads = 2;

class Dice {
 public:
  explicit Dice(std::uint32_t seed) : engine_(seed) {}
  std::size_t Below(std::size_t bound) { return engine_() % bound; }
  int Member(const std::vector<int>& group) { return static_cast<int>(Below(group.size())); }

 private:
  std::mt19937 engine_;
};

// What member `me` of `size` passes for a collective.
Call Collective(CallKind kind, const TensorInfo& part, int root, int me, int size) {
  const std::vector<TensorInfo> list(static_cast<std::size_t>(size), part);
  Call call;
  call.kind = kind;
  if (kind != kBarrier) call.inputs = {part};
  if (IsReduction(kind)) call.reduce_op = "SUM";
  if (kind == kBroadcast || kind == kReduce || kind == kGather || kind == kScatter)
    call.peer = root;
  if (kind == kAllgather || (kind == kGather && me == root)) call.outputs = list;
  if (kind == kScatter || kind == kReduceScatter) {
    call.inputs = kind == kReduceScatter || me == root ? list : std::vector<TensorInfo>();
    call.outputs = {part};
  }
  if (kind == kAlltoall) {
    call.inputs = call.outputs = list;
    for (int peer = 0; peer < size; ++peer) {
      call.inputs[static_cast<std::size_t>(peer)].shape[0] += 2 * me + peer;
      call.outputs[static_cast<std::size_t>(peer)].shape[0] += 2 * peer + me;
    }
  }
  return call;
}

}  // namespace

Program Generate(std::uint32_t seed, int world_size, int step_count) {
  Dice dice(seed);
  Program program{world_size, {std::vector<int>(static_cast<std::size_t>(world_size))}, {}};
  std::iota(program.groups[0].begin(), program.groups[0].end(), 0);
  program.steps.assign(program.groups[0].size(), std::vector<std::vector<Step>>(kThreads));
  for (std::size_t extra = dice.Below(4); extra > 0; --extra) {
    std::vector<int> members = program.groups[0];
    std::erase_if(members, [&](int) { return dice.Below(3) == 0; });
    if (!members.empty()) program.groups.push_back(members);
  }

  constexpr std::array kKinds{kAllreduce,     kBroadcast, kReduce,  kAllgather, kGather, kScatter,
                              kReduceScatter, kAlltoall,  kBarrier, kSend,      kSend};
  for (int i = 0; i < step_count; ++i) {
    const std::size_t group = dice.Below(program.groups.size());
    const std::vector<int>& members = program.groups[group];
    const CallKind kind = kKinds.at(dice.Below(kKinds.size()));
    // Each step has a size of its own, so that a call that is left out shows at once.
    const TensorInfo part{dice.Below(2) == 0 ? "float32" : "int64", {i + 1}, ""};
    const int first = dice.Member(members);
    const int second = dice.Member(members);
    for (int me = 0; const int rank : members) {
      Call call = Collective(kind, part, first, me, static_cast<int>(members.size()));
      if (kind == kSend) {
        call.kind = me == first ? kSend : kRecv;
        call.peer = me == first ? second : first;
      }
      if (kind != kSend || (first != second && (me == first || me == second))) {
        program.steps[static_cast<std::size_t>(rank)][group % kThreads].push_back(
            {static_cast<int>(group), call, dice.Below(2) * dice.Below(6)});
      }
      ++me;
    }
  }
  return program;
}

std::optional<Mutation> Mutate(Program& program, std::uint32_t seed) {
  Dice dice(seed);
  const std::size_t rank = dice.Below(program.steps.size());
  std::vector<Step>& steps = program.steps[rank][dice.Below(kThreads)];
  if (steps.empty()) return std::nullopt;
  const auto step = steps.begin() + static_cast<std::ptrdiff_t>(dice.Below(steps.size()));
  const std::size_t size = program.groups[static_cast<std::size_t>(step->group)].size();
  if (size == 1) return std::nullopt;

  Call& call = step->call;
  Mutation mutation{static_cast<int>(rank), false, size > 2 && !IsPointToPoint(call.kind)};
  const auto each_tensor = [&](auto change) {
    std::ranges::for_each(call.inputs, change);
    std::ranges::for_each(call.outputs, change);
  };
  const std::size_t choice = dice.Below(5);
  if (choice == 0 || call.kind == kBarrier) {
    steps.erase(step);
    mutation.dropped = true;
  } else if (choice == 1 && IsReduction(call.kind)) {
    call.reduce_op = "MAX";
  } else if (choice == 2 && (call.kind == kBroadcast || call.kind == kReduce)) {
    call.peer = (call.peer + 1) % static_cast<int>(size);
  } else if (choice == 3) {
    each_tensor([](TensorInfo& tensor) { tensor.dtype = "int32"; });
  } else {
    each_tensor([](TensorInfo& tensor) { tensor.shape[0] += 1000; });
  }
  return mutation;
}

}  // namespace generated
