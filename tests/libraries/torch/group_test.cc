// The group, the store and the record of calls, from within.

#include <cstdlib>

#include <ranktest/torch.h>
#include <torch/csrc/distributed/c10d/FileStore.hpp>
#include <torch/csrc/distributed/c10d/ProcessGroupGloo.hpp>
#include <torch/csrc/distributed/c10d/TCPStore.hpp>

namespace {

using ranktest::Group;
using ranktest::Rank;
using ranktest::WorldSize;
using testing::HasSubstr;
using testing::ThrowsMessage;
using Tensors = std::vector<at::Tensor>;

DIST_TEST(Stores, FileIsLibtorchsOwn, Rendezvous("file")) {
  EXPECT_NE(dynamic_cast<c10d::FileStore*>(ranktest::Store().get()), nullptr);
  ranktest::Store()->set(std::to_string(Rank()), std::string("here"));
  EXPECT_EQ(ranktest::Store()->get_to_str(std::to_string((Rank() + 1) % WorldSize())), "here");
}

DIST_TEST(Stores, TcpIsLibtorchsOwnAndNotOnMasterPort, Rendezvous("tcp")) {
  const auto* const store = dynamic_cast<c10d::TCPStore*>(ranktest::Store().get());
  ASSERT_NE(store, nullptr);
  EXPECT_NE(store->getPort(), std::stoi(std::getenv("MASTER_PORT")));
}

DIST_TEST(NoGroup, ProductionStartUpCodeRunsUnchanged, NoGroup()) {
  EXPECT_THAT(Group, ThrowsMessage<std::logic_error>(HasSubstr("NoGroup()")));
  const int rank = std::stoi(std::getenv("RANK"));
  const int size = std::stoi(std::getenv("WORLD_SIZE"));
  c10d::TCPStoreOptions options;
  options.port = static_cast<std::uint16_t>(std::stoi(std::getenv("MASTER_PORT")));
  options.isServer = rank == 0;
  options.numWorkers = size;
  const auto store = c10::make_intrusive<c10d::TCPStore>(std::getenv("MASTER_ADDR"), options);
  const auto backend = ranktest::Watch(c10::make_intrusive<c10d::ProcessGroupGloo>(
      store, rank, size, c10d::ProcessGroupGloo::Options::create_default()));
  Tensors values{at::ones({1})};
  backend->allreduce(values)->wait();
  EXPECT_EQ(values[0].item<int>(), size);
  EXPECT_EQ(ranktest::Watch(backend), backend);
}

class Lifetime : public testing::Test {
 protected:
  static void SetUpTestSuite() { EXPECT_THROW(Group(), std::logic_error); }
  static void TearDownTestSuite() { EXPECT_THROW(Group(), std::logic_error); }
  Lifetime() { Group()->barrier()->wait(); }
  // NOLINTNEXTLINE(bugprone-exception-escape)
  ~Lifetime() override { Group()->barrier()->wait(); }
};

DIST_TEST_F(Lifetime, TheGroupSpansTheFixture) {
  EXPECT_EQ(Group()->getRank(), Rank());
  EXPECT_EQ(Group()->getSize(), WorldSize());
  EXPECT_EQ(Group()->getDefaultBackend()->getBackendName(), "gloo");
}

DIST_TEST(NewGroup, RefusesABadList) {
  for (const std::vector<int>& members : {std::vector<int>{}, {0, 0}, {-1}, {0, WorldSize()}}) {
    EXPECT_THAT([&] { ranktest::NewGroup(members); },
                ThrowsMessage<std::invalid_argument>(HasSubstr("different ranks from 0")));
  }
}

DIST_TEST(Calls, ListsWhatThisRankDidOnAllGroups) {
  Tensors values{at::ones({2, 3})};
  Group()->allreduce(values)->wait();
  ranktest::Barrier();
  ranktest::NewGroup({Rank()})->barrier()->wait();
  Group()->allreduce(values)->wait();
  const ranktest::CallRecord allreduce{"allreduce", {{2, 3}}, 24};
  EXPECT_THAT(ranktest::Calls(),
              testing::ElementsAre(allreduce, ranktest::CallRecord{"barrier", {}, 0}, allreduce));
}

DIST_TEST(PlainGloo, HasNeitherNcclsRulesNorItsResults, WorldSizes(3), Backends("gloo")) {
  Tensors flags{at::full({1}, 1 << Rank())};
  Group()->allreduce(flags, {.reduceOp = c10d::ReduceOp::BOR})->wait();
  EXPECT_EQ(flags[0].item<int>(), 7);
  EXPECT_ANY_THROW(Group()->startCoalescing(at::kCPU));
  Group()->monitoredBarrier({});
  if (Rank() > 0) Group()->send(flags, 0, 0)->wait();
  for (int i = 0; Rank() == 0 && i < 2; ++i) Group()->recvAnysource(flags, 0)->wait();
}

}  // namespace
