#include "harness/runner/report/summary.h"

#include "harness/support/base/text.h"

namespace ranktest::internal {

namespace {

constexpr std::size_t kMostNames = 3;

std::string NameSome(std::vector<std::string> names) {
  if (names.size() <= kMostNames) return Join(names, ", ");
  const std::size_t more = names.size() - kMostNames;
  names.resize(kMostNames);
  return Join(names, ", ") + " and " + std::to_string(more) + " more";
}

}  // namespace

void Summary::Add(const std::string& name, const CaseReport& report) {
  ++cases_;
  if (report.outcome == Outcome::kSkipped) {
    ++skipped_;
    return;
  }
  if (report.outcome == Outcome::kFailed)
    failed_[std::string(CauseName(report.cause))].push_back(name);
  if (report.flaky) flaky_.push_back(name);
  slowest_.emplace(report.duration, name);
  if (slowest_.size() > kMostNames) slowest_.erase(std::prev(slowest_.end()));
}

std::string Summary::Text() const {
  if (cases_ < 2 && flaky_.empty()) return "";
  std::uint64_t failed = 0;
  std::string lines;
  for (const auto& [cause, names] : failed_) {
    failed += names.size();
    lines += "  " + cause + ": " + NameSome(names) + "\n";
  }
  if (!flaky_.empty()) lines += "  flaky: " + Join(flaky_, ", ") + "\n";
  std::vector<std::string> slowest;
  slowest.reserve(slowest_.size());
  for (const auto& [duration, name] : slowest_)
    slowest.push_back(name + " (" + FormatDuration(duration) + ")");
  if (!slowest.empty()) lines += "  slowest: " + Join(slowest, ", ") + "\n";
  std::string text = "\nranktest: " + Count(cases_, "distributed case") + ", " +
                     std::to_string(cases_ - failed - skipped_) + " passed";
  if (failed > 0) text += ", " + std::to_string(failed) + " failed";
  if (skipped_ > 0) text += ", " + std::to_string(skipped_) + " skipped";
  return text + ".\n" + lines;
}

}  // namespace ranktest::internal
