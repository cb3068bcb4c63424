// Three members on three networks of one process, with a wire that is a queue in memory.

#include "harness/emulator/collectives/communicator.h"

#include <condition_variable>
#include <future>
#include <random>
#include <thread>

#include <gmock/gmock.h>

namespace ranktest::internal {
namespace {

constexpr int kMembers = 3;
using Floats = std::vector<float>;

struct PostOffice {
  std::mutex mutex;
  std::condition_variable filled;
  std::map<std::pair<int, Wire::Lane>, std::deque<std::pair<int, std::string>>> by_receiver;
};

class MemoryWire final : public Wire {
 public:
  MemoryWire(PostOffice& boxes, int rank) : boxes_(boxes), rank_(rank) {}

  std::function<void()> Send(int rank, Lane lane, std::string_view bytes) override {
    const std::scoped_lock lock(boxes_.mutex);
    boxes_.by_receiver[{rank, lane}].emplace_back(rank_, bytes);
    boxes_.filled.notify_all();
    return [] {};
  }

  int Receive(int rank, Lane lane, std::span<char> buffer) override {
    std::unique_lock lock(boxes_.mutex);
    auto& box = boxes_.by_receiver[{rank_, lane}];
    const auto next = [&] {
      return std::ranges::find_if(
          box, [&](const auto& m) { return rank == kAnyRank || m.first == rank; });
    };
    boxes_.filled.wait(lock, [&] { return next() != box.end(); });
    const auto [from, bytes] = *next();
    box.erase(next());
    std::ranges::copy(bytes, buffer.begin());
    return from;
  }

 private:
  PostOffice& boxes_;
  int rank_;
};

Buffer BufferOf(Floats& values) {
  return {reinterpret_cast<char*>(values.data()), values.size() * sizeof(float)};
}

class ThreeMembers : public testing::Test {
 protected:
  // A network receives for as long as the process lives.
  struct World {
    PostOffice boxes;
    std::array<Network, kMembers> networks;
    std::array<std::shared_ptr<Communicator>, kMembers> members;
  };

  ThreeMembers() {
    for (int rank = 0; Network& network : world.networks) {
      const auto own = world.members.at(static_cast<std::size_t>(rank)) =
          std::make_shared<Communicator>(network, Communicator::Seat{7, {0, 1, 2}, rank}, true);
      network.BeginCase(rank);
      network.Listen(own->address(), own);
      network.Connect(std::make_unique<MemoryWire>(world.boxes, rank++), kMembers);
    }
  }

  // Gives the error, once the call has ended.
  std::future<std::string> Start(std::size_t member, std::vector<Transfer> transfers) {
    const auto done = std::make_shared<std::promise<std::string>>();
    std::future<std::string> error = done->get_future();
    world.networks.at(member).Post([own = world.members.at(member),
                                    transfers = std::move(transfers), done] {
      own->Start(transfers, false, [done](const std::string& reason) { done->set_value(reason); });
    });
    return error;
  }

  static Transfer Sum(Floats& values) {
    return {
        Exchange::kAllReduce, -1, {BufferOf(values)}, {BufferOf(values)}, {NumberType::kFloat32}};
  }

  World& world = *new World;
};

TEST_F(ThreeMembers, ASumIsInTheOrderOfTheMembersWhoeverComesFirst) {
  std::array<std::size_t, kMembers> order{0, 1, 2};
  do {
    std::array<Floats, kMembers> values{{{1e8F}, {-1e8F}, {1}}};
    std::vector<std::future<std::string>> calls;
    for (const std::size_t member : order) calls.push_back(Start(member, {Sum(values.at(member))}));
    for (auto& call : calls) EXPECT_EQ(call.get(), "");
    EXPECT_THAT(values, testing::Each(Floats{1}));
  } while (std::ranges::next_permutation(order).found);
}

TEST_F(ThreeMembers, EachGoesAtItsOwnPaceWithMessagesOfAnySize) {
  std::vector<std::jthread> threads;
  for (int own = 0; own < kMembers; ++own) {
    threads.emplace_back([this, own] {
      std::mt19937 dice(
          1);  // NOLINT(cert-msc*, bugprone-random-generator-seed): all must draw alike.
      for (int round = 0; round < 200; ++round) {
        // On both sides of what fits in one message.
        const std::size_t count = std::array<std::size_t, 4>{0, 3, 8000, 9000}.at(dice() % 4);
        Floats summed(count, static_cast<float>(own + round));
        Floats sent(count, static_cast<float>(own));
        Floats received(count, -1);
        const int left = (own + 2) % kMembers;
        EXPECT_EQ(Start(static_cast<std::size_t>(own),
                        {{Exchange::kRecv, left, {}, {BufferOf(received)}},
                         Sum(summed),
                         {Exchange::kSend, (own + 1) % kMembers, {BufferOf(sent)}}})
                      .get(),
                  "");
        EXPECT_TRUE(summed == Floats(count, static_cast<float>(3 + 3 * round)));
        EXPECT_TRUE(received == Floats(count, static_cast<float>(left)));
      }
    });
  }
}

TEST_F(ThreeMembers, CallsThatDoNotFitFailOnAllAndWriteNothing) {
  std::array<Floats, kMembers> values{{{1}, {1, 1}, {1}}};
  std::array calls{Start(0, {Sum(values[0])}), Start(1, {Sum(values[1])}),
                   Start(2, {Sum(values[2])})};
  for (auto& call : calls) EXPECT_THAT(call.get(), testing::HasSubstr("do not fit"));
  EXPECT_THAT(values, testing::Each(testing::Each(1)));
}

TEST_F(ThreeMembers, ALostRankFailsOnlyTheCallsThatNeedIt) {
  Floats one{1};
  Floats other{2};
  world.networks[2].Leave(true);
  auto send = Start(0, {{Exchange::kSend, 1, {BufferOf(one)}}});
  EXPECT_EQ(Start(1, {{Exchange::kRecv, 0, {}, {BufferOf(other)}}}).get(), "");
  EXPECT_EQ(send.get(), "");
  EXPECT_THAT(Start(0, {Sum(one)}).get(), testing::HasSubstr("rank 2 has died"));
  EXPECT_THAT(Start(1, {Sum(other)}).get(), testing::HasSubstr("rank 2 has died"));
}

}  // namespace
}  // namespace ranktest::internal
