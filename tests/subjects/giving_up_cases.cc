// Calls that are aborted, that time out, or that nobody answers. Those of GivesUp are correct.

#include <sys/epoll.h>
#include <unistd.h>

#include <future>
#include <thread>

#include <ranktest/torch.h>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <torch/csrc/distributed/c10d/ProcessGroupGloo.hpp>

namespace giving_up {
namespace {

using namespace std::chrono_literals;
using ranktest::Barrier;
using ranktest::Group;
using ranktest::Rank;
using Tensors = std::vector<at::Tensor>;
using Work = c10::intrusive_ptr<c10d::Work>;
using Gloo = c10d::ProcessGroupGloo;

// Above the time that ranks get once a case cannot pass, also with the tests' timeout_scale.
constexpr auto kPastTheGrace = 1800ms;

Work Sum() {
  Tensors values{at::ones({4})};
  return Group()->allreduce(values);
}

Work Transfer(bool send, int peer, int tag = 0, const at::Tensor& tensor = at::ones({1})) {
  Tensors values{tensor};
  return send ? Group()->send(values, peer, tag) : Group()->recv(values, peer, tag);
}

DIST_TEST(GivesUp, AWaitTimesOut, Backends("gloo")) {
  if (Rank() == 0) {
    EXPECT_ANY_THROW(Transfer(true, 1)->wait(1ms));
  }
  Barrier();
}

DIST_TEST(GivesUp, ALongWaitTimesOutAfterThePeerHasFinished) {
  if (Rank() == 1) return;
  EXPECT_ANY_THROW(Sum()->wait(kPastTheGrace));
}

DIST_TEST(GivesUp, AWaitTimesOutAndTheNextSucceeds) {
  if (Rank() == 1) Barrier();
  const Work work = Sum();
  if (Rank() == 0) {
    EXPECT_ANY_THROW(work->wait(1ms));
    Barrier();
  }
  EXPECT_TRUE(work->wait());
}

DIST_TEST(GivesUp, AReceiveIsAbortedLongAfterThePeerHasFinished) {
  if (Rank() == 1) return;
  const Work work = Transfer(false, 1);
  std::this_thread::sleep_for(kPastTheGrace);
  work->abort();
  EXPECT_FALSE(work->wait());
}

DIST_TEST(GivesUp, AnAbortedReceiveStaysPosted, WorldSizes(2)) {
  for (const bool polled : {false, true}) {
    if (Rank() == 1) {
      Barrier();
      Transfer(true, 0, 0, at::full({1}, 7.0))->wait();
      continue;
    }
    const at::Tensor received = at::zeros({1});
    const Work work = Transfer(false, 1, 0, received);
    EXPECT_FALSE(polled && work->isCompleted());
    auto waiter = std::async(std::launch::async, [&] { return work->wait(); });
    work->abort();
    EXPECT_FALSE(waiter.get());
    Barrier();
    EXPECT_TRUE(work->wait());
    EXPECT_EQ(received.item<float>(), 7);
  }
}

DIST_TEST(GivesUp, TheErrorOfAnUnansweredCallIsSeen, WorldSizes(3), GroupTimeout(100ms)) {
  const auto with_callback = ranktest::NewGroup({1, 2});
  if (Rank() == 0) {
    EXPECT_ANY_THROW(Sum()->getFuture()->waitAndThrow());
  } else if (Rank() == 1) {
    std::promise<bool> failed;
    Tensors values{at::ones({4})};
    with_callback->allreduce(values)->getFuture()->addCallback(
        [&](c10::ivalue::Future& done) { failed.set_value(done.hasError()); },
        /*uses_future=*/false);
    EXPECT_TRUE(failed.get_future().get());
  }
}

DIST_TEST(GivesUp, ANewGroupLosesAMember, WorldSizes(3), KillRank(2, AtCall(1))) {
  EXPECT_THAT([] { ranktest::NewGroup({0, 1, 2}); },
              testing::ThrowsMessage<std::runtime_error>(testing::HasSubstr("rank 2 is lost")));
  EXPECT_ANY_THROW(ranktest::NewGroup({Rank(), 2}));
  ranktest::NewGroup({0, 1})->barrier()->wait();
}

DIST_TEST(GivesUp, APeerOfMinusOneIsRefused) {
  for (const bool send : {true, false}) {
    EXPECT_THAT([&] { Transfer(send, -1); },
                testing::ThrowsMessage<c10::ValueError>(testing::HasSubstr("peer rank -1")));
  }
}

// Rank 0 would have set the key.
DIST_TEST(GivesUp, PeersOfAnExpectedFailureWaitOnTheStore, ExpectFailure("wanted"), Timeout(2s)) {
  EXPECT_NE(Rank(), 0) << "wanted";
  if (Rank() == 1) ranktest::Store()->get("key");
}

c10::intrusive_ptr<c10d::Backend> NewGloo(const std::string& name,
                                          const std::shared_ptr<gloo::transport::Device>& device,
                                          std::chrono::milliseconds timeout = 30min) {
  auto options = Gloo::Options::create(timeout);
  options->devices = {device};
  return c10::make_intrusive<Gloo>(c10::make_intrusive<c10d::PrefixStore>(name, ranktest::Store()),
                                   Rank(), ranktest::WorldSize(), options);
}

DIST_TEST(GivesUp, AtALongTimeoutOfItsOwnBackend, NoGroup(), Backends("gloo")) {
  const auto backend =
      ranktest::Watch(NewGloo("own", Gloo::createDeviceForHostname("127.0.0.1"), 5100ms));
  Tensors values{at::ones({4})};
  if (Rank() == 0) {
    EXPECT_ANY_THROW(backend->allreduce(values)->wait());
  }
}

DIST_TEST(OwnBackends, ShareADeviceBesideAnEventLoop, NoGroup(), Backends("gloo")) {
  const auto device = Gloo::createDeviceForHostname("127.0.0.1");
  const auto a = ranktest::Watch(NewGloo("a", device));
  const auto b = ranktest::Watch(NewGloo("b", device));
  Tensors on_a{at::ones({4})};
  Tensors on_b{at::ones({4})};
  if (Rank() == 1) {
    b->recv(on_b, 0, 0)->wait();
    a->send(on_a, 0, 0)->wait();
    return;
  }
  const std::jthread event_loop([&] {
    epoll_event event{};
    epoll_wait(epoll_create1(0), &event, 1, 500);
    b->send(on_b, 1, 0)->wait();
  });
  a->recv(on_a, 1, 0)->wait();
}

// It does its work on a thread of its own, with ops and with a call on another group.
class Staging : public c10d::Backend {
 public:
  Staging() : Backend(Rank(), ranktest::WorldSize()) {}

