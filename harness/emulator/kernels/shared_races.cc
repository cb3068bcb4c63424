#include "harness/emulator/kernels/shared_races.h"

#include <algorithm>

namespace ranktest::internal::ptx {

SharedRaces::SharedRaces(U32 bytes, U32 threads)
    : note_(Fastest<NoteWith>()),
      written_(bytes == 0 ? 0 : bytes / 4 + 1),
      read_(written_),
      read_by_other_(written_),
      synced_(bytes == 0 ? 0 : threads) {}

void SharedRaces::AfterBarrier() {
  barrier_stamp_ += static_cast<U32>(instructions_.size()) << kThreadBits;
  instructions_.clear();
  listed_ = with_offsets_ = 0;
  has_writes_ = false;
  if (barrier_stamp_ < 1U << 31) return;
  for (std::vector<U32>* stamps : {&written_, &read_, &read_by_other_, &synced_})
    std::ranges::fill(*stamps, 0);
  barrier_stamp_ = 1U << kThreadBits;
}

void SharedRaces::AfterWarpSync(U32 first_thread, Mask lanes) {
  if (listed_ == 0 && instructions_.empty()) return;
  StampListed();
  const U32 now = barrier_stamp_ + (static_cast<U32>(instructions_.size()) << kThreadBits);
  ForLanesOf(lanes, [&](U32 lane) { synced_[first_thread + lane] = now; });
}

U32 SharedRaces::NextTime(const Instruction* instruction) {
  instructions_.push_back(instruction);
  return barrier_stamp_ + (static_cast<U32>(instructions_.size() - 1) << kThreadBits);
}

void SharedRaces::Refine(U32 bytes) {
  for (; bytes < 1U << word_shift_; --word_shift_) {
    for (std::vector<U32>* stamps : {&written_, &read_, &read_by_other_}) {
      stamps->resize(2 * stamps->size());
      for (std::size_t i = stamps->size(); i-- > 0;) (*stamps)[i] = (*stamps)[i / 2];
    }
  }
}

template <typename Visit>
void SharedRaces::ForWords(const Accesses& accesses, const Lanes<U32>& offsets,
                           const Visit& visit) const {
  const U32 words = U32{accesses.instruction->access.bytes} >> word_shift_;
  ForLanesOf(accesses.lanes, [&](U32 lane) {
    const U32 offset = accesses.is_dense
                           ? accesses.start + lane * accesses.instruction->access.bytes
                           : offsets[lane];
    for (U32 i = 0; i < words; ++i) visit(lane, (offset >> word_shift_) + i);
  });
}

bool SharedRaces::IsOneWordEach(const Accesses& accesses) const {
  return accesses.is_dense && accesses.instruction->access.bytes == 1U << word_shift_;
}

// Of two other readers, one of another warp is kept, since a warp sync cannot order that.
void SharedRaces::StampRead(U32 word, U32 stamp) {
  const U32 thread = stamp % (1U << kThreadBits);
  const U32 other = read_by_other_[word];
  const bool keeps_other =
      other >= barrier_stamp_ && other % (1U << kThreadBits) / kLanes != thread / kLanes;
  read_by_other_[word] = IsForeign(read_[word], thread) && !keeps_other ? read_[word] : other;
  read_[word] = stamp;
}

void SharedRaces::StampListed() {
  for (std::size_t i = 0, next_offsets = 0; i < listed_; ++i) {
    const Accesses reads = list_[i];
    const Lanes<U32>& offsets = listed_offsets_[reads.is_dense ? 0 : next_offsets++];
    if (reads.instruction->access.bytes < 4) Refine(reads.instruction->access.bytes);
    const U32 first = NextTime(reads.instruction) + reads.first_thread;
    if (IsOneWordEach(reads)) {
      U32* const stamps = &read_[reads.start >> word_shift_];
      const U32 barrier = barrier_stamp_;
      const auto is_shared = [&](U32 lane) {
        return (stamps[lane] >= barrier) &
               (stamps[lane] % (1U << kThreadBits) != reads.first_thread + lane);
      };
      if ((LanesWhere(is_shared) & reads.lanes) == 0) {
        ForAllLanes([&](U32 lane) {
          stamps[lane] = HasLane(reads.lanes, lane) ? first + lane : stamps[lane];
        });
        continue;
      }
    }
    ForWords(reads, offsets, [&](U32 lane, U32 word) { StampRead(word, first + lane); });
  }
  listed_ = with_offsets_ = 0;
}

void SharedRaces::Judge(U32 stamp, const Access& later, U32 word) {
  if (!IsForeign(stamp, later.thread) || race_) return;
  const Access earlier{instructions_[(stamp - barrier_stamp_) >> kThreadBits],
                       stamp % (1U << kThreadBits)};
  if (earlier.instruction->access.is_strong && later.instruction->access.is_strong) return;
  if (earlier.thread / kLanes == later.thread / kLanes &&
      stamp < std::min(synced_[earlier.thread], synced_[later.thread]))
    return;
  race_ = {earlier, later, word << word_shift_};
}

void SharedRaces::NoteWith(SharedRaces& own, const Accesses& accesses, const Lanes<U32>& offsets,
                           Mask keeps) {
  constexpr std::size_t kLongestList = 1024;
  const bool writes = accesses.instruction->access.writes;
  if (accesses.instruction->access.bytes < 4) own.Refine(accesses.instruction->access.bytes);
  if (writes || own.listed_ == kLongestList) own.StampListed();
  const auto any_foreign = [&](const std::vector<U32>& all) {
    const U32* const stamps = &all[accesses.start >> own.word_shift_];
    const U32 barrier = own.barrier_stamp_;
    const U32 first = accesses.first_thread;
    return LanesWhere([&](U32 lane) {
             return (stamps[lane] >= barrier) &
                    (stamps[lane] % (1U << kThreadBits) != first + lane);
           }) &
           accesses.lanes;
  };
  const bool is_simple = own.IsOneWordEach(accesses);
  const bool has_reads = writes && !own.instructions_.empty();
  if (!is_simple || (own.has_writes_ && any_foreign(own.written_) != 0) ||
      (has_reads && (any_foreign(own.read_) | any_foreign(own.read_by_other_)) != 0)) {
    own.ForWords(accesses, offsets, [&](U32 lane, U32 word) {
      const Access access{accesses.instruction, accesses.first_thread + lane};
      if (!HasLane(keeps, lane)) own.Judge(own.written_[word], access, word);
      if (!writes) return;
      own.Judge(own.read_[word], access, word);
      own.Judge(own.read_by_other_[word], access, word);
    });
  }
  if (!writes) {
    if (own.listed_ == own.list_.size())
      own.list_.resize(std::max<std::size_t>(8, 2 * own.listed_));
    own.listed_offsets_.resize(own.list_.size());
    own.List(accesses, offsets);
    return;
  }
  own.has_writes_ = true;
  const U32 first = own.NextTime(accesses.instruction) + accesses.first_thread;
  if (is_simple) {
    U32* const stamps = &own.written_[accesses.start >> own.word_shift_];
    const Mask lanes = accesses.lanes;
    ForAllLanes(
        [&](U32 lane) { stamps[lane] = HasLane(lanes, lane) ? first + lane : stamps[lane]; });
  } else {
    own.ForWords(accesses, offsets, [&](U32 lane, U32 word) { own.written_[word] = first + lane; });
  }
}

void SharedRaces::Note(const Accesses& accesses, const Lanes<U32>& offsets, Mask keeps) {
  // The stamps have no room for more.
  if (instructions_.size() > 1U << 20) AfterBarrier();
  note_(*this, accesses, offsets, keeps);
}

}  // namespace ranktest::internal::ptx
