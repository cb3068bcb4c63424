// The Work that a test gets: the backend's own, with every way of waiting for it noted.
#pragma once

#include <memory>
#include <vector>

#include "harness/torch/request.h"

namespace ranktest::internal {

// A call that the backend has taken. If the last Work that stands for it goes and none was waited
// for, that is reported as misuse.
class OpenCall {
 public:
  // `work` is null for a call in a batch, where the backend gives one Work for all.
  // `gloo` is the backend, if it is Gloo.
  OpenCall(Call call, WorkPointer work, c10d::Backend* gloo);
  OpenCall(const OpenCall&) = delete;
  OpenCall& operator=(const OpenCall&) = delete;
  ~OpenCall();

  const WorkPointer& work() const { return work_; }
  bool Wait(c10d::Work& work, std::chrono::milliseconds timeout);
  // The test has seen that the call is complete.
  void Finish();
  void Observe(const FuturePointer& future);

  // At the end of the test, for Works that it still holds.
  static void ReportUnawaited();
  // Whether the backend may still be working on a call.
  static bool AnyUnfinished();

 private:
  // True the first time.
  bool MarkAwaited() const;

  Call call_;
  WorkPointer work_;
  c10d::Backend* gloo_;
};

WorkPointer RecordWork(WorkPointer work, std::vector<std::shared_ptr<OpenCall>> calls);

}  // namespace ranktest::internal
