#include "harness/runner/check/value_checker.h"

#include <algorithm>

#include "harness/runner/check/value_difference.h"

namespace ranktest::internal {
namespace {

std::string Statement(const ValueShared& shared) {
  const std::string among = shared.group.empty() ? "ON_ALL_RANKS(" : "IN_GROUP(";
  if (!shared.near) return "EXPECT_SAME_" + among + shared.expression + ")";
  return "EXPECT_NEAR_" + among + shared.expression + ", " + FormatNumber(shared.tolerance) + ")";
}

Finding FindingAt(const ValueShared& shared, RankSet ranks, const std::string& text) {
  Finding finding;
  finding.cause = Cause::kDivergence;
  finding.ranks = std::move(ranks);
  finding.text = shared.note.empty() ? text : text + "\n" + shared.note;
  finding.file = shared.file;
  finding.line = shared.line;
  return finding;
}

// A value, and the ranks that have exactly it.
struct Variant {
  StoredValue value;
  RankSet ranks;
};

// In the order of their lowest ranks.
std::vector<Variant> Variants(const std::map<int, StoredValue>& values) {
  std::vector<Variant> variants;
  for (const auto& entry : values) {
    auto variant = std::ranges::find_if(variants, [&](const Variant& known) {
      return !DescribeDifference(known.value, entry.second, 0);
    });
    if (variant == variants.end()) variant = variants.insert(variant, {entry.second, {}});
    variant->ranks.insert(entry.first);
  }
  return variants;
}

std::optional<Finding> FindFailedPrint(const std::vector<Variant>& variants) {
  const ValueShared& first = variants.front().value.shared();
  RankSet ranks;
  std::string how;
  for (const Variant& variant : variants) {
    const auto text = DescribeFailedPrint(variant.value);
    if (text) ranks.insert(variant.ranks.begin(), variant.ranks.end());
    if (text && how.empty()) how = *text;
  }
  if (ranks.empty()) return std::nullopt;
  return FindingAt(first, ranks,
                   "the ranks may differ in " + Statement(first) + ". On " + NameRanks(ranks) +
                       ", " + how +
                       ", so the rest cannot be compared.\nStreaming a null char* does that. Mend "
                       "the printer.");
}

std::optional<Finding> FindDifference(const std::vector<Variant>& variants, std::size_t ranks,
                                      std::size_t pass) {
  const ValueShared& first = variants.front().value.shared();
  const double tolerance = first.tolerance;
  // Within half the tolerance of one is within the tolerance of each other, and cheaper to see.
  const auto close_to_first = [&](const Variant& variant) {
    return !DescribeDifference(variant.value, variants.front().value, tolerance / 2);
  };
  if (std::all_of(variants.begin() + 1, variants.end(), close_to_first)) return std::nullopt;

  const auto difference = [&](const Variant& a, const Variant& b) {
    return DescribeDifference(a.value, b.value, tolerance);
  };
  // The reference is the value that most ranks agree with, of those that some do not.
  const Variant* reference = nullptr;
  std::size_t support = 0;
  for (const Variant& candidate : variants) {
    std::size_t agreeing = 0;
    for (const Variant& other : variants)
      agreeing += difference(other, candidate) ? 0 : other.ranks.size();
    if (agreeing > support && agreeing < ranks) {
      reference = &candidate;
      support = agreeing;
    }
  }
  if (reference == nullptr) return std::nullopt;

  constexpr std::size_t kMostShown = 4;
  RankSet odd;
  std::vector<std::string> lines;
  for (const Variant& variant : variants) {
    const auto text = difference(variant, *reference);
    if (text || 2 * support <= ranks) odd.insert(variant.ranks.begin(), variant.ranks.end());
    if (!text || lines.size() == kMostShown) continue;
    lines.push_back("  " + NameRanks(variant.ranks) + " against " + NameRanks(reference->ranks) +
                    ": " + *text + ".");
  }
  const std::string when =
      pass > 1 ? ", on pass " + std::to_string(pass) + " through this line" : "";
  const std::string who = odd.size() == ranks
                              ? "the ranks differ"
                              : RanksDo(odd, "differs", "differ") + " from the others";
  return FindingAt(first, odd, who + " in " + Statement(first) + when + ".\n" + Join(lines, "\n"));
}

std::optional<Finding> Compare(const std::map<int, StoredValue>& values, std::size_t pass) {
  if (values.size() < 2) return std::nullopt;
  const std::vector<Variant> variants = Variants(values);
  std::optional<Finding> finding = FindFailedPrint(variants);
  if (!finding) finding = FindDifference(variants, values.size(), pass);
  if (!finding) return std::nullopt;
  for (const auto& [rank, value] : values)
    finding->failures_before[rank] = value.shared().failures_before;
  return finding;
}

}  // namespace

std::optional<Finding> ValueChecker::Apply(int rank, const Event& event) {
  Line*& line = sending_.at(static_cast<std::size_t>(rank));
  const bool ends = std::holds_alternative<ValueEnded>(event);
  if (const auto* shared = std::get_if<ValueShared>(&event)) {
    line = &lines_[{shared->file, shared->line, shared->group}];
    if (line->ranks.empty()) {
      line->ranks.insert(shared->members.begin(), shared->members.end());
      for (int r = 0; shared->group.empty() && std::cmp_less(r, sending_.size()); ++r)
        line->ranks.insert(r);
    }
  } else if (!ends && !std::holds_alternative<ValueSlice>(event)) {
    return std::nullopt;
  }
  if (line == nullptr || line->reported || excused_.contains(rank)) return std::nullopt;
  line->queues.try_emplace(rank, spill_).first->second.Push(event);
  if (!ends) return std::nullopt;
  line->waiting.insert(rank);
  return CloseFullRounds(*std::exchange(line, nullptr));
}

std::vector<Finding> ValueChecker::Excuse(int rank) {
  excused_.insert(rank);
  std::vector<Finding> findings;
  for (auto& [place, line] : lines_) {
    if (auto finding = CloseFullRounds(line)) findings.push_back(std::move(*finding));
  }
  return findings;
}

std::optional<Finding> ValueChecker::CloseFullRounds(Line& line) const {
  while (!line.waiting.empty()) {
    const auto absent = std::ranges::count_if(excused_, [&](int rank) {
      return line.ranks.contains(rank) && !line.waiting.contains(rank);
    });
    if (line.waiting.size() + static_cast<std::size_t>(absent) < line.ranks.size()) break;
    std::map<int, StoredValue> values;
    for (const int rank : line.waiting) values.emplace(rank, line.queues.at(rank).Front());
    if (auto finding = Compare(values, ++line.passes)) {
      line = {.ranks = line.ranks, .queues = {}, .waiting = {}, .passes = 0, .reported = true};
      return finding;
    }
    for (const auto& [rank, value] : values) {
      line.queues.at(rank).Pop();
      if (line.queues.at(rank).empty()) line.waiting.erase(rank);
    }
  }
  return std::nullopt;
}

void ValueChecker::ForgetReports() {
  for (auto& [place, line] : lines_) {
    // Another thread's value may be half way here.
    if (line.reported) std::ranges::replace(sending_, &line, nullptr);
    line.reported = false;
  }
}

std::vector<Finding> ValueChecker::Unreached() const {
  std::vector<Finding> findings;
  for (const auto& [place, line] : lines_) {
    const RankSet& present = line.waiting;
    if (present.empty()) continue;
    const ValueShared first = line.queues.at(*present.begin()).Front().shared();
    RankSet absent;
    for (const int rank : line.ranks) {
      if (!present.contains(rank) && !excused_.contains(rank)) absent.insert(rank);
    }
    const std::string when = line.passes > 0 ? " more than " + Count(line.passes, "time") : "";
    RankSet odd = absent.size() <= present.size() ? absent : present;
    if (absent.size() == present.size()) odd.insert(present.begin(), present.end());
    findings.push_back(FindingAt(first, odd,
                                 "only " + NameRanks(present) + " reached " + Statement(first) +
                                     when + "; " + NameRanks(absent) + " did not. Every " +
                                     (first.group.empty() ? "rank" : "member") +
                                     " must pass this line equally often."));
    findings.back().absence = true;
  }
  return findings;
}

}  // namespace ranktest::internal
