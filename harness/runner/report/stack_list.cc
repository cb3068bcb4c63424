#include "harness/runner/report/stack_list.h"

#include <algorithm>
#include <array>
#include <set>

#include "harness/runner/report/alike_ranks.h"
#include "harness/runner/report/printable.h"

namespace ranktest::internal {
namespace {

constexpr std::size_t kMostStacks = 12;

std::string Indent(const std::string& lines) {
  return lines.empty() ? "" : PrefixLines(lines, "    ");
}

// What follows the rank's name.
std::string ShowRank(const RankFate& fate, const Places& places) {
  if (fate.finished && !fate.dead && !fate.stacks) return ": finished.\n";
  const std::string phase = ", " + std::string(DescribePhase(fate.phase));
  if (fate.dead) {
    const std::string stack = places.ShowStack(fate.last_stack, true);
    return phase + (stack.empty() ? ": gone, with no stack.\n" : ":\n" + Indent(stack));
  }
  if (!fate.stacks && fate.phase == Phase::kIdle) return phase + ".\n";
  if (!fate.stacks) {
    return phase + (fate.suspended ? ": no stack, since a signal has stopped the process.\n"
                                   : ": no stack, since the process did not answer.\n");
  }
  std::string main;
  std::set<std::string> others;
  for (const ThreadStack& thread : fate.stacks->threads) {
    const std::string stack = Indent(places.ShowStack(thread.stack, thread.main));
    if (thread.main) {
      main =
          thread.obstacle.empty() ? ":\n" + stack : ": no stack, since " + thread.obstacle + ".\n";
    } else if (!stack.empty()) {
      others.insert("   and in another thread:\n" + stack);
    }
  }
  return phase + (main.empty() ? ":\n" : main) + Join({others.begin(), others.end()}, "");
}

}  // namespace

std::string_view DescribePhase(Phase phase) {
  constexpr auto kPhrases = std::to_array<std::string_view>(
      {"while starting", "in an Environment's SetUp()", "in SetUpTestSuite()",
       "while meeting the other ranks", "in the fixture's constructor", "in SetUp()",
       "in the test body", "in TearDown()", "in the fixture's destructor", "in TearDownTestSuite()",
       "in an Environment's TearDown()", "in the program", "after the test had finished",
       "while idle between cases"});
  static_assert(kPhrases.size() == static_cast<std::size_t>(Phase::kLast) + 1);
  return kPhrases.at(static_cast<std::size_t>(phase));
}

std::string ShowStacks(const std::vector<RankFate>& fates, const RankSet& first,
                       const Places& places) {
  std::map<int, std::string> shown;
  for (int rank = 0; const RankFate& fate : fates) shown[rank++] = ShowRank(fate, places);
  std::vector<AlikeRanks> groups = GroupByText(shown, first);
  const RankSet hidden = KeepFirst(kMostStacks, groups);
  std::string text;
  for (const AlikeRanks& group : groups) text += "  " + NameRanks(group.ranks) + group.text;
  return hidden.empty() ? text : text + "  Not shown: " + NameRanks(hidden) + ".\n";
}

std::string ShowBusyThreads(const std::vector<RankFate>& fates, const Places& places) {
  std::map<std::string, RankSet> by_text;
  for (int rank = 0; rank < std::ssize(fates); ++rank) {
    const auto& stacks = fates.at(static_cast<std::size_t>(rank)).stacks;
    if (!stacks) continue;
    for (const ThreadStack& thread : stacks->threads) {
      if (!thread.busy) continue;
      const std::string place = places.OfStack(thread.stack).label;
      by_text[(thread.main ? "the main thread" : "a thread") +
              (place.empty() ? " of a library" : " at " + place)]
          .insert(rank);
    }
  }
  std::string text;
  for (const auto& [thread, owners] : by_text)
    text += "  " + NameRanks(owners) + ": " + thread + "\n";
  return text;
}

Place LastPlace(const RankFate& fate, const Places& places) {
  if (fate.dead || !fate.stacks) return places.OfStack(fate.last_stack);
  const auto main = std::ranges::find_if(fate.stacks->threads, &ThreadStack::main);
  return main == fate.stacks->threads.end() ? Place{} : places.OfStack(main->stack);
}

}  // namespace ranktest::internal
