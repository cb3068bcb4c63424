// The corners of matching that generated programs do not reach.

#include "harness/runner/check/call_checker.h"

#include <numeric>

#include <gmock/gmock.h>

namespace ranktest::internal {
namespace {

using enum CallKind;
using testing::HasSubstr;

Call CallOf(CallKind kind, std::int64_t size = 4, int peer = -1, int tag = 0) {
  Call call;
  call.kind = kind;
  call.group = 1;
  call.inputs = {{"float32", {size}, ""}};
  call.peer = peer;
  call.tag = tag;
  return call;
}

class World {
 public:
  explicit World(int size)
      : checker_(size, Rules::kNccl), numbers_(static_cast<std::size_t>(size)) {
    std::vector<int> all(numbers_.size());
    std::iota(all.begin(), all.end(), 0);
    for (const int rank : all)
      checker_.Apply(rank, GroupJoined{1, std::string(kWorldKey), all, rank});
  }

  std::uint64_t Make(int rank, Call call, bool refused = false) {
    call.number = ++numbers_[static_cast<std::size_t>(rank)];
    checker_.Apply(rank, CallMade{call});
    checker_.Apply(rank, CallSettled{call.number, refused});
    return call.number;
  }
  void Block(int rank, const Call& call) { checker_.Apply(rank, Stuck{{Make(rank, call)}}); }
  Finding Diagnose() { return checker_.Diagnose().value_or(Finding{}); }
  CallChecker* operator->() { return &checker_; }

 private:
  CallChecker checker_;
  std::vector<std::uint64_t> numbers_;
};

// Rank 0 holds members 0 and 1, which it knows as its groups 2 and 3. Rank 1 holds member 2.
class TwoMembersInOneRank : public testing::Test {
 protected:
  TwoMembersInOneRank() {
    for (int member = 0; member < 3; ++member)
      world_->Apply(member / 2, GroupJoined{2 + member % 2, "trio", {0, 0, 1}, member});
  }
  std::uint64_t MakeAs(int member, Call call) {
    call.group = 2 + member % 2;
    return world_.Make(member / 2, call);
  }
  void FinishAll() {
    for (const int rank : {0, 1}) world_->Apply(rank, Finished{true});
  }
  Finding Diagnose() { return world_.Diagnose(); }

