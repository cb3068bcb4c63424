#include "harness/libraries/mpi/collective.h"

#include <algorithm>

#include "harness/libraries/mpi/errors.h"
#include "harness/runner/rank/context.h"

namespace ranktest::internal::mpi {
namespace {

// The network works on these, and never on the program's own bytes.
struct Staged {
  std::string input;
  std::string result;
  std::optional<std::string> error;  // Under the lock of TheProgress(). It is empty for a success.
};

std::vector<TensorInfo> DescribeAll(const std::vector<Span>& spans) {
  std::vector<TensorInfo> tensors(spans.size());
  std::ranges::transform(spans, tensors.begin(), &Span::Describe);
  return tensors;
}

Transfer TransferOf(const Collective& collective, Staged& staged) {
  Transfer transfer{collective.pattern,
                    collective.root,
                    {},
                    {{staged.result.data(), staged.result.size()}},
                    collective.reduction};
  for (char* data = staged.input.data(); const Span& span : collective.inputs)
    transfer.inputs.push_back({std::exchange(data, data + span.bytes()), span.bytes()});
  return transfer;
}

}  // namespace

void Run(const std::shared_ptr<Comm>& comm, const Collective& collective,
         std::optional<void*> request) {
  const auto own = std::make_shared<Request>(comm, collective.kind);
  Call& call = own->call();
  call.peer = collective.root;
  call.inputs = DescribeAll(collective.shown_inputs);
  call.outputs = DescribeAll(collective.shown_outputs);
  call.reduce_op = collective.op;
  if (!collective.is_in_place) ReportAliases(collective.inputs, collective.outputs);
  ThisRank().turns().BeforeCall();

  const auto staged = std::make_shared<Staged>();
  staged->input = own->buffers().Read(collective.inputs);
  own->buffers().Expect(collective.outputs);
  std::size_t output_bytes = 0;
  for (const Span& span : collective.outputs) output_bytes += span.bytes();
  staged->result.resize(collective.result_bytes.value_or(output_bytes));
  call.bytes = staged->input.empty() ? output_bytes : staged->input.size();
  own->Begin(
      [staged] { return staged->error.has_value(); },
      [staged, conclude = collective.conclude, buffers = &own->buffers()] {
        if (const std::string error = staged->error.value_or(""); !error.empty())
          throw MpiError(MPI_ERR_OTHER, "has failed. " + error, "", false);
        buffers->Finish(conclude ? conclude(std::move(staged->result)) : std::move(staged->result));
        return EmptyStatus();
      });
  comm->StartCollective(TransferOf(collective, *staged), [staged](const std::string& error) {
    const std::scoped_lock lock(TheProgress().mutex);
    staged->error = error;
    TheProgress().changed.notify_all();
  });
  Request::WaitOrHold(own, request);
}

std::vector<std::vector<int>> ShareNumbers(const std::shared_ptr<Comm>& comm,
                                           const std::vector<int>& own) {
  std::vector all(static_cast<std::size_t>(comm->size()), own);
  const auto span_of = [](const std::vector<int>& numbers) {
    return Span(numbers.data(), std::ssize(numbers), HandleOf(MPI_INT));
  };
  Collective collective{CallKind::kBarrier, Exchange::kAllGather};
  collective.inputs = {span_of(own)};
  std::ranges::transform(all, std::back_inserter(collective.outputs), span_of);
  Run(comm, collective, std::nullopt);
  return all;
}

}  // namespace ranktest::internal::mpi
