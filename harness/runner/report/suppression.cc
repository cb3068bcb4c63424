#include "harness/runner/report/suppression.h"

#include <algorithm>
#include <charconv>

#include "harness/runner/report/case_report.h"
#include "harness/runner/report/places.h"
#include "harness/support/stacks/symbol_table.h"

namespace ranktest::internal {
namespace {

// What a suppression may name of a finding.
struct Marks {
  Cause cause;
  std::vector<std::pair<int, int>> sites{};  // With their ranks.
  std::vector<Place> places{};
};

// A call or a kernel, and perhaps "file:line" within it.
Place PlaceOfUse(std::string_view function, const std::string& line = "") {
  Place place{line.substr(0, line.rfind(':')), 0, "", std::string(function)};
  if (place.file.size() < line.size())
    std::from_chars(&line[place.file.size() + 1], line.data() + line.size(), place.line);
  return place;
}

Marks MarksOf(const Finding& finding) {
  Marks marks{finding.cause, {}, {{finding.file, finding.line, ""}}};
  for (const RankCalls& calls : finding.table) {
    if (!calls.state.empty() || calls.rows.empty()) continue;
    marks.sites.emplace_back(calls.rank, calls.rows.back().call.site);
    marks.places.push_back(PlaceOfUse(CallName(calls.rows.back().call)));
  }
  return marks;
}

std::optional<Marks> MarksOf(const Entry& entry) {
  const int rank = entry.rank;
  using Result = std::optional<Marks>;
  return std::visit(
      Overloaded{[&](const BadAccess& a) -> Result {
                   return Marks{IsWarning(a.kind) ? Cause::kWarning : Cause::kRace,
                                {{rank, a.earlier.site}, {rank, a.later.site}},
                                {PlaceOfUse(a.earlier.op, a.earlier.line),
                                 PlaceOfUse(a.later.op, a.later.line)}};
                 },
                 [&](const Misused& m) -> Result {
                   return Marks{IsWarning(m.misuse) ? Cause::kWarning : Cause::kMisuse,
                                {{rank, m.call.site}, {rank, m.by_site}},
                                {PlaceOfUse(CallName(m.call)), PlaceOfUse(m.by)}};
                 },
                 [&](const GpuMisused& m) -> Result {
                   return Marks{Cause::kMisuse, {{rank, m.site}}, {PlaceOfUse(m.who, m.line)}};
                 },
                 [](const Finding& finding) -> Result { return MarksOf(finding); },
                 [](const auto&) -> Result { return std::nullopt; }},
      entry.fact);
}

// Returns whether any line matches.
bool CountMatches(Suppressions& suppressions, Marks marks, const Places& places) {
  for (const auto& [rank, site] : marks.sites)
    std::ranges::move(places.WayTo(rank, site), std::back_inserter(marks.places));
  bool any = false;
  for (Suppression& one : suppressions.lines) {
    const auto matches = [&](const Place& place) {
      // Without debug information, the label is the function.
      return one.MatchesFile(place.file, place.line) || one.MatchesFunction(place.function) ||
             (place.line == 0 && one.MatchesFunction(place.label));
    };
    if (one.cause != CauseName(marks.cause) || std::ranges::none_of(marks.places, matches))
      continue;
    ++one.matches;
    any = true;
  }
  return any;
}

}  // namespace

void Suppress(Suppressions& suppressions, SymbolTable& symbols, CaseRecord& record) {
  const auto is_finding = [](const Entry& entry) { return MarksOf(entry).has_value(); };
  if (record.warnings.empty() && std::ranges::none_of(record.history, is_finding)) return;
  if (symbols.empty()) symbols = NameStacks(StacksOfSites(record));
  const Places places(record, symbols);
  const bool all_have_ended = std::ranges::any_of(record.history, [](const Entry& entry) {
    return std::holds_alternative<Released>(entry.fact);
  });
  History kept;
  for (Entry& entry : record.history) {
    const std::optional<Marks> marks = MarksOf(entry);
    const bool matches = marks && CountMatches(suppressions, *marks, places);
    // It may be what has stopped the ranks, and then there is no other cause to show.
    auto* const finding = all_have_ended ? nullptr : std::get_if<Finding>(&entry.fact);
    if (matches && finding != nullptr)
      finding->text += "\nA suppression matches this, but the ranks have not come to their end.";
    matches&& finding == nullptr ? void(++record.suppressed) : kept.push_back(std::move(entry));
  }
  record.history = std::move(kept);
  record.suppressed += std::erase_if(record.warnings, [&](const Finding& finding) {
    return CountMatches(suppressions, MarksOf(finding), places);
  });
}

}  // namespace ranktest::internal
