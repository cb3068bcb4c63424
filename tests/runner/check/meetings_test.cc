// How the members of a program's own groups find each other.

#include "harness/runner/check/meetings.h"

#include <gmock/gmock.h>

namespace ranktest::internal {
namespace {

class Meeting : public testing::Test {
 protected:
  std::vector<Recorded> Come(int rank, const std::string& key, int size, int member) {
    Call call;
    call.kind = CallKind::kCommInit;
    call.number = ++number_;
    call.attendance = {key, size, member, {}};
    return meetings.Add({rank, std::make_shared<const Call>(call), {}});
  }
  std::string Objection() const {
    return meetings.mismatch().value_or(Mismatch{}).disagreement.text;
  }

  Meetings meetings;

 private:
  std::uint64_t number_ = 0;
};

TEST_F(Meeting, TheLastMemberCompletesItInTheOrderOfMembers) {
  EXPECT_TRUE(Come(0, "a", 3, 2).empty());
  EXPECT_TRUE(Come(1, "b", 3, 0).empty());
  EXPECT_TRUE(Come(0, "a", 3, 1).empty());
  ASSERT_NE(meetings.FindOpen(0, 1), nullptr);
  EXPECT_THAT(meetings.Explain(*meetings.FindOpen(0, 1)), testing::HasSubstr("for member 0 of 3"));
  const auto rank = [](int number) { return testing::Field(&Recorded::rank, number); };
  EXPECT_THAT(Come(1, "a", 3, 0), testing::ElementsAre(rank(1), rank(0), rank(0)));
  EXPECT_EQ(meetings.FindOpen(0, 1), nullptr);
  EXPECT_EQ(Objection(), "");
}

TEST_F(Meeting, SizesMustAgree) {
  Come(0, "a", 2, 0);
  EXPECT_TRUE(Come(1, "a", 3, 1).empty());
  EXPECT_THAT(Objection(), testing::HasSubstr("2 members on rank 0, and 3 on rank 1"));
}

TEST_F(Meeting, AMemberComesOnce) {
  Come(0, "a", 2, 0);
  EXPECT_TRUE(Come(1, "a", 2, 0).empty());
  EXPECT_THAT(Objection(), testing::HasSubstr("member 0 joins twice"));
}

TEST_F(Meeting, AKeyServesOnce) {
  EXPECT_EQ(Come(0, "a", 1, 0).size(), 1);
  EXPECT_TRUE(Come(0, "a", 1, 0).empty());
  EXPECT_THAT(Objection(), testing::HasSubstr("already"));
}

}  // namespace
}  // namespace ranktest::internal
