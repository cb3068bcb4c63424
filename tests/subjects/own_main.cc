// A program with a main() of its own. The variable MAIN chooses what is odd about it.

#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <future>
#include <string>
#include <thread>

#include <gmock/gmock.h>
#include <ranktest/ranktest.h>

void AbortAtExit();  // In ending_library.cc.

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

// What a global object may hold, and give up in its destructor.
class Holdings {
 public:
  Holdings() {
    if (!Asked("holdings")) return;
    folder_ = std::filesystem::temp_directory_path() / ("held by " + std::to_string(getpid()));
    std::filesystem::create_directories(folder_ / "inner");
    socketpair(AF_UNIX, SOCK_STREAM, 0, sockets_.data());
    server_ = fork();
    while (server_ == 0) pause();
  }

  ~Holdings() {  // NOLINT(bugprone-exception-escape)
    if (server_ == 0) return;
    std::puts("static destructor");
    std::filesystem::remove_all(folder_);
    shutdown(sockets_[0], SHUT_RDWR);
    kill(server_, SIGKILL);
    waitpid(server_, nullptr, 0);
  }

  void ExpectAll() const {
    if (server_ == 0) return;
    EXPECT_TRUE(std::filesystem::exists(folder_ / "inner"));
    EXPECT_EQ(send(sockets_[0], "", 1, MSG_NOSIGNAL), 1);
    // A zombie has no program.
    EXPECT_TRUE(std::filesystem::exists("/proc/" + std::to_string(server_) + "/exe"));
  }

 private:
  std::filesystem::path folder_;
  std::array<int, 2> sockets_{};
  pid_t server_ = 0;
};
const Holdings kHoldings;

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
  kHoldings.ExpectAll();
  if (Asked("abort in a library") && ranktest::Rank() == 1) AbortAtExit();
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
  if (const char* const filter = std::getenv("LATE_FILTER")) GTEST_FLAG_SET(filter, filter);
  Mock mock;
  if (Asked("mock")) {
    EXPECT_CALL(mock, Call()).Times(testing::AnyNumber());
  }
  std::promise<void> end;
  if (Asked("thread")) background = std::thread([&] { end.get_future().wait(); });
  const int status = RUN_ALL_TESTS();
  end.set_value();
  if (background.joinable()) background.join();
  return status;
}
