#include "harness/emulator/kernels/global_races.h"

#include <algorithm>
#include <utility>

namespace ranktest::internal::ptx {

GlobalRaces::Kind GlobalRaces::KindOf(const Instruction& instruction) {
  return {instruction.line, instruction.access.writes ? 1U : 0U,
          instruction.access.is_strong ? 1U : 0U};
}

GlobalRaces::Bytes GlobalRaces::BytesOf(U64 address, U64 end) {
  const U64 first = address % kPieceBytes;
  return ~Bytes{0} >> (kPieceBytes - std::min(end - address, kPieceBytes - first)) << first;
}

GlobalRaces::Age GlobalRaces::AgeOf(const Use& use) const {
  if (use.turn == turn_) return kThisTurn;
  if (use.turn >= round_start_) return kThisRound;
  return use.turn >= block_start_ ? kThisBlock : kEarlierBlock;
}

bool GlobalRaces::Conflicts(const Use& use, Kind later) const {
  const Age age = AgeOf(use);
  return (age == kThisRound || age == kEarlierBlock) && (use.kind.writes || later.writes) &&
         !(use.kind.is_strong && later.is_strong);
}

U32& GlobalRaces::ListAt(U64 address) {
  const U64 piece = address / kPieceBytes;
  return chunks_[piece / kPiecesInChunk][piece % kPiecesInChunk];
}

void GlobalRaces::Prepend(U32& list, Bytes bytes, Kind kind) {
  if (spare_ == 0) {
    spare_ = static_cast<U32>(uses_.size());
    uses_.emplace_back();
  }
  const U32 index = std::exchange(spare_, uses_[spare_].next);
  uses_[index] = {bytes, turn_, kind, std::exchange(list, index)};
}

bool GlobalRaces::Note(const Instruction& instruction, U64 address, U64 bytes) {
  const Kind kind = KindOf(instruction);
  bool may_race = false;
  for (const U64 end = address + bytes; address < end;
       address = (address | (kPieceBytes - 1)) + 1) {
    const Bytes own = BytesOf(address, end);
    U32& list = ListAt(address);
    std::array<Use*, kEarlierBlock + 1> alike{};
    for (U32* link = &list; *link != 0;) {
      Use& use = uses_[*link];
      Use*& first = alike[AgeOf(use)];
      const bool is_known = use.turn >= first_known_;
      may_race = may_race || (is_known && (use.bytes & own) != 0 && Conflicts(use, kind));
      if (!is_known || (use.kind == kind && first != nullptr)) {
        if (is_known) first->bytes |= use.bytes;
        const U32 dropped = std::exchange(*link, use.next);
        use.next = std::exchange(spare_, dropped);
        continue;
      }
      if (use.kind == kind) first = &use;
      link = &use.next;
    }
    if (alike[kThisTurn] != nullptr) {
      alike[kThisTurn]->bytes |= own;
    } else {
      Prepend(list, own, kind);
    }
  }
  return may_race;
}

std::optional<GlobalRaces::EarlierUse> GlobalRaces::FindRace(const Instruction& instruction,
                                                             U64 address) {
  const Kind kind = KindOf(instruction);
  const Bytes own = BytesOf(address, address + instruction.access.bytes);
  // All threads may store the same value and then read it. The store has been judged.
  Bytes stored_in_turn = 0;
  Bytes stored_in_block = 0;
  for (U32 at = ListAt(address); at != 0 && !kind.writes; at = uses_[at].next) {
    const Use& use = uses_[at];
    if (!use.kind.writes || use.kind.is_strong || Conflicts(use, kind)) continue;
    stored_in_block |= use.bytes;
    if (AgeOf(use) == kThisTurn) stored_in_turn |= use.bytes;
  }
  std::optional<EarlierUse> found;
  for (U32 at = ListAt(address); at != 0 && !(found && found->writes); at = uses_[at].next) {
    const Use& use = uses_[at];
    const bool is_of_this_block = AgeOf(use) == kThisRound;
    if ((use.bytes & own & ~(is_of_this_block ? stored_in_turn : stored_in_block)) != 0 &&
        Conflicts(use, kind))
      found = {use.kind.line, use.kind.writes != 0, is_of_this_block};
  }
  return found;
}

}  // namespace ranktest::internal::ptx
