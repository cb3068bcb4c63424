// MPI's waits and tests.

#include <sched.h>

#include <algorithm>
#include <ranges>

#include "harness/libraries/mpi/errors.h"
#include "harness/libraries/mpi/request.h"
#include "harness/runner/rank/context.h"

namespace ranktest::internal::mpi {
namespace {

// The program's array of requests.
class Requests {
 public:
  Requests(int count, void* handles) : handles_(handles) {
    Require(count >= 0, MPI_ERR_COUNT, "was given a negative count");
    for (std::size_t index = 0; std::cmp_less(index, count); ++index) {
      const Id id = LoadId(handles, index);
      if (id == MPI_REQUEST_NULL) continue;
      Require((active_[index] = HandleTable<Request>::Get().Find(id)) != nullptr, MPI_ERR_REQUEST,
              "was given a request that was never started, or has been completed",
              "Set the entries that are not in use to MPI_REQUEST_NULL.");
    }
  }

  bool empty() const { return active_.empty(); }
  Request& Only() {
    Require(!empty(), MPI_ERR_REQUEST, "was given MPI_REQUEST_NULL");
    return *active_.begin()->second;
  }

  void AwaitAny() const {
    const auto all = std::views::values(active_);
    if (!empty()) Request::AwaitAny({all.begin(), all.end()});
  }

  std::vector<std::size_t> Ended() const {
    std::vector<std::size_t> ended;
    for (const auto& [index, request] : active_) {
      if (request->HasEnded()) ended.push_back(index);
    }
    return ended;
  }
  bool HaveAllEnded() const { return Ended().size() == active_.size(); }

  void NotePoll() const {
    for (const auto& [index, request] : active_) request->NotePoll();
    ThisRank().turns().AtPoll();
    sched_yield();
  }

  void Forget(std::size_t index) {
    Require(HandleTable<Request>::Get().Take(LoadId(handles_, index)) != nullptr, MPI_ERR_REQUEST,
            "was given one request twice");
    StoreId(MPI_REQUEST_NULL, handles_, index);
  }

  // It waits if it must.
  Status Complete(std::size_t index) {
    if (!active_.contains(index)) return EmptyStatus();
    Request::AwaitAny({active_.at(index)});
    Forget(index);
    return active_.at(index)->Complete();
  }

  void CompleteAll(int count, void* statuses) {
    for (std::size_t index = 0; std::cmp_less(index, count); ++index)
      StoreStatus(Complete(index), statuses, index);
  }

  // False if none has ended.
  bool CompleteOne(int* index, void* status) {
    const std::vector<std::size_t> ended = Ended();
    Out(index) = ended.empty() ? MPI_UNDEFINED : static_cast<int>(ended.front());
    if (empty() || !ended.empty())
      StoreStatus(empty() ? EmptyStatus() : Complete(ended.front()), status);
    return empty() || !ended.empty();
  }

  bool CompleteSome(int* count, int* indices, void* statuses) {
    const std::vector<std::size_t> ended = Ended();
    Out(count) = empty() ? MPI_UNDEFINED : static_cast<int>(ended.size());
    for (std::size_t place = 0; const std::size_t index : ended) {
      (&Out(indices))[place] = static_cast<int>(index);
      StoreStatus(Complete(index), statuses, place++);
    }
    return empty() || !ended.empty();
  }

 private:
  void* handles_;
  std::map<std::size_t, std::shared_ptr<Request>> active_;
};

void TestAll(int count, void* handles, int* flag, void* statuses) {
  Requests requests(count, handles);
  Out(flag) = requests.HaveAllEnded() ? 1 : 0;
  *flag != 0 ? requests.CompleteAll(count, statuses) : requests.NotePoll();
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming, misc-use-internal-linkage)
extern "C" {

int MPI_Wait(void* request, void* status) {
  return MpiCall(__func__, [&] { Requests(1, request).CompleteAll(1, status); });
}

int MPI_Waitall(int count, void* handles, void* statuses) {
  return MpiCall(__func__, [&] { Requests(count, handles).CompleteAll(count, statuses); });
}

int MPI_Waitany(int count, void* handles, int* index, void* status) {
  return MpiCall(__func__, [&] {
    Requests requests(count, handles);
    requests.AwaitAny();
    requests.CompleteOne(index, status);
  });
}

int MPI_Waitsome(int count, void* handles, int* ended, int* indices, void* statuses) {
  return MpiCall(__func__, [&] {
    Requests requests(count, handles);
    requests.AwaitAny();
    requests.CompleteSome(ended, indices, statuses);
  });
}

int MPI_Test(void* request, int* flag, void* status) {
  return MpiCall(__func__, [&] { TestAll(1, request, flag, status); });
}

int MPI_Testall(int count, void* handles, int* flag, void* statuses) {
  return MpiCall(__func__, [&] { TestAll(count, handles, flag, statuses); });
}

int MPI_Testany(int count, void* handles, int* index, int* flag, void* status) {
  return MpiCall(__func__, [&] {
    Requests requests(count, handles);
    Out(flag) = requests.CompleteOne(index, status) ? 1 : 0;
    if (*flag == 0) requests.NotePoll();
  });
}

int MPI_Testsome(int count, void* handles, int* ended, int* indices, void* statuses) {
  return MpiCall(__func__, [&] {
    Requests requests(count, handles);
    if (!requests.CompleteSome(ended, indices, statuses)) requests.NotePoll();
  });
}

int MPI_Cancel(void* request) {
  return MpiCall(__func__, [&] { Requests(1, request).Only().Cancel(); });
}

int MPI_Test_cancelled(const void* status, int* flag) {
  return MpiCall(__func__, [&] { Out(flag) = BytesInStatus(status) ? 0 : 1; });
}

int MPI_Request_free(void* request) {
  return MpiCall(__func__, [&] {
    Requests requests(1, request);
    requests.Only().Detach();
    requests.Forget(0);
  });
}
}
// NOLINTEND(readability-identifier-naming, misc-use-internal-linkage)

}  // namespace ranktest::internal::mpi
