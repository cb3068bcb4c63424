// Writes events into a case's record, within bounds however many there are.
#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <vector>

#include "harness/runner/config/pattern.h"
#include "harness/runner/report/case_record.h"

namespace ranktest::internal {

class EventRecorder {
 public:
  explicit EventRecorder(const CaseSpec& spec);

  // Keeps what the verdict, the report or the trace needs of it.
  void Add(int rank, const Event& event);
  void Note(int rank, Fact fact);

  // Whether nothing so far could fail the case, or skip it.
  bool AllIsWell() const;
  bool HasFinding() const;

  CaseRecord& record() { return record_; }
  const CaseRecord& record() const { return record_; }
  CaseRecord Close() &&;
  // For a case that goes on: a record of what has happened since the last one, as if the ranks had
  // now finished.
  CaseRecord TakePart();

 private:
  struct Counts {
    std::size_t failures = 0;
    std::size_t properties = 0;
    std::size_t misuses = 0;
    std::size_t warnings = 0;
    bool skipped = false;
    bool has_late_match = false;
    bool lost_peer = false;
    std::uint64_t left_out = 0;
    std::uint64_t last_traced_call = 0;
    std::deque<std::size_t> last_failures;      // Their places in the history.
    std::optional<std::size_t> handled_signal;  // The place of the last one that was not fatal.
  };

  bool KeepsWhole(Counts& counts, const std::string& message);
  void AddMisuse(int rank, std::size_t& count, Fact fact);
  void AddFailure(int rank, Counts& counts, const Failed& failed);
  void Trace(int rank, Counts& counts, const Event& event);

  CaseRecord record_;
  std::vector<Counts> counts_;
  std::size_t traced_calls_ = 0;
  std::size_t traced_launches_ = 0;
  std::size_t searched_bytes_ = 0;
  std::unique_ptr<Pattern> expected_;
};

}  // namespace ranktest::internal
