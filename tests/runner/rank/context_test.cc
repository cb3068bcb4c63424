// The macros, the options and the rank's context, from within.

#include <netinet/in.h>
#include <sys/socket.h>

#include <array>
#include <complex>
#include <cstdlib>
#include <fstream>
#include <list>
#include <map>
#include <unordered_set>

#include <ranktest/ranktest.h>

#include "harness/support/os/descriptor.h"

namespace {

using ranktest::Rank;
using ranktest::WorldSize;

// The options must hide these.
[[maybe_unused]] int Timeout() { return 0; }
struct Labels {};

int Variable(const char* name) { return std::stoi(std::getenv(name)); }

TEST(Context, APlainTestIsNotARank) {
  EXPECT_FALSE(ranktest::InRank());
  EXPECT_THROW(ranktest::Barrier(), std::logic_error);
  EXPECT_THROW(ranktest::SharedDir(), std::logic_error);
  EXPECT_THROW(EXPECT_SAME_ON_ALL_RANKS(1), std::logic_error);
}

DIST_TEST(Context, MatchesTorchrunsVariables, WorldSizes(1, 3), Timeout(1min), Labels("context")) {
  EXPECT_TRUE(ranktest::InRank());
  EXPECT_EQ(Variable("RANK"), Rank());
  EXPECT_EQ(Variable("WORLD_SIZE"), WorldSize());
  EXPECT_EQ(ranktest::LocalRank(), Rank());
  EXPECT_EQ(ranktest::LocalWorldSize(), WorldSize());
  EXPECT_EQ(ranktest::NodeRank(), 0);
}

DIST_TEST(Context, NodesSplitTheRanks, WorldSizes(6), Nodes(2)) {
  EXPECT_EQ(ranktest::LocalWorldSize(), 3);
  EXPECT_EQ(ranktest::LocalRank(), Rank() % 3);
  EXPECT_EQ(ranktest::NodeRank(), Rank() / 3);
  EXPECT_EQ(Variable("LOCAL_WORLD_SIZE"), 3);
  EXPECT_EQ(Variable("LOCAL_RANK"), Rank() % 3);
  EXPECT_EQ(Variable("GROUP_RANK"), Rank() / 3);
}

DIST_TEST(Context, MasterPortIsReservedForTheTestsOwnServer) {
  EXPECT_SAME_ON_ALL_RANKS(Variable("MASTER_PORT"));
  if (Rank() != 0) return;
  const sockaddr_in address{AF_INET,
                            htons(static_cast<std::uint16_t>(Variable("MASTER_PORT"))),
                            {htonl(INADDR_LOOPBACK)},
                            {}};
  for (const int reuse : {0, 1}) {
    const ranktest::internal::Descriptor server(socket(AF_INET, SOCK_STREAM, 0));
    setsockopt(server.get(), SOL_SOCKET, SO_REUSEADDR, &reuse, sizeof reuse);
    const bool listening =
        bind(server.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0 &&
        listen(server.get(), 1) == 0;
    EXPECT_EQ(listening, reuse == 1);
  }
}

DIST_TEST(Context, NoRankPassesABarrierBeforeAllReachIt, WorldSizes(5)) {
  EXPECT_TRUE(std::filesystem::is_empty(ranktest::SharedDir()));
  for (int round = 1; round <= 20; ++round) {
    ranktest::Barrier();
    std::ofstream(ranktest::SharedDir() / "marks", std::ios::app) << 'x';
    ranktest::Barrier();
    ASSERT_EQ(std::filesystem::file_size(ranktest::SharedDir() / "marks"), round * WorldSize());
  }
}

class Defaults : public testing::Test {
 protected:
  static ranktest::Options DistOptions() {
    return {ranktest::WorldSizes(3), ranktest::Labels("fixture")};
  }
  Defaults() : built_on_rank_(ranktest::InRank()) {}
  bool built_on_rank_;
};

DIST_TEST_F(Defaults, ComeFromTheFixture) {
  EXPECT_EQ(WorldSize(), 3);
  EXPECT_TRUE(built_on_rank_);
}
DIST_TEST_F(Defaults, GiveWayToTheTests, WorldSizes(1)) { EXPECT_EQ(WorldSize(), 1); }
TEST_F(Defaults, DoNotConcernAPlainTestInTheSuite) { EXPECT_FALSE(built_on_rank_); }

class Words : public testing::TestWithParam<std::string> {};
// Before the tests, as GoogleTest allows.
INSTANTIATE_TEST_SUITE_P(Two, Words, testing::Values("a", "bb"),
                         [](const auto& word) { return word.param; });
TEST_P(Words, ReachPlainTests) { EXPECT_FALSE(GetParam().empty()); }
DIST_TEST_P(Words, ReachRanks) {
  EXPECT_EQ(testing::UnitTest::GetInstance()->current_test_info()->name(),
            "ReachRanks/ws2/" + GetParam());
}

template <typename T>
class Sized : public testing::Test {
 protected:
  static ranktest::Options DistOptions() { return ranktest::WorldSizes(sizeof(T)); }
  T value_{};
};
using Types = testing::Types<std::int8_t, std::int32_t>;
TYPED_TEST_SUITE(Sized, Types);
TYPED_TEST(Sized, Plain) { EXPECT_EQ(this->value_, 0); }
DIST_TYPED_TEST(Sized, EachTypeHasItsOwnOptions) { EXPECT_EQ(WorldSize(), sizeof(TypeParam)); }

struct Printed {
  double value;
  friend void PrintTo(const Printed& printed, std::ostream* out) { *out << printed.value; }
};
enum class Colour : std::uint8_t { kRed };

DIST_TEST(SameOnAllRanks, TakesEveryKindOfValue, WorldSizes(3)) {
  std::unordered_set<int> in_own_order;
  for (int i = 0; i < 100; ++i) in_own_order.insert((i + 37 * Rank()) % 100);
  EXPECT_SAME_ON_ALL_RANKS(in_own_order);
  EXPECT_SAME_ON_ALL_RANKS(std::numeric_limits<double>::quiet_NaN());
  EXPECT_SAME_ON_ALL_RANKS(Rank() == 0 ? 0.0 : -0.0);
  EXPECT_SAME_ON_ALL_RANKS(
      std::tuple(Colour::kRed, "text", 1.5L, std::complex<float>(1, 2), Printed{0.1}));
  EXPECT_SAME_ON_ALL_RANKS(
      std::map<std::string, std::list<std::optional<int>>>{{"a", {1, std::nullopt}}});
  EXPECT_SAME_ON_ALL_RANKS(std::vector<bool>{true, false});
  EXPECT_SAME_ON_ALL_RANKS(ranktest::SharedDir());
  EXPECT_SAME_ON_ALL_RANKS(std::vector<double>(1 << 20, 0.5));
}

}  // namespace