 private:
  World world_{2};
};

TEST_F(TwoMembersInOneRank, EachMakesItsOwnCalls) {
  for (const int member : {1, 2, 0}) MakeAs(member, CallOf(kAllreduce));
  MakeAs(0, CallOf(kSend, 4, 1));
  MakeAs(1, CallOf(kRecv, 4, 0));
  FinishAll();
  EXPECT_EQ(Diagnose().text, "");
}

TEST_F(TwoMembersInOneRank, OneCannotCallForTheOther) {
  for (const int member : {0, 0, 2}) MakeAs(member, CallOf(kAllreduce));
  FinishAll();
  EXPECT_EQ(Diagnose().cause, Cause::kDeadlock);
}

TEST_F(TwoMembersInOneRank, EachHasAVote) {
  for (const int member : {0, 1, 2}) MakeAs(member, CallOf(kAllreduce, member == 2 ? 8 : 4));
  EXPECT_EQ(Diagnose().ranks, RankSet{1});
}

TEST(CallChecker, ARefusedCallDoesNotCount) {
  World world(2);
  world.Make(0, CallOf(kBroadcast, 4, 99), true);
  world.Make(0, CallOf(kAllreduce));
  world.Make(1, CallOf(kAllreduce));
  EXPECT_FALSE(world->Diagnose());
}

TEST(CallChecker, ACallCountsIfTheBackendAbortedBeforeItWasSettled) {
  World world(2);
  world.Make(0, CallOf(kAllreduce, 8));
  Call last = CallOf(kAllreduce, 4);
  last.number = 1;
  world->Apply(1, CallMade{last});
  EXPECT_THAT(world.Diagnose().text, HasSubstr("shape of allreduce: [8] on rank 0; [4] on rank 1"));
}

TEST(CallChecker, TwoRanksThatDisagreeAreFoundBeforeTheThirdComes) {
  World world(3);
  world.Make(0, CallOf(kAllreduce, 8));
  world.Make(1, CallOf(kAllreduce, 4));
  EXPECT_TRUE(world->Doomed());
  EXPECT_FALSE(world->AtRest());
  world.Make(2, CallOf(kAllreduce, 4));
  EXPECT_EQ(world.Diagnose().ranks, RankSet{0});
}

TEST(CallChecker, ARankThatMayStillMakeTheCallIsNoDeadlock) {
  World world(2);
  world.Block(0, CallOf(kAllreduce));
  EXPECT_FALSE(world->AtRest() || world->Doomed());
  world.Block(1, CallOf(kRecv, 4, 0));
  EXPECT_TRUE(world->AtRest());
  world->Apply(1, Resumed{});
  EXPECT_FALSE(world->AtRest());
}

TEST(CallChecker, TheRankThatWaitsElsewhereThanTheMajorityIsTheCulprit) {
  World world(4);
  for (const int rank : {0, 1, 3}) world.Block(rank, CallOf(kAllreduce));
  Call barrier = CallOf(kHarnessBarrier);
  barrier.group = kHarnessGroup;
  world.Block(2, barrier);
  EXPECT_EQ(world.Diagnose().ranks, RankSet{2});
}

TEST(CallChecker, WhereEitherOfTwoMayHaveErredBothAreNamed) {
  World world(4);
  for (const int rank : {0, 1, 3}) world.Block(rank, CallOf(kAllreduce));
  world.Block(2, CallOf(kRecv, 4, 3));
  const Finding finding = world.Diagnose();
  EXPECT_EQ(finding.ranks, (RankSet{2, 3}));
  EXPECT_THAT(finding.text, HasSubstr("rank 2 -> rank 3 -> rank 2"));
}

TEST(CallChecker, RanksThatQueueBehindACycleAreNoCulprits) {
  World world(5);
  world.Block(0, CallOf(kRecv, 4, 1));
  world.Block(1, CallOf(kRecv, 4, 0));
  for (const int rank : {2, 3, 4}) world.Block(rank, CallOf(kRecv, 4, 0));
  EXPECT_EQ(world.Diagnose().ranks, (RankSet{0, 1}));
}

TEST(CallChecker, AWildcardReceiveIsHopelessOnlyWhenAllPeersHaveFinished) {
  World world(3);
  world.Block(0, CallOf(kRecvAnysource));
  world->Apply(1, Finished{true});
  EXPECT_FALSE(world->Doomed());
  world->Apply(2, Finished{true});
  EXPECT_TRUE(world->Doomed());
}

TEST(CallChecker, AWildcardReceiveTakesOneSend) {
  World world(3);
  const std::uint64_t wildcard = world.Make(0, CallOf(kRecvAnysource));
  world->Apply(1, CallNeeded{world.Make(1, CallOf(kSend, 4, 0))});
  world.Make(2, CallOf(kSend, 4, 0));
  world->Apply(0, CallCompleted{wildcard, 2, 0});
  world->Apply(0, Finished{true});
  EXPECT_THAT(world.Diagnose().text,
              HasSubstr("rank 1 waits in call 1 for rank 0, which has finished"));
}

TEST(CallChecker, ABreachOfNcclsRulesThatGlooRefusesTooIsNotReported) {
  World world(1);
  Call call = CallOf(kAllreduce);
  call.reduce_op = "BAND";
  const std::uint64_t number = world.Make(0, call);
  EXPECT_EQ(world->PortabilityFindings().size(), 1);
  world->Apply(0, CallFailed{number, "not for floats"});
  EXPECT_TRUE(world->PortabilityFindings().empty());
}

// The other tests see only the libtorch that they are built with.
TEST(NcclRules, FollowTheVersionOfLibtorch) {
  const auto refused_by = [](Call call) {
    std::vector<int> versions;
    for (const int version : {213, 214, 216}) {
      World world(2);
      call.torch_version = version;
      world.Make(0, call);
      Call answer = call;
      if (call.kind == kSend) std::tie(answer.kind, answer.peer) = std::pair(kRecv, 0);
      world.Make(1, answer);
      if (!world->PortabilityFindings().empty()) versions.push_back(version);
    }
    return versions;
  };
  Call premultiplied = CallOf(kAllreduce);
  premultiplied.reduce_op = "PREMUL_SUM";
  EXPECT_THAT(refused_by(premultiplied), testing::IsEmpty());
  premultiplied.inputs[0].dtype = "bfloat16";
  EXPECT_THAT(refused_by(premultiplied), testing::ElementsAre(213));

  EXPECT_THAT(refused_by(CallOf(kAllgatherCoalesced)), testing::ElementsAre(213, 214));

  Call transposed = CallOf(kSend, 4, 1);
  transposed.inputs = {{"float32", {2, 2}, std::string(kPermutedLayout), {1, 0}}};
  EXPECT_THAT(refused_by(transposed), testing::ElementsAre(216));
}

TEST(NcclRules, ASendThatPassesACollectiveHangsOnlyWhereTheyShareAStream) {
  for (const int version : {214, 216}) {
    World world(2);
    const auto make = [&](int rank, Call call) {
      call.torch_version = version;
      world.Make(rank, call);
    };
    for (const int rank : {0, 1}) make(rank, CallOf(kAllreduce));
    make(0, CallOf(kSend, 4, 1));
    for (const int rank : {0, 1}) make(rank, CallOf(kAllreduce));
    make(1, CallOf(kRecv, 4, 0));
    EXPECT_EQ(world->PortabilityFindings().size(), version == 216 ? 1 : 0) << version;
  }
}

TEST(NcclRules, EachHasASourceWithAVersionAndAWayOut) {
  for (const NcclRule& rule : NcclRules()) {
    EXPECT_THAT(std::string(rule.source), testing::ContainsRegex("^(libtorch|NCCL) [0-9]"))
        << rule.name;
    EXPECT_FALSE(rule.way_out.empty()) << rule.name;
  }
}

}  // namespace
}  // namespace ranktest::internal
