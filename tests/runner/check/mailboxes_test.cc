#include "harness/runner/check/mailboxes.h"

#include <gmock/gmock.h>

namespace ranktest::internal {
namespace {

class MailboxesTest : public testing::Test {
 protected:
  using Numbers = std::vector<std::pair<int, int>>;  // Of each send and its receive.
  static constexpr int kAny = -1;

  // Calls are numbered from 1, over all members.
  Numbers Add(CallKind kind, int member, int peer, int tag, TransferMode mode = {}) {
    Call call;
    call.number = ++calls;
    call.kind = kind;
    call.peer = peer;
    call.tag = tag;
    call.mode = mode;
    last = {10 + member, std::make_shared<const Call>(call), {}, member};
    Numbers numbers;
    for (const auto& [send, receive] : mailboxes.Add(last))
      numbers.emplace_back(send.call->number, receive.call->number);
    return numbers;
  }
  Numbers SendToZero(int from, int tag) { return Add(CallKind::kSend, from, 0, tag); }
  Numbers Receive(int from, int tag, TransferMode mode = {}) {
    return Add(CallKind::kRecv, 0, from, tag, mode);
  }

  Mailboxes mailboxes;
  Recorded last;
  std::uint64_t calls = 0;
};

TEST_F(MailboxesTest, AReceiveTakesTheFirstMessageThatFits) {
  for (const auto& [from, tag] : {std::pair(1, 5), {2, 6}, {1, 6}, {2, 5}})
    EXPECT_EQ(SendToZero(from, tag), Numbers());
  EXPECT_EQ(mailboxes.WaitingSenders(0, 6), (std::map<int, int>{{1, 11}, {2, 12}}));
  EXPECT_EQ(Receive(1, 6), (Numbers{{3, 5}}));
  EXPECT_EQ(mailboxes.WaitingSenders(0, 6), (std::map<int, int>{{2, 12}}));
  EXPECT_EQ(Receive(2, kAnyTag), (Numbers{{2, 6}}));
  EXPECT_EQ(Receive(kAny, 5), (Numbers{{1, 7}}));
  EXPECT_EQ(Receive(1, 5), Numbers());
  EXPECT_EQ(mailboxes.Unreceived().size(), 1);
}

TEST_F(MailboxesTest, AMessageGoesToTheFirstReceiveThatFitsAndTellsTheProbesBeforeIt) {
  Receive(2, 0);
  Receive(kAny, kAnyTag, TransferMode::kProbe);
  Receive(1, 0, TransferMode::kPoll);
  Receive(kAny, 0);
  Receive(1, 0);
  EXPECT_EQ(SendToZero(1, 0), (Numbers{{6, 2}, {6, 4}}));
  EXPECT_EQ(SendToZero(1, 0), (Numbers{{7, 5}}));
}

TEST_F(MailboxesTest, OnlyAReceiveThatWaitsCanBeWithdrawn) {
  Receive(1, 0);
  EXPECT_TRUE(mailboxes.Withdraw(last));
  EXPECT_EQ(SendToZero(1, 0), Numbers());
  EXPECT_FALSE(mailboxes.Withdraw(last));
  EXPECT_EQ(Receive(1, 0, TransferMode::kPoll), (Numbers{{2, 3}}));
  EXPECT_EQ(Receive(1, 0), (Numbers{{2, 4}}));
  EXPECT_FALSE(mailboxes.Withdraw(last));
}

}  // namespace
}  // namespace ranktest::internal
