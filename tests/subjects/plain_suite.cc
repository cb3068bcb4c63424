// A suite that was written for torchrun, and knows nothing of ranktest.

#include <unistd.h>

#include <cstdlib>
#include <iostream>
#include <stdexcept>
#include <string>

#include <gtest/gtest.h>

namespace {

// It aborts in a process that is no rank.
int Variable(const char* name) {
  const char* const value = std::getenv(name);
  if (value == nullptr) std::abort();
  return std::stoi(value);
}

int own_rank = -1;

class StartUp : public testing::Environment {
 public:
  void SetUp() override {
    own_rank = Variable("RANK");
    ASSERT_FALSE(own_rank == 1 && std::getenv("FAIL_START_UP") != nullptr);  // <start-up>
  }
  void TearDown() override { std::cout << "rank " << Variable("RANK") << " shuts down\n"; }
};

TEST(Plain, KnowsItsRank) {
  const int rank = own_rank;  // <first>
  RecordProperty("rank", rank);
}

TEST(Plain, DISABLED_IsLeftOut) { FAIL(); }
TEST(PlainDeathTest, Dies) { EXPECT_DEATH(std::abort(), ""); }

class Fixture : public testing::Test {
 protected:
  static void SetUpTestSuite() { size = Variable("WORLD_SIZE"); }
  static void TearDownTestSuite() { EXPECT_EQ(size, Variable("WORLD_SIZE")); }
  void SetUp() override { steps_ += " set-up"; }
  void TearDown() override { RecordProperty("steps", steps_ + " tear-down"); }

  static inline int size = 0;
  std::string steps_ = "constructor";
};

TEST_F(Fixture, RunsEachStep) { steps_ += " body at " + std::to_string(size); }

class Valued : public testing::TestWithParam<int> {};
TEST_P(Valued, Gets) { RecordProperty("value", GetParam()); }
INSTANTIATE_TEST_SUITE_P(Some, Valued, testing::Values(7, 8));

template <typename T>
class Typed : public testing::Test {};
TYPED_TEST_SUITE(Typed, testing::Types<char>, );
TYPED_TEST(Typed, Has) { this->RecordProperty("bytes", sizeof(TypeParam)); }

template <typename T>
class Pattern : public testing::Test {};
TYPED_TEST_SUITE_P(Pattern);
TYPED_TEST_P(Pattern, Has) { this->RecordProperty("bytes", sizeof(TypeParam)); }
REGISTER_TYPED_TEST_SUITE_P(Pattern, Has);
INSTANTIATE_TYPED_TEST_SUITE_P(Some, Pattern, testing::Types<int>, );

TEST(Broken, Asserts) { ASSERT_NE(own_rank, 1); }  // <asserts>
TEST(Broken, Crashes) {
  if (own_rank == 1) std::abort();  // <crashes>
}

class Registered : public testing::Test {
  void TestBody() override { EXPECT_GE(own_rank, 0); }
};

void Register(const char* name) {
  testing::RegisterTest("Registered", name, nullptr, nullptr, __FILE__, __LINE__,
                        [] { return new Registered; });
}

}  // namespace

int main(int argc, char** argv) {
  Register("Early");
  testing::InitGoogleTest(&argc, argv);
  if (std::getenv("REGISTER_LATE") != nullptr) Register("Late");
  testing::AddGlobalTestEnvironment(new StartUp);
  return RUN_ALL_TESTS();
}
