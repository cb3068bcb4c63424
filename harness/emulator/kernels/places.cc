#include "harness/emulator/kernels/places.h"

#include <algorithm>
#include <cstring>
#include <functional>

#include "harness/emulator/kernels/block.h"
#include "harness/support/base/text.h"

namespace ranktest::internal::ptx {
namespace {

[[noreturn, gnu::noinline]] void FailOutside(const Warp& warp, const Instruction& instruction,
                                             U32 lane, U64 offset, U64 size, const char* memory) {
  const MemoryAccess& access = instruction.access;
  if (offset % access.bytes != 0) {
    warp.Fail(
        instruction, lane,
        {Fault::Kind::kMisaligned,
         Describe(access) + " at an address that is no multiple of " + std::to_string(access.bytes),
         "A GPU loads and stores only values that are aligned to their size."});
  }
  warp.Fail(instruction, lane,
            {Fault::Kind::kIllegalAddress,
             Describe(access) + " at byte " + std::to_string(static_cast<S32>(offset)) + " of " +
                 memory + " of " + Count(size, "byte"),
             "Check the kernel's indices, and the sizes that it is given."});
}

// Keeps those lanes whose offsets fit, as the first does. The rest come first in a later round.
void Fit(Places& places, Mask lanes, U32 first, U32 size, U32 bytes, U32 misalignment) {
  Lanes<U32>& offsets = places.offsets;
  const U32 start = first - FirstLane(lanes) * bytes;
  const int shift = std::countr_zero(bytes);
  places.is_dense =
      start <= first && size - start >= kLanes * bytes &&
      (LanesWhere([&](U32 lane) { return offsets[lane] != start + (lane << shift); }) & lanes) == 0;
  if (places.is_dense) {
    places.lanes = lanes;
    places.start = start;
    if (lanes != kAllLanes) ForAllLanes([&](U32 lane) { offsets[lane] = start + (lane << shift); });
    return;
  }
  const Mask fitting = places.lanes =
      lanes & LanesWhere([&](U32 lane) {
        // With no branch, so that it vectorises.
        return std::logical_and()(offsets[lane] <= size - bytes,
                                  ((offsets[lane] + misalignment) & (bytes - 1)) == 0);
      });
  if (fitting != kAllLanes)
    ForAllLanes([&](U32 lane) { offsets[lane] = HasLane(fitting, lane) ? offsets[lane] : first; });
}

// For memory that lies at `begin` among the addresses.
template <typename Address>
void FindOffsets(const Warp& warp, const MemoryAccess& access, U64 begin, Places& places) {
  const Address* const addresses = warp.Values<Address>(access.address);
  const auto shift = static_cast<Address>(access.offset - begin);
  ForAllLanes([&](U32 lane) {
    places.offsets[lane] = static_cast<U32>(std::min<Address>(addresses[lane] + shift, UINT32_MAX));
  });
}

template <typename Address>
void LocateWithin(Warp& warp, const Instruction& instruction, Mask lanes, Places& places,
                  U64 window, U32 size, const char* memory) {
  const U32 bytes = instruction.access.bytes;
  FindOffsets<Address>(warp, instruction.access, window, places);
  const Address first = warp.Values<Address>(instruction.access.address)[FirstLane(lanes)] +
                        static_cast<Address>(instruction.access.offset - window);
  if (size < bytes || first > size - bytes || (first & (bytes - 1)) != 0) [[unlikely]]
    FailOutside(warp, instruction, FirstLane(lanes), first, size, memory);
  Fit(places, lanes, static_cast<U32>(first), size, bytes, 0);
  places.host_may_use = false;
}

[[gnu::noinline]] void NotePoll(Warp& warp, const Instruction& instruction, const Places& places,
                                bool is_global) {
  LaunchState& state = warp.block.shared_by_blocks;
  warp.has_polled = true;
  state.last_poll = &instruction;
  if (is_global) {
    state.global_races.NotePoll();
  } else if (warp.block.has_fenced) {
    state.global_races.StartRound();
  }
  ForLanesOf(places.lanes, [&](U32 lane) {
    for (U32 at = 0; at < instruction.access.bytes; at += sizeof(U64)) {
      PolledWord word{places.base + places.offsets[lane] + at,
                      std::min<U32>(instruction.access.bytes, sizeof(U64)), 0};
      std::memcpy(&word.value, word.data, word.bytes);
      state.polls +=
          std::rotl((gpu::AddressOf(word.data) ^ std::rotl(word.value, 40)) * 0x9e3779b97f4a7c15,
                    29) *
          0xff51afd7ed558ccd;
      if (is_global && state.lists_polls &&
          (state.polled.empty() || state.polled.back().data != word.data))
        state.polled.push_back(word);
    }
  });
}

// The lanes of a plain store that leave memory as it is.
Mask LanesThatKeep(const Warp& warp, const Instruction& store, const Places& places) {
  if (!store.access.writes || store.access.is_strong || store.count == 0) return 0;
  const U32 element = store.access.bytes / store.count;
  if (places.is_dense && element == 4 && store.count == 1) {
    const U32* const values = warp.Values<U32>(store.r[0]);
    const auto* const old = reinterpret_cast<const U32*>(places.base + places.start);
    return LanesWhere([&](U32 lane) { return values[lane] == old[lane]; });
  }
  Mask keeping = places.lanes;
  for (U32 k = 0; k < store.count; ++k) {
    ForLanesOf(keeping, [&](U32 lane) {
      const U64 value = warp.Get(store.r[k], lane);
      const char* const old = places.base + places.offsets[lane] + std::size_t{k} * element;
      if (*old != static_cast<char>(value) || std::memcmp(old, &value, element) != 0)
        keeping &= ~kLaneBits[lane];
    });
  }
  return keeping;
}

void Report(Warp& warp, const ThreadRace& race) {
  warp.block.shared_by_blocks.finds_races = false;
  warp.block.shared_by_blocks.device.OnRace(race);
}

[[gnu::noinline]] void ReportSharedRace(Warp& warp, const SharedRaces::Race& race,
                                        bool is_with_copy = false) {
  const auto describe = [&](const SharedRaces::Access& access, bool is_copy) {
    return ThreadUse{warp.NameOfThread(access.thread),
                     is_copy ? access.instruction->mode == 0 : access.instruction->access.writes,
                     warp.kernel.lines[access.instruction->line], is_copy};
  };
  Report(warp,
         {"byte " + std::to_string(race.offset) + " of the shared memory of " + warp.block.Name(),
          describe(race.earlier, is_with_copy), describe(race.later, false)});
}

[[gnu::noinline]] bool MeetsCopy(Warp& warp, const Instruction& instruction, const Places& places,
                                 const CopiesInFlight& copies) {
  for (Mask lanes = places.lanes & ~LanesThatKeep(warp, instruction, places); lanes != 0;
       lanes &= lanes - 1) {
    const U32 offset = places.offsets[FirstLane(lanes)];
    if (const auto* const copy = copies.At(offset, instruction.access.bytes)) {
      ReportSharedRace(warp,
                       {{copy->instruction, copy->thread},
                        {&instruction, warp.first_thread + FirstLane(lanes)},
                        offset},
                       true);
      return true;
    }
  }
  return false;
}

// An instruction of ReachForLane() has no registers, and does not last.
template <typename Address>
void LocateSharedAt(Warp& warp, const Instruction& instruction, Mask lanes, Places& places,
                    U64 window) {
  Block& block = warp.block;
  LocateWithin<Address>(warp, instruction, lanes, places, window,
                        static_cast<U32>(block.shared.size()), "shared memory");
  places.base = block.shared.data();
  places.is_shared = true;
  const MemoryAccess& access = instruction.access;
  if (access.polls) NotePoll(warp, instruction, places, false);
  if (!block.shared_by_blocks.finds_races || instruction.count == 0) return;
  if (!block.copies.empty() && MeetsCopy(warp, instruction, places, block.copies)) return;
  if (access.writes && !block.copies_out.empty() &&
      MeetsCopy(warp, instruction, places, block.copies_out))
    return;
  // Made anew for each use, it stays in the processor's registers on the quick way.
  const auto accesses = [&] {
    return SharedRaces::Accesses{&instruction, warp.first_thread, places.lanes, places.is_dense,
                                 places.start};
  };
  if (!access.writes && !access.polls && block.races.NoteQuickly(accesses(), places.offsets))
    return;
  block.races.Note(accesses(), places.offsets, LanesThatKeep(warp, instruction, places));
  if (const auto& race = block.races.race()) ReportSharedRace(warp, *race);
  // A flag may order any two threads, and which is not followed.
  if (access.polls && block.has_fenced) block.races.AfterBarrier();
}

template <typename Address>
void LocateShared(Warp& warp, const Instruction& instruction, Mask lanes, Places& places) {
  LocateSharedAt<Address>(warp, instruction, lanes, places, 0);
}

template <typename Address>
void LocateLocalAt(Warp& warp, const Instruction& instruction, Mask lanes, Places& places,
                   U64 window) {
  const U32 size = warp.local_bytes;
  LocateWithin<Address>(warp, instruction, lanes, places, window, size, "a thread's local memory");
  places.base = warp.local.data();
  places.is_dense = false;
  ForAllLanes([&](U32 lane) { places.offsets[lane] += lane * size; });
}

template <typename Address>
void LocateLocal(Warp& warp, const Instruction& instruction, Mask lanes, Places& places) {
  LocateLocalAt<Address>(warp, instruction, lanes, places, 0);
}

template <typename Address, bool kIsGeneric>
void LocateParameter(Warp& warp, const Instruction& instruction, Mask lanes, Places& places) {
  const std::vector<char>& parameters = warp.block.shared_by_blocks.launch.parameters;
  // They cannot be written.
  const auto size = static_cast<U32>(instruction.access.writes ? 0 : parameters.size());
  LocateWithin<Address>(warp, instruction, lanes, places,
                        kIsGeneric ? WindowOf(Space::kParameter) : 0, size, "the parameters");
  places.base = const_cast<char*>(parameters.data());
}

[[gnu::noinline]] const GlobalMemory::Window& FindWindow(Warp& warp, const Instruction& instruction,
                                                         U32 lane, U64 address) try {
  const GlobalMemory::Window& window =
      warp.block.shared_by_blocks.memory.WindowAt(instruction, address);
  if (address % instruction.access.bytes != 0) FailOutside(warp, instruction, lane, address, 0, "");
  if (window.bytes - (address - window.begin) < instruction.access.bytes)
    GlobalMemory::FailPastTheEnd(instruction.access, **window.allocation, address);
  return window;
} catch (Fault& fault) {
  warp.Fail(instruction, lane, std::move(fault));
}

// For an access through which threads may signal. `begin` is the address of the places' base.
[[gnu::noinline]] void NoteSignals(Warp& warp, const Instruction& instruction, const Places& places,
                                   const GlobalMemory::Window& window, U64 begin) {
  const MemoryAccess& access = instruction.access;
  GlobalMemory& memory = warp.block.shared_by_blocks.memory;
  if (access.polls) {
    const auto [lowest, highest] = std::ranges::minmax(places.offsets);
    memory.BeforePoll(window, begin + lowest, begin + highest + access.bytes);
  }
  if (!access.writes) return;
  if (access.is_strong) memory.NoteStrongWrite();
  if (window.host_may_use && access.bytes <= sizeof(U64) &&
      (access.is_strong || std::has_single_bit(places.lanes)))
    ForLanesOf(places.lanes, [&](U32 lane) {
      memory.BeforeFlag(instruction, window, begin + places.offsets[lane]);
    });
}

// `part` is the offset of the places' base in the window.
[[gnu::noinline]] void JudgeGlobalUse(Warp& warp, const Instruction& instruction,
                                      const Places& places, const GlobalMemory::Window& window,
                                      U64 part) {
  for (Mask lanes = places.lanes & ~LanesThatKeep(warp, instruction, places); lanes != 0;
       lanes &= lanes - 1) {
    const U64 offset = part + places.offsets[FirstLane(lanes)];
    const auto earlier =
        warp.block.shared_by_blocks.global_races.FindRace(instruction, window.begin + offset);
    if (!earlier) continue;
    Report(
        warp,
        {"byte " + std::to_string(offset) + " of an allocation of " + Count(window.bytes, "byte"),
         {earlier->is_of_this_block ? "another warp of the block" : "another block",
          earlier->writes, warp.kernel.lines[earlier->line]},
         {warp.NameOfThread(warp.first_thread + FirstLane(lanes)) + " of " + warp.block.Name(),
          instruction.access.writes, warp.kernel.lines[instruction.line]},
         earlier->is_of_this_block});
    return;
  }
}

void LocateGlobal(Warp& warp, const Instruction& instruction, Mask lanes, Places& places) {
  // Offsets have 32 bits, so of a larger allocation only a part counts at a time.
  constexpr U64 kPartBytes = U64{1} << 31;
  const MemoryAccess& access = instruction.access;
  const U32 bytes = access.bytes;
  const U64 address = warp.Values<U64>(access.address)[FirstLane(lanes)] + access.offset;
  const GlobalMemory::Window* window = &warp.block.shared_by_blocks.memory.LastWindow(access);
  if (address - window->begin >= window->bytes ||
      window->bytes - (address - window->begin) < bytes || (address & (bytes - 1)) != 0)
      [[unlikely]]
    window = &FindWindow(warp, instruction, FirstLane(lanes), address);
  const U64 part = (address - window->begin) & -kPartBytes;
  FindOffsets<U64>(warp, access, window->begin + part, places);
  Fit(places, lanes, static_cast<U32>(address - window->begin - part),
      static_cast<U32>(std::min(window->bytes - part, kPartBytes + bytes)), bytes,
      static_cast<U32>(window->begin));
  places.base = window->data + part;
  places.host_may_use = window->host_may_use;
  if (access.is_strong || (access.writes && window->host_may_use)) [[unlikely]]
    NoteSignals(warp, instruction, places, *window, window->begin + part);

  LaunchState& state = warp.block.shared_by_blocks;
  const bool is_judged =
      *window->is_written && state.finds_races && instruction.count != 0 && !access.polls;
  bool may_race = false;
  const auto note = [&](U64 offset, U64 size) {
    window->marks->Add(offset, size);
    if (is_judged && state.global_races.Note(instruction, window->begin + offset, size))
      may_race = true;
  };
  const Mask from_first = places.lanes >> FirstLane(lanes);
  if (places.is_dense && (from_first & (from_first + 1)) == 0) {
    // For the next block of a row, and for a warp further on.
    for (const U64 ahead : {256, 320, 2048, 2112})
      __builtin_prefetch(
          gpu::AsPointer(gpu::AddressOf(window->data) + (address - window->begin) + ahead));
    note(address - window->begin, static_cast<U64>(std::popcount(from_first)) * bytes);
  } else {
    U64 begin = address - window->begin;
    U64 end = begin;
    ForLanesOf(places.lanes, [&](U32 lane) {
      const U64 offset = part + places.offsets[lane];
      if (offset < begin || offset > end) {
        note(begin, end - begin);
        begin = end = offset;
      }
      end = std::max(end, offset + bytes);
    });
    note(begin, end - begin);
  }
  if (may_race) [[unlikely]]
    JudgeGlobalUse(warp, instruction, places, *window, part);
  if (access.polls) [[unlikely]]
    NotePoll(warp, instruction, places, true);
}

void LocateGeneric(Warp& warp, const Instruction& instruction, Mask lanes, Places& places) {
  const U64 address =
      warp.Values<U64>(instruction.access.address)[FirstLane(lanes)] + instruction.access.offset;
  // An index that is a little below 0 still counts for its window.
  switch (const U64 window = (address + (U64{1} << 32)) >> kWindowShift << kWindowShift) {
    case WindowOf(Space::kShared):
      return LocateSharedAt<U64>(warp, instruction, lanes, places, window);
    case WindowOf(Space::kLocal):
      return LocateLocalAt<U64>(warp, instruction, lanes, places, window);
    case WindowOf(Space::kParameter):
      return LocateParameter<U64, true>(warp, instruction, lanes, places);
    default:
      return LocateGlobal(warp, instruction, lanes, places);
  }
}

}  // namespace

Locator LocatorFor(Space space, Width of_address) {
  const bool is_wide = of_address == Width::kWide;
  switch (space) {
    case Space::kShared:
      return is_wide ? Fastest<LocateShared<U64>>() : Fastest<LocateShared<U32>>();
    case Space::kLocal:
      return is_wide ? Fastest<LocateLocal<U64>>() : Fastest<LocateLocal<U32>>();
    case Space::kParameter:
      return is_wide ? LocateParameter<U64, false> : LocateParameter<U32, false>;
    case Space::kGlobal:
      return Fastest<LocateGlobal>();
    case Space::kGeneric:
      break;
  }
  return Fastest<LocateGeneric>();
}

char* ReachForLane(Warp& warp, const Instruction& instruction, U32 lane, U64 address, U8 bytes,
                   bool writes) {
  Instruction single = instruction;
  single.count = 0;
  single.access = {nullptr, Scratch(kScratchRegisters - 1, Width::kWide),
                   0,       instruction.access.number + (writes ? 1 : 0),
                   bytes,   writes};
  warp.Fill(single.access.address, address);
  Places places;
  LocateGeneric(warp, single, kLaneBits[lane], places);
  return places.base + places.offsets[lane];
}

}  // namespace ranktest::internal::ptx
