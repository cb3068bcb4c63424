// Races between ranks and threads, and correct programs that a schedule must not break.

#include <fstream>
#include <thread>

#include "tests/subjects/wrappers.h"

namespace wrappers::explored {
namespace {

using namespace std::chrono_literals;
using ranktest::Group;
using ranktest::Rank;
using ranktest::Store;

std::filesystem::path File() { return ranktest::SharedDir() / "file"; }

DIST_TEST(Racy, DeletedUnderAReader) {
  if (Rank() == 0) std::ofstream(File()) << 7;
  Group()->barrier()->wait();
  EXPECT_TRUE(std::filesystem::exists(File()));
  if (Rank() == 0) std::filesystem::remove(File());
}

DIST_TEST(Racy, ReadAfterLongWork, NoGroup()) {
  if (Rank() == 0) std::ofstream(File()) << 7;
  const std::clock_t start = std::clock();
  // Longer than a sleep is waited for.
  for (volatile int sum = 0; Rank() == 1 && std::clock() - start < CLOCKS_PER_SEC / 2;) {
    for (int i = 0; i < 10'000'000; ++i) sum = i;
    static_cast<void>(sum);
  }
  EXPECT_TRUE(std::filesystem::exists(File()));
}

DIST_TEST(Racy, TwoThreadsOnOneGroup) {
  const std::jthread saver([] { Sum(Filled({1})); });
  Sum(Filled({4}));
}

DIST_TEST(Racy, Wildcard, WorldSizes(3), Backends("gloo")) {
  // Both messages are there before the wildcard is.
  const Work sent = Rank() == 0 ? Work() : Send(Filled({1}), 0);
  ranktest::Barrier();
  (sent ? sent : RecvAny(Filled({1})))->wait();
  if (!sent) Recv(Filled({1}), 2)->wait();
}

DIST_TEST(Racy, KeyUsedTwice) {
  for (const std::string value : {"first", "second"}) {
    if (Rank() == 0) Store()->set("address", value);
    EXPECT_EQ(Store()->get_to_str("address"), value);
  }
}

DIST_TEST(Racy, AfterANewGroupAndAFuture, WorldSizes(3)) {
  const GroupPointer group = ranktest::NewGroup({0, 1, 2});
  const at::Tensor tensor = Filled({1});
  StartSum(tensor, group)->getFuture()->wait();
  if (tensor.item<int>() == Rank() + 1) std::ofstream(File()) << 7;
  EXPECT_TRUE(std::filesystem::exists(File()));
}

DIST_TEST(Orderly, PollsAFile) {
  for (const int writer : {0, 1}) {
    const auto file = File().concat(std::to_string(writer));
    if (Rank() == writer) std::ofstream(file) << 7;
    while (!std::filesystem::exists(file)) {
      if (writer == 0) std::this_thread::sleep_for(1ms);
    }
  }
}

DIST_TEST(Orderly, PollsTheStoreAndACall) {
  Store()->add("arrived", 1);
  while (Store()->add("arrived", 0) < 2) {
  }
  const at::Tensor tensor = Filled({1});
  for (const Work work = StartSum(tensor); !work->isCompleted();) {
  }
  EXPECT_EQ(tensor.item<int>(), 2);
}

DIST_TEST(Orderly, HasAHeartbeat) {
  const std::jthread heartbeat([](const std::stop_token& stop) {
    for (; !stop.stop_requested(); std::this_thread::sleep_for(20ms)) Store()->add("beats", 1);
  });
  for (int step = 0; step < 5; ++step) Sum(Filled({1}));
}

DIST_TEST(Orderly, WaitsWithATimeout) {
  Store()->set(std::to_string(Rank()), "here");
  Store()->wait({"0", "1"}, 10s);
  EXPECT_ANY_THROW(Store()->wait({"2"}, 10ms));
}

}  // namespace
}  // namespace wrappers::explored
