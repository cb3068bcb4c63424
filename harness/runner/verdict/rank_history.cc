#include "harness/runner/verdict/rank_history.h"

#include <csignal>
#include <utility>

namespace ranktest::internal {
namespace {

class HistoryReader {
 public:
  explicit HistoryReader(int world_size) : notes_(static_cast<std::size_t>(world_size)) {
    history_.fates.resize(notes_.size());
  }

  void Take(const Entry& entry) {
    if (entry.rank >= 0 && std::cmp_less(entry.rank, notes_.size())) {
      rank_ = entry.rank;
      std::visit([this](const auto& fact) { OfRank(fact); }, entry.fact);
    } else {
      std::visit([this](const auto& fact) { OfCase(fact); }, entry.fact);
    }
  }

  RankHistory Close() && { return std::move(history_); }

 private:
  struct Notes {
    bool failed = false;
    bool connection_error = false;
    bool death_explained = false;
    bool was_refused = false;  // By the harness, or by an emulated library for a misuse.
    Death death;
  };

  RankFate& fate() { return history_.fates[static_cast<std::size_t>(rank_)]; }
  Notes& notes() { return notes_[static_cast<std::size_t>(rank_)]; }

  void NoteError(std::string_view message) {
    // After a declared death such an error is expected, and excuses nothing that follows it.
    if (!death_declared_ && IsConnectionError(message)) notes().connection_error = true;
  }

  template <typename Evidence>
  void ClaimForRank(Cause cause, const Evidence& evidence) {
    notes().failed = true;
    history_.claims.push_back({{cause, {rank_}, fate().phase, evidence}, notes().connection_error});
  }

  template <typename Evidence>
  void ClaimForCase(Cause cause, const RankSet& ranks, const Evidence& evidence) {
    history_.claims.push_back({{cause, ranks, Phase::kStarting, evidence}, false});
  }

  void Die() {
    fate().dead = true;
    fate().clean = false;
    if (notes().death_explained) return;
    const Death& death = notes().death;
    // That is what a program's macro for errors does.
    if (notes().was_refused && (death.signal == 0 || death.signal == SIGABRT)) return;
    // None of the user's code runs while the group is made; Gloo aborts when it lacks descriptors.
    const bool in_setup = fate().phase == Phase::kJoining;
    const Cause own_cause = death.signal != 0 ? Cause::kCrash : Cause::kExit;
    ClaimForRank(in_setup ? Cause::kSetup : own_cause, death);
  }

  void OfRank(const PhaseEntered& entered) {
    if (!fate().dead && !deadline_passed_) fate().phase = entered.phase;
  }
  void OfRank(const Failed& failed) {
    NoteError(failed.message);
    ClaimForRank(Cause::kAssertion, failed);
  }
  void OfRank(const FaultFired& fault) {
    history_.fired.insert(fault.index);
    if (fault.lethal && !fate().dead) fate().excused = death_declared_ = true;
  }
  void OfRank(const WasReset& /*reset*/) {
    fate().clean = fate().finished && !fate().dead && released_;
  }
  void OfRank(const SetupFailed& failed) {
    notes().was_refused = true;
    NoteError(failed.message);
    ClaimForRank(Cause::kSetup, failed);
  }
  void OfRank(const Skipped& skipped) {
    if (!fate().skip) fate().skip = skipped;
  }
  void OfRank(const PropertyRecorded& property) {
    history_.properties[property.key][rank_] = property.value;
  }
  void OfRank(const Finished& finished) {
    if (fate().dead || deadline_passed_) return;
    fate().finished = true;
    fate().clean = false;
    fate().phase = Phase::kFinished;
    notes().death = {};
    if (!finished.ran_test && !notes().failed && !fate().skip) {
      ClaimForRank(Cause::kSetup, SetupFailed{"the rank did not find the test. Does the program "
                                              "register the same tests each time it starts?"});
    }
  }
  void OfRank(const Crashed& crashed) {
    if (fate().dead) return;
    NoteError(crashed.exception);
    fate().last_stack = crashed.stack;
    notes().death = {crashed.signal, 0, crashed.exception};
    if (crashed.fatal) Die();
  }
  void OfRank(const ExitCalled& called) {
    if (fate().dead) return;
    fate().last_stack = called.stack;
    if (called.how.empty()) return;
    notes().death = {0, called.status, "", called.how};
    Die();
  }
  void OfRank(const Exited& exited) {
    if (fate().dead) return;
    fate().clean = fate().excused;
    if (fate().excused) return;
    // A rank that was killed while a sanitizer wrote up its crash has still crashed.
    if (exited.stopped_by_harness && notes().death.signal == 0) {
      fate().stopped = true;
    } else if (fate().finished && released_ && !exited.stopped_by_harness && exited.signal == 0 &&
               exited.status == 0) {
      fate().clean = true;
    } else {
      if (exited.signal != 0 && !exited.stopped_by_harness) notes().death.signal = exited.signal;
      notes().death.status = exited.status;
      Die();
    }
  }
  void OfRank(const StacksTaken& stacks) { fate().stacks = stacks; }
  void OfRank(const Suspended& event) { fate().suspended = event.suspended; }
  void OfRank(const CallFailed& failed) { NoteError(failed.message); }
  void OfRank(const BadAccess& access) {
    ClaimForRank(IsWarning(access.kind) ? Cause::kWarning : Cause::kRace, access);
  }
  void OfRank(const GpuMisused& misused) {
    notes().death_explained = misused.ends_rank;
    notes().was_refused = true;
    ClaimForRank(Cause::kMisuse, misused);
  }
  void OfRank(const Misused& misused) {
    ClaimForRank(IsWarning(misused.misuse) ? Cause::kWarning : Cause::kMisuse, misused);
  }
  void OfRank(const FailuresLeftOut& left_out) { fate().failures_left_out += left_out.count; }
  void OfRank(const auto& fact) { OfCase(fact); }

  void OfCase(const Released& /*released*/) { released_ = true; }
  void OfCase(const SetupFailed& failed) { ClaimForCase(Cause::kSetup, {}, failed); }
  void OfCase(const Interrupted& interrupted) { ClaimForCase(Cause::kSetup, {}, interrupted); }
  void OfCase(const Finding& finding) { ClaimForCase(finding.cause, finding.ranks, finding); }
  void OfCase(const DeadlinePassed& passed) {
    deadline_passed_ = true;
    // A rank that is stuck in another's handler for its crash has crashed, and first.
    for (rank_ = 0; std::cmp_less(rank_, notes_.size()); ++rank_) {
      if (!fate().dead && notes().death.signal != 0) Die();
    }
    RankSet late;
    for (int rank = 0; const RankFate& fate : history_.fates) {
      if (!fate.dead && !fate.clean && !fate.excused && (released_ || !fate.finished))
        late.insert(rank);
      ++rank;
    }
    ClaimForCase(Cause::kTimeout, late, passed);
  }
  void OfCase(const auto& /*fact*/) {}

  RankHistory history_;
  std::vector<Notes> notes_;
  bool released_ = false;
  bool deadline_passed_ = false;  // Ranks are shown where they were at that moment.
  bool death_declared_ = false;
  int rank_ = 0;  // Of the entry in hand.
};

}  // namespace

RankHistory ReadHistory(int world_size, std::span<const Entry> history) {
  HistoryReader reader(world_size);
  for (const Entry& entry : history) reader.Take(entry);
  return std::move(reader).Close();
}

}  // namespace ranktest::internal
