// Finds two warps of a launch that use the same global memory with nothing to order them.
//
// The warps take turns in a fixed order: block after block, and within a block in rounds from one
// barrier to the next. So the number of a turn says whether it is ordered before the present one.
// Each piece of memory has a short list of its uses, in which those of one line are joined as soon
// as they stand alike to all later turns.
//
// Threads can also be ordered by a flag. That takes a fence in the one, and then a poll in the
// other.
#pragma once

#include <array>
#include <optional>
#include <vector>

#include "harness/emulator/kernels/chunks.h"
#include "harness/emulator/kernels/code.h"

namespace ranktest::internal::ptx {

class GlobalRaces {
 public:
  struct EarlierUse {
    U32 line;
    bool writes;
    bool is_of_this_block;
  };

  void StartBlock() { block_start_ = turn_ + 1; }
  // All that the block has done so far is before all that follows.
  void StartRound() { round_start_ = ++turn_; }
  void StartTurn() { ++turn_; }
  void NoteFence() { has_fenced_ = true; }
  // Which threads a flag orders is not followed, so it may be any.
  void NotePoll() {
    if (has_fenced_) Forget();
  }
  // No use so far races with a later one.
  void Forget() { first_known_ = ++turn_; }

  // False if these bytes have no race.
  bool Note(const Instruction& instruction, U64 address, U64 bytes);
  // For the access of one lane, once that has been noted.
  std::optional<EarlierUse> FindRace(const Instruction& instruction, U64 address);

 private:
  static constexpr U64 kPieceBytes = 128;
  static constexpr U64 kPiecesInChunk = 256;
  using Bytes = __uint128_t;  // Of a piece.
  using Chunk = std::array<U32, kPiecesInChunk>;

  enum Age : U8 { kThisTurn, kThisRound, kThisBlock, kEarlierBlock };
  struct Kind {
    U32 line : 30;
    U32 writes : 1;
    U32 is_strong : 1;
    bool operator==(const Kind&) const = default;
  };
  struct Use {
    Bytes bytes;
    U64 turn;
    Kind kind;
    U32 next;  // An index of `uses_`, or 0 at the end of the list.
  };

  static Kind KindOf(const Instruction& instruction);
  // Those from `address` up to `end`, as far as they lie in the same piece.
  static Bytes BytesOf(U64 address, U64 end);
  Age AgeOf(const Use& use) const;
  bool Conflicts(const Use& use, Kind later) const;
  U32& ListAt(U64 address);
  void Prepend(U32& list, Bytes bytes, Kind kind);

  U64 turn_ = 0;
  U64 round_start_ = 0;
  U64 block_start_ = 0;
  U64 first_known_ = 0;
  bool has_fenced_ = false;
  std::vector<Use> uses_{Use{}};
  U32 spare_ = 0;  // A list of those that are forgotten, or joined to others.
  Chunks<Chunk> chunks_;
};

}  // namespace ranktest::internal::ptx
