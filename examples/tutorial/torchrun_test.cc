// A suite that was written for torchrun, and knows nothing of ranktest.
#include <memory>

#include <gtest/gtest.h>

#include "averaging.h"

namespace {

std::unique_ptr<Team> team;

class StartUp : public testing::Environment {
  void SetUp() override { team = std::make_unique<Team>(); }
  void TearDown() override { team.reset(); }
};
const testing::Environment* const kStartUp = testing::AddGlobalTestEnvironment(new StartUp);

TEST(Average, KeepsWhatAllAgreeOn) { EXPECT_EQ(team->Average({3}), std::vector<float>{3}); }

}  // namespace
