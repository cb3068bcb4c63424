// Reports that no example shows. Those of the examples are compared with the manual's pages.

#include <gmock/gmock.h>

#include "harness/runner/report/call_table.h"
#include "harness/runner/report/case_report.h"
#include "harness/runner/report/printable.h"

namespace ranktest::internal {
namespace {

std::string TableOf(const std::vector<RankCalls>& table, const RankSet& culprits) {
  const CaseRecord record;
  const SymbolTable symbols;
  return "\n" + ShowCallTable(table, culprits, Places(record, symbols));
}

RankCalls::Row Row(std::uint64_t number, CallKind kind, int peer = -1) {
  Call call;
  call.number = number;
  call.kind = kind;
  call.peer = peer;
  call.inputs = {{"int64", {2}, ""}};
  return {call, ""};
}

TEST(CallTable, SixtyFourRanksThatAgreeShareAColumn) {
  std::vector<RankCalls> table;
  for (int rank = 0; rank < 64; ++rank) {
    table.push_back({rank,
                     {Row(9, CallKind::kAllreduce),
                      Row(10, rank == 17 ? CallKind::kReduce : CallKind::kAllreduce)},
                     ""});
  }
  EXPECT_EQ(TableOf(table, {17}), R"(
  call  ranks 0-16,18-63    |  rank 17
     9  allreduce int64[2]  |  allreduce int64[2]
  > 10  allreduce int64[2]  |  reduce int64[2]
)");
}

TEST(CallTable, OfSixtyFourDifferentColumnsTheCulpritsAreKept) {
  std::vector<RankCalls> table;
  for (int rank = 0; rank < 64; ++rank)
    table.push_back({rank, {Row(rank == 40 ? 2 : 1, CallKind::kSend, (rank + 1) % 64)}, ""});
  EXPECT_EQ(TableOf(table, {40}), R"(
     rank 0                 |  rank 1                 |  rank 2                 |  rank 3                 |  rank 4
  >  1: send int64[2] to 1  |  1: send int64[2] to 2  |  1: send int64[2] to 3  |  1: send int64[2] to 4  |  1: send int64[2] to 5

     rank 40
  >  2: send int64[2] to 41

  Not shown: ranks 5-39,41-63.
)");
}

TEST(Timeout, NamesEachRankThatWaitsForAKeyThatItShows) {
  CaseRecord record;
  record.spec.world_size = 8;
  for (int rank = 0; rank < 8; ++rank) record.history.push_back({rank, PhaseEntered{Phase::kBody}});
  record.history.push_back({kAllRanks, DeadlinePassed{}});
  for (int rank = 0; rank < 8; ++rank)
    record.history.push_back({rank, StacksTaken{{}, {}, true, {{std::to_string(rank % 4)}}}});
  const CaseReport report = ReportCase(record, Judge(record.spec, record.history), {}, {});
  EXPECT_THAT(report.parts.at(0).message,
              testing::HasSubstr("key \"1\" is not set, and ranks 1,5 wait for it."));
}

TEST(Printable, KeepsTextAndEscapesTheRest) {
  EXPECT_EQ(Printable("é\t€😀\r\n"), "é\t€😀\n");
  EXPECT_EQ(Printable("\x1b\r\xc0\x80\xed\xa0\x80\xef\xbf\xbf\xe2\x82"),
            R"(\x1B\x0D\xC0\x80\xED\xA0\x80\xEF\xBF\xBF\xE2\x82)");
}

}  // namespace
}  // namespace ranktest::internal
