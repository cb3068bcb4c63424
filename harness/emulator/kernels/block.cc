#include "harness/emulator/kernels/block.h"

#include <algorithm>
#include <cstring>

namespace ranktest::internal::ptx {
namespace {

U32 ThreadsOf(const Launch& launch) { return launch.block[0] * launch.block[1] * launch.block[2]; }

U32 DynamicSharedOffset(const Kernel& kernel) { return (kernel.shared_bytes + 127) / 128 * 128; }

U32 SharedBytesOf(const LaunchState& state) {
  const U32 dynamic = state.launch.dynamic_shared_bytes;
  return dynamic == 0 ? state.kernel.shared_bytes : DynamicSharedOffset(state.kernel) + dynamic;
}

U32 IndexAlong(U64 axis, U64 index, const Size& size) {
  if (axis == 0 && index < size[0]) return static_cast<U32>(index);
  for (U64 lower = 0; lower < axis; ++lower) index /= size.at(lower);
  return static_cast<U32>(index % size.at(axis));
}

BarrierMode ModeOf(const Instruction& barrier) { return static_cast<BarrierMode>(barrier.mode); }

}  // namespace

Block::Block(LaunchState& state)
    : shared_by_blocks(state),
      shared(SharedBytesOf(state)),
      races(state.finds_races ? SharedBytesOf(state) : 0, ThreadsOf(state.launch)) {
  const U32 threads = ThreadsOf(state.launch);
  const std::size_t count = (threads + kLanes - 1) / kLanes;
  const std::size_t lines = state.kernel.file_bytes / sizeof(FileLine);
  // NOLINTNEXTLINE(modernize-avoid-c-arrays)
  files_ = std::make_unique_for_overwrite<FileLine[]>(count * lines);
  warps_.reserve(count);
  for (U32 first = 0; first < threads; first += kLanes)
    warps_.emplace_back(*this, files_[first / kLanes * lines].bytes.data(), first,
                        kAllLanes >> (kLanes - std::min<U32>(kLanes, threads - first)));
  for (const auto& [r, preset] : state.kernel.presets) {
    if (preset.kind == Preset::Kind::kBlockIndex) block_indices_.emplace_back(r, preset.value);
    FillPreset(r, preset);
  }
  for (Warp& warp : warps_) {
    warp.active = kAllLanes;
    for (const Instruction& instruction : state.kernel.prologue) instruction.run(warp, instruction);
  }
}

// For those that are the same for all threads.
U64 Block::ValueOf(const Preset& preset) const {
  using enum Preset::Kind;
  const Launch& launch = shared_by_blocks.launch;
  switch (preset.kind) {
    case kParameter: {
      U64 value = 0;
      std::memcpy(&value, &launch.parameters[preset.value], preset.type.bytes());
      return Extended(value, preset.type);
    }
    case kVariable:
      return preset.value + (preset.variable->space == Space::kShared
                                 ? DynamicSharedOffset(shared_by_blocks.kernel)
                                 : shared_by_blocks.device.AddressOf(*preset.variable));
    case kBlockSize:
      return launch.block.at(preset.value);
    case kGridSize:
      return launch.grid.at(preset.value);
    case kDynamicSharedBytes:
      return launch.dynamic_shared_bytes;
    case kGridBarrier:
      return launch.grid_barrier >> preset.value;
    default:
      return preset.value;
  }
}

void Block::FillPreset(Register r, const Preset& preset) const {
  using enum Preset::Kind;
  const U64 value = ValueOf(preset);
  for (const Warp& warp : warps_) {
    warp.Fill(r, preset.kind == kWarp ? warp.first_thread / kLanes : value);
    if (preset.kind != kThreadIndex && preset.kind != kLane && preset.kind != kLaneMask) continue;
    for (U32 lane = 0; lane < kLanes; ++lane) {
      const Mask own = kLaneBits[lane];
      const Mask mask = ((value & 1) != 0 ? own - 1 : 0) | ((value & 2) != 0 ? own : 0) |
                        ((value & 4) != 0 ? -(2 * own) : 0);
      if (preset.kind == kThreadIndex) {
        warp.Set(r, lane,
                 IndexAlong(value, warp.first_thread + lane, shared_by_blocks.launch.block));
      } else {
        warp.Set(r, lane, preset.kind == kLane ? lane : mask);
      }
    }
  }
}

void Block::Start(U64 index) {
  index_ = index;
  std::ranges::fill(shared, static_cast<char>(gpu::kPoison));
  races.AfterBarrier();
  shared_by_blocks.global_races.StartBlock();
  copies.Clear();
  copies_out.Clear();
  has_fenced = false;
  warps_passed_by_ = {};
  for (const auto& [r, axis] : block_indices_) {
    const U32 value = IndexAlong(axis, index, shared_by_blocks.launch.grid);
    for (const Warp& warp : warps_) std::fill_n(warp.Values<U32>(r), kLanes, value);
  }
  for (Warp& warp : warps_) warp.Start();
}

std::string Block::Name() const {
  return "block " + NameOfIndex(index_, shared_by_blocks.launch.grid);
}

U64 Block::Fingerprint() const {
  U64 print = std::hash<std::string_view>()({shared.data(), shared.size()});
  for (const Warp& warp : warps_) print = 31 * print + warp.Fingerprint();
  return print;
}

bool Block::Run() {
  // It gives way even while what it polls keeps changing, since it may still be waiting.
  constexpr int kMostTurns = 4096;
  U64 last_polls = 0;
  for (int turns = 0; turns < kMostTurns;) {
    const U64 before = shared_by_blocks.polls;
    bool polls = false;
    bool has_ended = true;
    shared_by_blocks.global_races.StartRound();
    for (Warp& warp : warps_) {
      shared_by_blocks.global_races.StartTurn();
      warp.Run();
      has_ended = has_ended && warp.paths().empty();
      for (const Warp::Path& path : warp.paths())
        polls = polls || path.wait == Warp::Wait::kForTurn;
    }
    if (has_ended) return true;
    if (!PassBarriers() && !polls) FailAsStuck();
    if (!polls) continue;
    if (std::exchange(last_polls, shared_by_blocks.polls - before) ==
        shared_by_blocks.polls - before)
      return false;
    ++turns;
  }
  return false;
}

bool Block::PassBarriers() {
  // Mostly all threads stand at one plain __syncthreads().
  const auto first =
      std::ranges::find_if(warps_, [](const Warp& warp) { return warp.live() != 0; });
  const U32 at = first->paths().front().next;
  const auto stands_there = [at](Warp& warp) {
    return std::ranges::all_of(warp.paths(), [at](const Warp::Path& path) {
      return path.wait == Warp::Wait::kAtBarrier && path.next == at;
    });
  };
  if (const Instruction& barrier = first->kernel.code[at];
      std::ranges::all_of(warps_, stands_there) && ModeOf(barrier) == BarrierMode::kWait &&
      first->Get(barrier.r[2], FirstLane(first->live())) == 0) {
    for (Warp& warp : warps_) {
      if (warp.live() == 0) continue;
      warp.paths().clear();
      warp.paths().push_back({at + 1, warp.live()});
    }
    races.AfterBarrier();
    return true;
  }
  bool has_passed = false;
  for (U64 number = 0; number < warps_passed_by_.size(); ++number)
    has_passed = PassBarrier(number) || has_passed;
  return has_passed;
}

// A thread that has ended counts as having come, as it does from Volta on.
bool Block::PassBarrier(U64 number) {
  waiters_.clear();
  bool has_passed = false;
  U32 live_warps = 0;
  U32 waiting_warps = 0;
  for (Warp& warp : warps_) {
    const std::size_t before = waiters_.size();
    Mask lanes = 0;
    for (Warp::Path& path : warp.paths()) {
      const Instruction& instruction = warp.kernel.code[path.next];
      if (path.wait != Warp::Wait::kAtBarrier ||
          warp.Get(instruction.r[1], FirstLane(path.lanes)) % warps_passed_by_.size() != number)
        continue;
      waiters_.push_back({&warp, &path, &instruction});
      lanes |= path.lanes;
    }
    live_warps += warp.live() != 0 ? 1 : 0;
    if (lanes == 0 || lanes != warp.live()) {
      waiters_.resize(before);
    } else if (ModeOf(*waiters_.back().instruction) == BarrierMode::kArrive) {
      for (; waiters_.size() > before; waiters_.pop_back())
        *waiters_.back().path = {waiters_.back().path->next + 1, waiters_.back().path->lanes};
      ++warps_passed_by_.at(number);
      has_passed = true;
    } else {
      ++waiting_warps;
    }
  }
  if (waiters_.empty()) return has_passed;
  const Waiter& first = waiters_.front();
  const U64 threads = first.warp->Get(first.instruction->r[2], FirstLane(first.path->lanes));
  const U64 needed = threads == 0 ? live_warps : threads / kLanes;
  if (waiting_warps + warps_passed_by_.at(number) < needed) return has_passed;
  // PTX's manual on bar.sync: all threads must run the same instruction. `target` says so.
  const auto other = std::ranges::find_if(waiters_, [&](const Waiter& w) {
    return w.instruction != first.instruction && w.instruction->target != 0;
  });
  if (threads == 0 && first.instruction->target != 0 && other != waiters_.end()) {
    const std::string& line = first.warp->kernel.lines[other->instruction->line];
    first.warp->Fail(
        *first.instruction, FirstLane(first.path->lanes),
        {Fault::Kind::kOther,
         "waited at a barrier while " +
             other->warp->NameOfThread(other->warp->first_thread + FirstLane(other->path->lanes)) +
             " waited at another" + (line.empty() ? "" : " at " + line),
         "All threads of a block that have not returned must come to the same __syncthreads()."});
  }
  warps_passed_by_.at(number) -= static_cast<U32>(needed - std::min<U64>(needed, waiting_warps));
  Release(waiters_);
  return true;
}

void Block::Release(const std::vector<Waiter>& waiters) {
  int threads = 0;
  int votes = 0;
  for (const auto& [warp, path, instruction] : waiters) {
    threads += std::popcount(path->lanes);
    votes += std::popcount(path->lanes & warp->Predicate(instruction->r[3]));
  }
  for (const Waiter& waiter : waiters) {
    auto result = static_cast<U64>(votes);
    if (ModeOf(*waiter.instruction) == BarrierMode::kAll) result = votes == threads ? 1 : 0;
    ForLanesOf(waiter.path->lanes,
               [&](U32 lane) { waiter.warp->Set(waiter.instruction->r[0], lane, result); });
    *waiter.path = {waiter.path->next + 1, waiter.path->lanes};
  }
  races.AfterBarrier();
}

void Block::FailAsStuck() {
  for (const Warp::Wait wait : {Warp::Wait::kForLanes, Warp::Wait::kAtBarrier}) {
    for (Warp& warp : warps_) {
      const auto path = std::ranges::find(warp.paths(), wait, &Warp::Path::wait);
      if (path == warp.paths().end()) continue;
      warp.Fail(warp.kernel.code[path->next], FirstLane(path->lanes),
                wait == Warp::Wait::kForLanes
                    ? Fault{Fault::Kind::kOther, "waited for lanes of its warp that never came",
                            "Each lane that the mask names must make the same call, unless it has "
                            "returned."}
                    : Fault{Fault::Kind::kOther, "waited at a barrier that not all threads reach",
                            "Each thread that the barrier counts must come to it."});
    }
  }
  throw std::logic_error("a block is stuck, and no thread waits");
}

}  // namespace ranktest::internal::ptx
