// A program with a main() of its own. The variable MAIN chooses what is odd about it.

#include <cstdio>
#include <cstdlib>
#include <future>
#include <string>
#include <thread>

#include <gmock/gmock.h>
#include <ranktest/ranktest.h>

namespace {

bool Asked(const std::string& oddity) {
  const char* const chosen = std::getenv("MAIN");
  return chosen != nullptr && chosen == oddity;
}

bool environment_is_up = false;
std::thread background;

class Environment : public testing::Environment {
  void SetUp() override {
    environment_is_up = true;
    std::printf("environment in %s\n", ranktest::InRank() ? "rank" : "supervisor");
    if (Asked("skipping environment")) GTEST_SKIP();
  }
};

class Listener : public testing::EmptyTestEventListener {
  void OnTestProgramStart(const testing::UnitTest& /*unit*/) override {
    std::puts("listener: program");
  }
  void OnTestStart(const testing::TestInfo& test) override {
    std::printf("listener: %s\n", test.name());
  }
};

// Stands for a static object that removes the supervisor's files.
struct Farewell {
  ~Farewell() { std::puts("static destructor"); }
} farewell;

ranktest::Options OptionsUnderTest() {
  using namespace std::chrono_literals;
  if (Asked("size 0")) return ranktest::WorldSizes(2, 0);
  if (Asked("store")) return ranktest::Rendezvous("tpc");
  if (Asked("timeout")) return ranktest::Timeout(-1s);
  if (Asked("twice")) return {ranktest::WorldSizes(2), ranktest::WorldSizes(3)};
  if (Asked("label")) return ranktest::Labels("a;b");
  if (Asked("nodes")) return {ranktest::WorldSizes(3), ranktest::Nodes(2)};
  return {};
}

struct Mock {
  MOCK_METHOD(void, Call, ());
};

DIST_TEST(Own, Passes, OptionsUnderTest()) {
  EXPECT_TRUE(environment_is_up);
  if (std::getenv("LEAK_A_MOCK") == nullptr) return;
  static Mock* const mock = new Mock;
  EXPECT_CALL(*mock, Call());
}

}  // namespace

int main(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);
  testing::AddGlobalTestEnvironment(new Environment);
  testing::UnitTest::GetInstance()->listeners().Append(new Listener);
  if (Asked("slow")) std::this_thread::sleep_for(std::chrono::seconds(6));
  if (Asked("late filter")) GTEST_FLAG_SET(filter, "Own.Passes");
  std::promise<void> end;
  if (Asked("thread")) background = std::thread([&] { end.get_future().wait(); });
  const int status = RUN_ALL_TESTS();
  end.set_value();
  if (background.joinable()) background.join();
  return status;
}
