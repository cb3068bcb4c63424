#include "harness/libraries/torch/joined_work.h"

#include <algorithm>
#include <mutex>
#include <utility>

namespace ranktest::internal {
namespace {

class JoinedWork : public c10d::Work {
 public:
  explicit JoinedWork(std::vector<WorkPointer> works)
      : Work(-1, c10d::OpType::COALESCED), works_(std::move(works)) {}

  bool wait(std::chrono::milliseconds timeout) override {
    return std::ranges::all_of(works_,
                               [&](const WorkPointer& work) { return work->wait(timeout); });
  }
  bool isCompleted() override {
    return std::ranges::all_of(works_, [](const WorkPointer& work) { return work->isCompleted(); });
  }
  void abort() override {
    for (const WorkPointer& work : works_) work->abort();
  }
  FuturePointer getFuture() override {
    std::vector<FuturePointer> futures;
    futures.reserve(works_.size());
    for (const WorkPointer& work : works_) futures.push_back(work->getFuture());
    FuturePointer joined = NewFuture();
    WhenAll(futures, [joined](const std::exception_ptr& error) {
      error ? joined->setError(error) : joined->markCompleted(c10::IValue(Tensors()));
    });
    return joined;
  }

 private:
  std::vector<WorkPointer> works_;
};

}  // namespace

FuturePointer NewFuture() {
  return c10::make_intrusive<c10::ivalue::Future>(c10::ListType::ofTensors());
}

void WhenAll(const std::vector<FuturePointer>& futures,
             std::function<void(std::exception_ptr)> done) {
  struct Count {
    std::mutex mutex;
    std::size_t left;
    std::exception_ptr error;
    std::function<void(std::exception_ptr)> done;
  };
  const auto count = std::make_shared<Count>();
  count->left = futures.size();
  count->done = std::move(done);
  for (const FuturePointer& future : futures) {
    future->addCallback([count](c10::ivalue::Future& one) {
      std::unique_lock lock(count->mutex);
      if (!count->error) count->error = one.exception_ptr();
      if (--count->left > 0) return;
      lock.unlock();
      std::exchange(count->done, {})(count->error);
    });
  }
}

WorkPointer JoinWorks(std::vector<WorkPointer> works) {
  return c10::make_intrusive<JoinedWork>(std::move(works));
}

}  // namespace ranktest::internal
