// Follows the parts of a long case, each of which gets a verdict of its own.
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "harness/runner/check/call_checker.h"
#include "harness/runner/report/case_record.h"

namespace ranktest::internal {

struct PartNews {
  std::map<int, PartEnded> ends;  // By rank.
  CaseRecord record;              // Its last_calls are each rank's latest.
};

class PartWatch {
 public:
  // At first it waits for all ranks to be ready.
  explicit PartWatch(int world_size) : due_(static_cast<std::size_t>(world_size)) {}

  void Begin(const RankSet& ranks) { due_ = ranks.size(); }

  // After `calls` has had the event.
  void OnEvent(int rank, const Event& event, const CallChecker& calls) {
    constexpr std::size_t kMostRows = 20;
    if (const auto* ended = std::get_if<PartEnded>(&event)) ends_[rank] = *ended;
    if (!std::holds_alternative<CallMade>(event)) return;
    std::vector<RankCalls::Row>& rows = rows_[rank];
    rows.push_back(calls.LastRow(rank));
    if (rows.size() > kMostRows) rows.erase(rows.begin());
  }

  bool has_ended() const { return !ends_.empty() && ends_.size() == due_; }

  // Some of NCCL's rules are judged over all calls so far, and each such finding is told once.
  bool IsNews(const Finding& finding) {
    std::string key = finding.text;
    for (const RankCalls& calls : finding.table)
      key += " " + std::to_string(calls.rows.back().call.number);
    return told_.insert(key).second;
  }

  PartNews End(CaseRecord record) {
    for (const auto& [rank, rows] : rows_) record.last_calls.push_back({rank, rows, ""});
    return {std::exchange(ends_, {}), std::move(record)};
  }

 private:
  std::size_t due_;
  std::map<int, PartEnded> ends_;
  std::map<int, std::vector<RankCalls::Row>> rows_;
  std::set<std::string> told_;
};

}  // namespace ranktest::internal