  // NOLINTNEXTLINE(readability-const-return-type): c10d declares it so.
  const std::string getBackendName() const override { return "staging"; }
  Work allgather(std::vector<Tensors>& outputs, Tensors& inputs,
                 const c10d::AllgatherOptions& options) override {
    return Group()->allgather(outputs, inputs, options);
  }
  Work allreduce(Tensors& tensors, const c10d::AllreduceOptions& /*options*/) override {
    auto work = c10::make_intrusive<OnThread>();
    work->done = std::async(std::launch::async, [tensors]() mutable {
      tensors[0].mul_(2);
      Group()->allreduce(tensors)->wait();
    });
    return work;
  }

 private:
  struct OnThread : c10d::Work {
    std::future<void> done;
    bool wait(std::chrono::milliseconds /*timeout*/) override {
      done.get();
      return true;
    }
  };
};

DIST_TEST(OwnBackends, WriteTheTensorsOfTheirOwnCalls) {
  Tensors values{at::ones({1})};
  ranktest::Watch(c10::make_intrusive<Staging>())->allreduce(values)->wait();
  EXPECT_EQ(values[0].item<int>(), 2 * ranktest::WorldSize());
}

// ---- These fail ----

DIST_TEST(Unanswered, TheFutureIsDropped, GroupTimeout(1min)) {
  if (Rank() == 0) Sum()->getFuture();
}

DIST_TEST(Unanswered, TheErrorComesAndNobodyLooks, GroupTimeout(10ms)) {
  if (Rank() == 1) return;
  const Work work = Sum();
  work->getFuture();
  while (!work->isCompleted()) std::this_thread::yield();
}

DIST_TEST(Unanswered, TheTagsDiffer) { Transfer(Rank() == 0, 1 - Rank(), Rank())->wait(); }

DIST_TEST(Unanswered, BesideAnExpectedFailure, WorldSizes(3), ExpectFailure("wanted")) {
  EXPECT_NE(Rank(), 0) << "wanted";
  if (Rank() != 0) Transfer(false, 3 - Rank())->wait();
}

DIST_TEST(OwnBackend, TheTestWritesToATensorInFlight) {
  Tensors values{at::ones({1})};
  const Work work = ranktest::Watch(c10::make_intrusive<Staging>())->allreduce(values);
  if (Rank() == 1) values[0].add_(0);
  work->wait();
}

}  // namespace
}  // namespace giving_up
