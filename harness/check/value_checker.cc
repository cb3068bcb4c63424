#include "harness/check/value_checker.h"

#include <algorithm>

#include "harness/check/value_difference.h"

namespace ranktest::internal {
namespace {

std::string Statement(const ValueShared& shared) {
  if (!shared.near) return "EXPECT_SAME_ON_ALL_RANKS(" + shared.expression + ")";
  return "EXPECT_NEAR_ON_ALL_RANKS(" + shared.expression + ", " + FormatNumber(shared.tolerance) +
         ")";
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

}  // namespace

std::optional<Finding> ValueChecker::Add(int rank, ValueShared shared) {
  Line& line = lines_[{shared.file, shared.line}];
  if (line.reported || excused_.contains(rank)) return std::nullopt;
  SharedValue value = std::exchange(shared.value, {});
  const std::size_t index = line.passes[rank]++ - line.forgotten;
  if (index == line.rounds.size()) line.rounds.push_back({shared, {}, {}});
  Round& round = line.rounds[index];
  if (!round.failures_before.empty() && rank < round.failures_before.begin()->first)
    round.first = shared;
  round.failures_before[rank] = shared.failures_before;
  auto variant = std::ranges::find(round.variants, value, &Variant::value);
  if (variant == round.variants.end())
    variant = round.variants.insert(variant, {std::move(value), {}});
  variant->ranks.insert(rank);
  return CloseFullRounds(line);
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
  for (; !line.rounds.empty(); line.rounds.pop_front()) {
    Round& round = line.rounds.front();
    const auto absent =
        std::ranges::count_if(excused_, [&](int r) { return !round.failures_before.contains(r); });
    if (round.failures_before.size() + static_cast<std::size_t>(absent) < world_size_) break;
    if (auto finding = Compare(round, ++line.forgotten)) {
      line = {.passes = {}, .forgotten = 0, .rounds = {}, .reported = true};
      return finding;
    }
  }
  return std::nullopt;
}

std::optional<Finding> ValueChecker::Compare(Round& round, std::size_t pass) {
  const std::size_t ranks = round.failures_before.size();
  std::vector<Variant>& variants = round.variants;
  const double tolerance = round.first.tolerance;
  // Within half the tolerance of one is within the tolerance of each other, and cheaper to see.
  const auto close_to_first = [&](const Variant& variant) {
    return !DescribeDifference(variant.value, variants.front().value, tolerance / 2);
  };
  if (std::all_of(variants.begin() + 1, variants.end(), close_to_first)) return std::nullopt;

  std::ranges::sort(variants, {}, &Variant::ranks);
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
  Finding finding = FindingAt(
      round.first, odd, who + " in " + Statement(round.first) + when + ".\n" + Join(lines, "\n"));
  finding.failures_before = round.failures_before;
  return finding;
}

std::vector<Finding> ValueChecker::Unreached() const {
  std::vector<Finding> findings;
  for (const auto& [place, line] : lines_) {
    if (line.rounds.empty()) continue;
    const Round& round = line.rounds.front();
    RankSet present;
    RankSet absent;
    for (int rank = 0; std::cmp_less(rank, world_size_); ++rank) {
      if (round.failures_before.contains(rank)) {
        present.insert(rank);
      } else if (!excused_.contains(rank)) {
        absent.insert(rank);
      }
    }
    const std::string when =
        line.forgotten > 0 ? " more than " + Count(line.forgotten, "time") : "";
    RankSet odd = absent.size() <= present.size() ? absent : present;
    if (absent.size() == present.size()) odd.insert(present.begin(), present.end());
    findings.push_back(FindingAt(round.first, odd,
                                 "only " + NameRanks(present) + " reached " +
                                     Statement(round.first) + when + "; " + NameRanks(absent) +
                                     " did not. Every rank must pass this line equally often."));
    findings.back().absence = true;
  }
  return findings;
}

}  // namespace ranktest::internal
