// Finds two threads of a block that use the same shared memory with no barrier between them.
//
// Each word has a stamp of its last write and two of its reads, which say when and by which thread.
// Between two barriers most kernels only read or only write. So reads are merely listed, and get
// their stamps only if a write follows before the next barrier.
#pragma once

#include <optional>
#include <vector>

#include "harness/emulator/kernels/lanes.h"

namespace ranktest::internal::ptx {

class SharedRaces {
 public:
  struct Access {
    const Instruction* instruction;
    U32 thread;
  };
  struct Race {
    Access earlier;
    Access later;
    U32 offset;
  };
  // Of one warp.
  struct Accesses {
    const Instruction* instruction;
    U32 first_thread;
    Mask lanes;
    bool is_dense;  // The lanes' bytes follow each other from `start` on.
    U32 start;
  };

  SharedRaces(U32 bytes, U32 threads);

  // All that has come so far is before all that follows.
  void AfterBarrier();
  // The same for these lanes of one warp.
  void AfterWarpSync(U32 first_thread, Mask lanes);

  // Most reads can do without Note(). False if this one cannot.
  bool NoteQuickly(const Accesses& reads, const Lanes<U32>& offsets) {
    if (has_writes_ || listed_ == list_.size()) return false;
    List(reads, offsets);
    return true;
  }
  // `keeps` are the lanes that write what is there already, which two threads may do.
  void Note(const Accesses& accesses, const Lanes<U32>& offsets, Mask keeps);
  const std::optional<Race>& race() const { return race_; }

 private:
  static constexpr int kThreadBits = 10;

  void List(const Accesses& reads, const Lanes<U32>& offsets) {
    // The list should stay in the processor's cache, so it has only the offsets that it needs.
    if (!reads.is_dense)
      ForAllLanes(
          [&, &own = listed_offsets_[with_offsets_++]](U32 lane) { own[lane] = offsets[lane]; });
    // A copy of the whole would wait for the stores that have just made its parts.
    list_[listed_++] = {reads.instruction, reads.first_thread, reads.lanes, reads.is_dense,
                        reads.start};
  }
  static void NoteWith(SharedRaces& own, const Accesses& accesses, const Lanes<U32>& offsets,
                       Mask keeps);
  U32 NextTime(const Instruction* instruction);
  void Refine(U32 bytes);
  void StampListed();
  void StampRead(U32 word, U32 stamp);
  // Calls `visit` with the lane and the index of each word that it uses.
  template <typename Visit>
  void ForWords(const Accesses& accesses, const Lanes<U32>& offsets, const Visit& visit) const;
  bool IsOneWordEach(const Accesses& accesses) const;
  // Whether it is another thread's, from after the last barrier.
  bool IsForeign(U32 stamp, U32 thread) const {
    return stamp >= barrier_stamp_ && stamp % (1U << kThreadBits) != thread;
  }
  void Judge(U32 stamp, const Access& later, U32 word);

  void (*note_)(SharedRaces&, const Accesses&, const Lanes<U32>&, Mask);
  int word_shift_ = 2;
  std::vector<U32> written_;
  std::vector<U32> read_;
  std::vector<U32> read_by_other_;
  std::vector<Accesses> list_;
  std::vector<Lanes<U32>> listed_offsets_;
  std::size_t with_offsets_ = 0;
  std::size_t listed_ = 0;
  bool has_writes_ = false;

  // A stamp is a time and then a thread. Each access of a warp has a time of its own.
  U32 barrier_stamp_ = 1U << kThreadBits;
  std::vector<const Instruction*> instructions_;  // By the time since the barrier.
  std::vector<U32> synced_;  // For each thread, the stamp of its last warp sync.
  std::optional<Race> race_;
};

}  // namespace ranktest::internal::ptx
