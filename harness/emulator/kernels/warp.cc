#include "harness/emulator/kernels/warp.h"

#include <algorithm>
#include <cstring>
#include <span>

#include "harness/emulator/kernels/block.h"

namespace ranktest::internal::ptx {

std::string NameOfIndex(U64 index, const Size& size) {
  return "(" + std::to_string(index % size[0]) + "," + std::to_string(index / size[0] % size[1]) +
         "," + std::to_string(index / size[0] / size[1]) + ")";
}

Warp::Warp(Block& block, char* file, U32 first_thread, Mask threads)
    : block(block),
      kernel(block.shared_by_blocks.kernel),
      first_thread(first_thread),
      file_(file),
      threads_(threads) {
  Predicate(kTrue) = kAllLanes;
  ReserveLocal(kernel.frame_bytes);
}

void Warp::Start() {
  live_ = threads_;
  has_polled = false;
  paths_.clear();
  paths_.push_back({kernel.start, live_});
  for (const Routine& routine : kernel.routines) Fill(routine.depth, 0);
}

U64 Warp::Get(Register r, U32 lane) const {
  if (r.width == Width::kPredicate) return HasLane(Predicate(r), lane) ? 1 : 0;
  return r.width == Width::kWide ? Values<U64>(r)[lane] : Values<U32>(r)[lane];
}

void Warp::Set(Register r, U32 lane, U64 value) const {
  if (r.width == Width::kNarrow) {
    Values<U32>(r)[lane] = static_cast<U32>(value);
  } else if (r.width == Width::kWide) {
    Values<U64>(r)[lane] = value;
  } else {
    Predicate(r) = value != 0 ? Predicate(r) | kLaneBits[lane] : Predicate(r) & ~kLaneBits[lane];
  }
}

void Warp::Fill(Register r, U64 value) const {
  if (r.width == Width::kNarrow) std::fill_n(Values<U32>(r), kLanes, static_cast<U32>(value));
  if (r.width == Width::kWide) std::fill_n(Values<U64>(r), kLanes, value);
  if (r.width == Width::kPredicate) Predicate(r) = value != 0 ? kAllLanes : 0;
}

void Warp::ReserveLocal(U32 bytes) {
  if (bytes <= local_bytes) return;
  bytes = std::max(bytes, 2 * local_bytes);
  std::vector<char> larger(std::size_t{bytes} * kLanes, static_cast<char>(gpu::kPoison));
  for (U32 lane = 0; lane < kLanes; ++lane)
    std::copy_n(Local(lane), local_bytes, &larger[std::size_t{lane} * bytes]);
  local = std::move(larger);
  local_bytes = bytes;
}

U64 Warp::Fingerprint() const {
  const std::hash<std::string_view> hash;
  U64 print = hash({file_ + kFixedBytes, kernel.file_bytes - kFixedBytes}) +
              3 * hash({local.data(), local.size()});
  for (const Path& path : paths_) print += (U64{path.next} + 1) * path.lanes;
  return print;
}

std::string Warp::NameOfThread(U32 thread) const {
  return "thread " + NameOfIndex(thread, block.shared_by_blocks.launch.block);
}

void Warp::Fail(const Instruction& instruction, U32 lane, Fault fault) const {
  fault.thread = NameOfThread(first_thread + lane) + " of " + block.Name();
  fault.line = kernel.lines[instruction.line];
  throw fault;
}

void Warp::Run() {
  // Mostly all lanes go the same way.
  if (paths_.size() == 1 && paths_[0].wait == Wait::kNone) {
    const Path only = paths_[0];
    paths_.clear();
    RunPath(only.next, only.lanes, UINT32_MAX);
    if (paths_.empty() || (paths_.size() == 1 && paths_[0].wait == Wait::kAtBarrier)) return;
  } else {
    for (Path& path : paths_) path.wait = path.wait == Wait::kForTurn ? Wait::kNone : path.wait;
  }
  RunPathsInTurn();
}

[[gnu::noinline]] void Warp::RunPathsInTurn() {
  while (true) {
    U32 next = UINT32_MAX;
    for (const Path& path : paths_)
      next = path.wait == Wait::kNone ? std::min(next, path.next) : next;
    if (next == UINT32_MAX && ReleaseWaitingLanes()) continue;
    if (next == UINT32_MAX) return;
    Mask lanes = 0;
    U32 limit = UINT32_MAX;
    const auto joined = std::ranges::remove_if(paths_, [&](const Path& path) {
      if (path.wait != Wait::kNone && path.wait != Wait::kForLanes) return false;
      if (path.next > next) limit = std::min(limit, path.next);
      if (path.next == next) lanes |= path.lanes;
      return path.next == next;
    });
    paths_.erase(joined.begin(), joined.end());
    RunPath(next, lanes, limit);
  }
}

void Warp::RunPath(U32 next, Mask lanes, U32 limit) {
  const Instruction* const code = kernel.code.data();
  while (next < limit) {
    const Instruction& instruction = code[next++];
    active = instruction.guard.at == kTrue.at
                 ? lanes
                 : lanes & (Predicate(instruction.guard) ^ instruction.guard_flip);
    if (active == 0) continue;
    if (instruction.flow == Flow::kNext) [[likely]] {
      instruction.run(*this, instruction);
    } else if (instruction.flow == Flow::kBranch && active == lanes &&
               (instruction.target >= next || !has_polled)) {
      next = instruction.target;
    } else if (instruction.flow == Flow::kExit && active == lanes) {
      live_ &= ~lanes;
      return;
    } else if (instruction.flow == Flow::kWarpSync &&
               ReadyLanes(instruction, active, active) == active) {
      RunWarpSync(instruction);
    } else if (instruction.flow == Flow::kBarrier && active == lanes) {
      paths_.push_back({next - 1, lanes, Wait::kAtBarrier});
      return;
    } else {
      lanes &= ~active;
      Divert(next - 1, active);
      break;
    }
  }
  if (lanes != 0) paths_.push_back({next, lanes});
}

void Warp::Divert(U32 at, Mask lanes) {
  const Instruction& instruction = kernel.code[at];
  switch (instruction.flow) {
    case Flow::kBranch:
      paths_.push_back({instruction.target, lanes,
                        instruction.target <= at && std::exchange(has_polled, false)
                            ? Wait::kForTurn
                            : Wait::kNone});
      break;
    case Flow::kJump:
      instruction.run(*this, instruction);
      for (const U32* const targets = Values<U32>(Scratch(0, Width::kNarrow)); lanes != 0;
           lanes &= ~paths_.back().lanes) {
        const U32 target = targets[FirstLane(lanes)];
        paths_.push_back(
            {target, lanes & LanesWhere([&](U32 lane) { return targets[lane] == target; })});
      }
      break;
    case Flow::kExit:
      live_ &= ~lanes;
      break;
    case Flow::kWarpSync:
      paths_.push_back({at, lanes, Wait::kForLanes});
      break;
    case Flow::kBarrier:
      paths_.push_back({at, lanes, Wait::kAtBarrier});
      break;
    case Flow::kNext:
      break;
  }
}

Mask Warp::ReadyLanes(const Instruction& instruction, Mask lanes, Mask present) const {
  const Mask absent = live_ & ~present;
  if (absent == 0) return lanes;
  const U32* const partners = Values<U32>(instruction.r[instruction.count - 1]);
  return lanes & LanesWhere([&](U32 lane) { return (partners[lane] & absent) == 0; });
}

// Only __syncwarp() promises to order memory, but the others do so on every GPU.
void Warp::RunWarpSync(const Instruction& instruction) {
  block.races.AfterWarpSync(first_thread, active);
  if (instruction.run != nullptr) instruction.run(*this, instruction);
}

// Partners may have left meanwhile, or wait at another instruction of the same kind. So the
// operands of all are brought together in the scratch registers.
bool Warp::ReleaseWaitingLanes() {
  for (const Path& first : paths_) {
    if (first.wait != Wait::kForLanes) continue;
    Instruction joint = kernel.code[first.next];
    const auto is_alike = [&](const Path& path) {
      const Instruction& own = kernel.code[path.next];
      return path.wait == Wait::kForLanes && own.run == joint.run && own.scalar == joint.scalar &&
             own.mode == joint.mode && own.count == joint.count;
    };
    Mask present = 0;
    for (U32 k = 0; k < joint.count; ++k) joint.r[k] = Scratch(k, joint.r[k].width);
    const auto copy = [&](const Instruction& from, const Instruction& to, U32 count, Mask lanes) {
      for (U32 k = 0; k < count; ++k)
        ForLanesOf(lanes, [&](U32 lane) { Set(to.r[k], lane, Get(from.r[k], lane)); });
    };
    for (const Path& path : paths_) {
      if (!is_alike(path)) continue;
      present |= path.lanes;
      copy(kernel.code[path.next], joint, joint.count, path.lanes);
    }
    active = ReadyLanes(joint, present, present);
    if (active == 0) continue;
    RunWarpSync(joint);
    for (Path& own : std::span(paths_.data(), paths_.size())) {
      const Path path = own;
      if ((path.lanes & active) == 0) continue;
      // Each that does more than wait has two results.
      if (joint.run != nullptr) copy(joint, kernel.code[path.next], 2, path.lanes & active);
      own = {path.next + 1, path.lanes & active};
      if ((path.lanes & ~active) != 0)
        paths_.push_back({path.next, path.lanes & ~active, Wait::kForLanes});
    }
    return true;
  }
  return false;
}

}  // namespace ranktest::internal::ptx
