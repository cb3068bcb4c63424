// MPI's sends, receives and probes. runner/check/mpi_transfers.cc decides which meets which.

#include "harness/libraries/mpi/errors.h"
#include "harness/libraries/mpi/request.h"
#include "harness/runner/rank/context.h"

namespace ranktest::internal::mpi {
namespace {

// The supervisor's. It is under the lock of TheProgress().
struct Answer {
  bool has_come = false;
  std::optional<Envelope> envelope;
};

void AwaitAnswer(const Call& call, const std::shared_ptr<Answer>& answer) {
  ThisRank().calls().OnProceed(call.number, [answer](const Proceed& proceed) {
    const std::scoped_lock lock(TheProgress().mutex);
    *answer = {true, proceed.envelope};
    TheProgress().changed.notify_all();
  });
}

void RequirePeer(const Comm& comm, int peer) {
  if (peer >= 0 && peer < comm.size()) return;
  throw MpiError(MPI_ERR_RANK,
                 "was given rank " + std::to_string(peer) + ", and its communicator has " +
                     Count(static_cast<std::uint64_t>(comm.size()), "rank"),
                 "Where there is no neighbour, pass MPI_PROC_NULL.");
}

void Describe(const Span& span, Call& call) {
  call.inputs = {{std::string(span.basic->name), {span.count}, ""}};
  call.bytes = span.bytes();
}

std::shared_ptr<Request> StartSend(const std::shared_ptr<Comm>& comm, const Span& span, int to,
                                   int tag, TransferMode mode) {
  auto request = std::make_shared<Request>(comm, CallKind::kSend);
  if (to == TheAbi().null_process) return request;
  RequirePeer(*comm, to);
  Require(tag >= 0, MPI_ERR_TAG, "was given a negative tag");
  Call& call = request->call();
  call.peer = to;
  call.tag = tag;
  // Without the checks, nothing would find that it must be buffered.
  call.mode =
      mode == TransferMode::kMayBuffer && !ThisRank().spec().check ? TransferMode::kBuffered : mode;
  Describe(span, call);
  ThisRank().turns().BeforeCall();
  std::string bytes = request->buffers().Read({span});
  const auto answer = std::make_shared<Answer>();
  request->Begin([answer] { return answer->has_come; },
                 [own = request.get()] {
                   own->buffers().Finish({});
                   return EmptyStatus();
                 });
  comm->Send(to, call.number, std::move(bytes));
  AwaitAnswer(call, answer);
  return request;
}

// Of a receive or a probe. It has had its turn.
std::shared_ptr<Request> Prepare(const std::shared_ptr<Comm>& comm, int from, int tag,
                                 TransferMode mode) {
  const bool is_wildcard = from == TheAbi().any_source;
  auto request =
      std::make_shared<Request>(comm, is_wildcard ? CallKind::kRecvAnysource : CallKind::kRecv);
  if (!is_wildcard) RequirePeer(*comm, from);
  Require(tag >= 0 || tag == MPI_ANY_TAG, MPI_ERR_TAG, "was given a negative tag");
  Call& call = request->call();
  call.peer = from;
  call.tag = tag;
  call.mode = mode;
  if (is_wildcard) {
    call.peer =
        mode == TransferMode::kPoll ? -1 : ThisRank().turns().BeforeWildcard(comm->group(), tag);
  } else if (mode != TransferMode::kPoll) {
    ThisRank().turns().BeforeCall();
  }
  return request;
}

Status StatusOf(const Answer& answer) {
  const std::optional<Envelope>& envelope = answer.envelope;
  return envelope ? Status{envelope->member, envelope->tag, envelope->bytes}
                  : Status{TheAbi().any_source, MPI_ANY_TAG, std::nullopt};
}

Status Deliver(Request& request, const Answer& answer) {
  std::unique_lock lock(TheProgress().mutex);
  const Payload payload = answer.envelope ? request.comm().Take(*answer.envelope) : Payload();
  lock.unlock();
  request.buffers().Finish(payload.bytes);
  if (payload.bytes.size() <= request.call().bytes) return StatusOf(answer);
  throw MpiError(MPI_ERR_TRUNCATE,
                 "has got a message of " + Count(payload.bytes.size(), "byte") +
                     ", and has room for " + std::to_string(request.call().bytes),
                 "", false);
}

std::shared_ptr<Request> StartReceive(const std::shared_ptr<Comm>& comm, const Span& span, int from,
                                      int tag) {
  if (from == TheAbi().null_process) return std::make_shared<Request>(comm, CallKind::kRecv);
  std::shared_ptr<Request> request = Prepare(comm, from, tag, TransferMode::kSynchronous);
  Describe(span, request->call());
  request->buffers().Expect({span});
  const auto answer = std::make_shared<Answer>();
  request->Begin(
      [answer, own = comm.get()] {
        return answer->has_come && (!answer->envelope || own->HasCome(*answer->envelope));
      },
      [answer, own = request.get()] { return Deliver(*own, *answer); });
  AwaitAnswer(request->call(), answer);
  return request;
}

// False if there is no message.
bool Probe(Handle handle, int from, int tag, TransferMode mode, void* status) {
  const std::shared_ptr<Comm> comm = Comm::Of(handle);
  Status found{from, MPI_ANY_TAG, 0};
  if (from != TheAbi().null_process) {
    const std::shared_ptr<Request> request = Prepare(comm, from, tag, mode);
    const auto answer = std::make_shared<Answer>();
    request->Begin([answer] { return answer->has_come; }, [answer] { return StatusOf(*answer); });
    AwaitAnswer(request->call(), answer);
    Request::AwaitAny({request});
    found = request->Complete();
  }
  if (found.bytes) StoreStatus(found, status);
  return found.bytes.has_value();
}

int Send(const char* name, const void* buffer, int count, Handle type, int to, int tag, Handle comm,
         TransferMode mode, std::optional<void*> request = std::nullopt) {
  return MpiCall(name, [&] {
    const std::shared_ptr<Comm> own = Comm::Of(comm);
    const Span span(buffer, to == TheAbi().null_process ? 0 : count, type);
    Request::WaitOrHold(StartSend(own, span, to, tag, mode), request);
  });
}

int Receive(const char* name, void* buffer, int count, Handle type, int from, int tag, Handle comm,
            std::optional<void*> request, void* status) {
  return MpiCall(name, [&] {
    const std::shared_ptr<Comm> own = Comm::Of(comm);
    const Span span(buffer, from == TheAbi().null_process ? 0 : count, type);
    Request::WaitOrHold(StartReceive(own, span, from, tag), request, status);
  });
}

void SendAndReceive(const std::shared_ptr<Comm>& comm, const Span& in, int to, int in_tag,
                    const Span& out, int from, int out_tag, void* status) {
  const auto send = StartSend(comm, in, to, in_tag, TransferMode::kMayBuffer);
  const auto receive = StartReceive(comm, out, from, out_tag);
  Request::WaitOrHold(send, std::nullopt);
  Request::WaitOrHold(receive, std::nullopt, status);
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming, misc-use-internal-linkage)
extern "C" {

int MPI_Send(const void* buffer, int count, Handle type, int to, int tag, Handle comm) {
  return Send(__func__, buffer, count, type, to, tag, comm, TransferMode::kMayBuffer);
}

int MPI_Ssend(const void* buffer, int count, Handle type, int to, int tag, Handle comm) {
  return Send(__func__, buffer, count, type, to, tag, comm, TransferMode::kSynchronous);
}

int MPI_Isend(const void* buffer, int count, Handle type, int to, int tag, Handle comm,
              void* request) {
  return Send(__func__, buffer, count, type, to, tag, comm, TransferMode::kMayBuffer, request);
}

int MPI_Issend(const void* buffer, int count, Handle type, int to, int tag, Handle comm,
               void* request) {
  return Send(__func__, buffer, count, type, to, tag, comm, TransferMode::kSynchronous, request);
}

int MPI_Recv(void* buffer, int count, Handle type, int from, int tag, Handle comm, void* status) {
  return Receive(__func__, buffer, count, type, from, tag, comm, std::nullopt, status);
}

int MPI_Irecv(void* buffer, int count, Handle type, int from, int tag, Handle comm, void* request) {
  return Receive(__func__, buffer, count, type, from, tag, comm, request, nullptr);
}

int MPI_Sendrecv(const void* in, int in_count, Handle in_type, int to, int in_tag, void* out,
                 int out_count, Handle out_type, int from, int out_tag, Handle comm, void* status) {
  return MpiCall(__func__, [&] {
    const std::shared_ptr<Comm> own = Comm::Of(comm);
    const Span input(in, to == TheAbi().null_process ? 0 : in_count, in_type);
    const Span output(out, from == TheAbi().null_process ? 0 : out_count, out_type);
    ReportAliases({input}, {output});
    SendAndReceive(own, input, to, in_tag, output, from, out_tag, status);
  });
}

int MPI_Sendrecv_replace(void* buffer, int count, Handle type, int to, int in_tag, int from,
                         int out_tag, Handle comm, void* status) {
  return MpiCall(__func__, [&] {
    const std::shared_ptr<Comm> own = Comm::Of(comm);
    const Span span(buffer, count, type);
    SendAndReceive(own, span, to, in_tag, span, from, out_tag, status);
  });
}

int MPI_Probe(int from, int tag, Handle comm, void* status) {
  return MpiCall(__func__, [&] { Probe(comm, from, tag, TransferMode::kProbe, status); });
}

int MPI_Iprobe(int from, int tag, Handle comm, int* flag, void* status) {
  return MpiCall(__func__, [&] {
    Out(flag) = Probe(comm, from, tag, TransferMode::kPoll, status) ? 1 : 0;
    if (*flag == 0) ThisRank().turns().AtPoll();
  });
}

int MPI_Get_count(const void* status, Handle type, int* count) {
  return MpiCall(__func__, [&] {
    const Datatype own = TypeOf(IdOf(type));
    const std::uint64_t extent = static_cast<std::uint64_t>(own.count) * own.basic->extent;
    const std::uint64_t bytes = BytesInStatus(status).value_or(0);
    Out(count) = 0;
    if (extent > 0)
      *count = bytes % extent == 0 && bytes / extent <= INT32_MAX ? static_cast<int>(bytes / extent)
                                                                  : MPI_UNDEFINED;
  });
}
}
// NOLINTEND(readability-identifier-naming, misc-use-internal-linkage)

}  // namespace ranktest::internal::mpi
