// MPI's collectives: which buffers each member has.

#include "harness/libraries/mpi/collective.h"
#include "harness/libraries/mpi/errors.h"

namespace ranktest::internal::mpi {
namespace {

// A buffer with a part for each member. They follow each other unless it has `offsets`.
struct Parts {
  Parts(const void* given, int each, Handle given_type)
      : buffer(given), type(given_type), count(each) {}
  Parts(const void* given, const int* given_counts, const int* given_offsets, Handle given_type)
      : buffer(given), type(given_type), counts(given_counts), offsets(given_offsets) {}

  std::vector<Span> Of(const Comm& comm) const {
    std::vector<Span> spans;
    std::int64_t offset = 0;
    for (int member = 0; member < comm.size(); ++member) {
      const int own = count ? *count : (&Out(counts))[member];
      spans.emplace_back(buffer, own, type, offsets != nullptr ? offsets[member] : offset);
      offset += own;
    }
    return spans;
  }

  const void* buffer;
  Handle type;
  std::optional<int> count;
  const int* counts = nullptr;
  const int* offsets = nullptr;
};

// One member's part, which may be MPI_IN_PLACE.
struct Part {
  const void* buffer;
  int count;
  Handle type;
};

bool IsRoot(const Comm& comm, int root) {
  if (root >= 0 && root < comm.size()) return root == comm.index();
  throw MpiError(MPI_ERR_ROOT, "was given root " + std::to_string(root) +
                                   ", and its communicator has " +
                                   Count(static_cast<std::uint64_t>(comm.size()), "rank"));
}

const Span& OwnOf(const std::vector<Span>& parts, const Comm& comm) {
  return parts.at(static_cast<std::size_t>(comm.index()));
}

// The supervisor compares what goes between two members, and this what stays with one.
void RequireSame(const Span& sent, const Span& received) {
  const TensorInfo from = sent.Describe();
  const TensorInfo to = received.Describe();
  if (from == to) return;
  throw MpiError(MPI_ERR_COUNT,
                 "sends " + std::to_string(sent.count) + " " + from.dtype +
                     " to its own rank, and expects " + std::to_string(received.count) + " " +
                     to.dtype + " from it",
                 "Both counts are of one rank's part, and not of the whole buffer.");
}

Collective Barrier(const Comm& /*comm*/) { return {CallKind::kBarrier, Exchange::kAllGather}; }

Collective Broadcast(const Comm& comm, const Part& part, int root) {
  const Span span(part.buffer, part.count, part.type);
  Collective collective{CallKind::kBroadcast, Exchange::kBroadcast, root};
  (IsRoot(comm, root) ? collective.inputs : collective.outputs) = collective.shown_inputs = {span};
  return collective;
}

// Without a root, all members get the result.
Collective Gather(const Comm& comm, const Part& in, const Parts& out,
                  std::optional<int> root = std::nullopt) {
  const std::vector<Span> outputs =
      !root || IsRoot(comm, *root) ? out.Of(comm) : std::vector<Span>();
  const bool in_place = IsInPlace(in.buffer) && !outputs.empty();
  const Span input = in_place ? OwnOf(outputs, comm) : Span(in.buffer, in.count, in.type);
  if (!outputs.empty()) RequireSame(input, OwnOf(outputs, comm));
  return {root ? CallKind::kGather : CallKind::kAllgather,
          root ? Exchange::kGather : Exchange::kAllGather,
          root.value_or(-1),
          {input},
          outputs,
          in_place};
}

Collective Scatter(const Comm& comm, const Parts& in, const Part& out, int root) {
  const std::vector<Span> inputs = IsRoot(comm, root) ? in.Of(comm) : std::vector<Span>();
  const bool in_place = IsInPlace(out.buffer) && !inputs.empty();
  const Span output = in_place ? OwnOf(inputs, comm) : Span(out.buffer, out.count, out.type);
  if (!inputs.empty()) RequireSame(OwnOf(inputs, comm), output);
  Collective collective{CallKind::kScatter, Exchange::kScatter, root, inputs, {output}};
  collective.result_bytes = output.bytes();
  if (in_place) collective.outputs.clear();
  return collective;
}

Collective AllToAll(const Comm& comm, const Parts& in, const Parts& out) {
  const bool in_place = IsInPlace(in.buffer);
  Collective collective{CallKind::kAlltoall,
                        Exchange::kAllToAll,
                        -1,
                        (in_place ? out : in).Of(comm),
                        out.Of(comm),
                        in_place};
  RequireSame(OwnOf(collective.inputs, comm), OwnOf(collective.outputs, comm));
  return collective;
}

// For what the communicator cannot combine: the member gets the inputs of all, combines those of
// the first `members`, and keeps the bytes from `offset` on.
void CombineHere(const Comm& comm, const Combiner& combiner, int members, std::size_t offset,
                 Collective& collective) {
  std::size_t each = 0;
  for (const Span& span : collective.inputs) each += span.bytes();
  const bool has_root = collective.root >= 0;
  collective.pattern = has_root ? Exchange::kGather : Exchange::kAllGather;
  if (has_root && collective.root != comm.index()) return;
  collective.result_bytes = each * static_cast<std::size_t>(comm.size());
  collective.conclude = [=, apply = combiner.apply](const std::string& all) {
    std::string total = all.substr(0, each);
    for (std::size_t member = 1; std::cmp_less(member, members); ++member) {
      std::string next = all.substr(member * each, each);
      apply(total, next);
      total = std::move(next);
    }
    return total.substr(offset);
  };
}

// With `prefix`, it is a scan of so many members.
Collective Reduce(const Comm& comm, const void* in, const Part& out, Handle op,
                  std::optional<int> root, std::optional<int> prefix = std::nullopt) {
  const bool has_buffer = !root || IsRoot(comm, *root);
  const bool in_place = IsInPlace(in) && has_buffer;
  Collective collective{root ? CallKind::kReduce : CallKind::kAllreduce,
                        root ? Exchange::kReduce : Exchange::kAllReduce,
                        root.value_or(-1),
                        {Span(in_place ? out.buffer : in, out.count, out.type)},
                        {},
                        in_place};
  if (has_buffer && prefix != 0) collective.outputs = {Span(out.buffer, out.count, out.type)};
  const Combiner combiner(op, out.type);
  collective.op = combiner.name;
  if (combiner.reduction && !prefix) {
    collective.reduction = *combiner.reduction;
  } else {
    CombineHere(comm, combiner, prefix.value_or(comm.size()), 0, collective);
  }
  return collective;
}

Collective ReduceScatter(const Comm& comm, Parts in, void* out, Handle op) {
  const bool in_place = IsInPlace(in.buffer);
  if (in_place) in.buffer = out;
  Collective collective{
      CallKind::kReduceScatter, Exchange::kReduceScatter, -1, in.Of(comm), {}, in_place};
  const Span& own = OwnOf(collective.inputs, comm);
  collective.outputs = {Span(out, in.count ? *in.count : in.counts[comm.index()], in.type)};
  const Combiner combiner(op, in.type);
  collective.op = combiner.name;
  if (combiner.reduction) {
    collective.reduction = *combiner.reduction;
  } else {
    CombineHere(comm, combiner, comm.size(), own.address - collective.inputs.front().address,
                collective);
  }
  return collective;
}

int Communicate(const char* name, Handle comm, std::optional<void*> request,
                const std::function<Collective(const Comm&)>& describe) {
  return MpiCall(name, [&] {
    const std::shared_ptr<Comm> own = Comm::Of(comm);
    Run(own, describe(*own), request);
  });
}

}  // namespace

// The two forms of a collective. Its parameters come last, without the communicator.
#define RANKTEST_COLLECTIVE(blocking, nonblocking, description, ...)                              \
  int blocking(__VA_ARGS__ __VA_OPT__(, ) Handle handle) {                                        \
    return Communicate(__func__, handle, std::nullopt,                                            \
                       [&](const Comm& comm) { return description; });                            \
  }                                                                                               \
  int nonblocking(__VA_ARGS__ __VA_OPT__(, ) Handle handle, void* request) {                      \
    return Communicate(__func__, handle, request, [&](const Comm& comm) { return description; }); \
  }

// NOLINTBEGIN(readability-identifier-naming, misc-use-internal-linkage)
extern "C" {

RANKTEST_COLLECTIVE(MPI_Barrier, MPI_Ibarrier, Barrier(comm))

RANKTEST_COLLECTIVE(MPI_Bcast, MPI_Ibcast, Broadcast(comm, {buffer, count, type}, root),
                    void* buffer, int count, Handle type, int root)

RANKTEST_COLLECTIVE(MPI_Reduce, MPI_Ireduce, Reduce(comm, in, {out, count, type}, op, root),
                    const void* in, void* out, int count, Handle type, Handle op, int root)

RANKTEST_COLLECTIVE(MPI_Allreduce, MPI_Iallreduce, Reduce(comm, in, {out, count, type}, op, {}),
                    const void* in, void* out, int count, Handle type, Handle op)

RANKTEST_COLLECTIVE(MPI_Scan, MPI_Iscan,
                    Reduce(comm, in, {out, count, type}, op, {}, comm.index() + 1), const void* in,
                    void* out, int count, Handle type, Handle op)

RANKTEST_COLLECTIVE(MPI_Exscan, MPI_Iexscan,
                    Reduce(comm, in, {out, count, type}, op, {}, comm.index()), const void* in,
                    void* out, int count, Handle type, Handle op)

RANKTEST_COLLECTIVE(MPI_Reduce_scatter_block, MPI_Ireduce_scatter_block,
                    ReduceScatter(comm, {in, count, type}, out, op), const void* in, void* out,
                    int count, Handle type, Handle op)

RANKTEST_COLLECTIVE(MPI_Reduce_scatter, MPI_Ireduce_scatter,
                    ReduceScatter(comm, {in, counts, nullptr, type}, out, op), const void* in,
                    void* out, const int* counts, Handle type, Handle op)

RANKTEST_COLLECTIVE(MPI_Gather, MPI_Igather,
                    Gather(comm, {in, in_count, in_type}, {out, out_count, out_type}, root),
                    const void* in, int in_count, Handle in_type, void* out, int out_count,
                    Handle out_type, int root)

RANKTEST_COLLECTIVE(MPI_Gatherv, MPI_Igatherv,
                    Gather(comm, {in, in_count, in_type}, {out, counts, offsets, out_type}, root),
                    const void* in, int in_count, Handle in_type, void* out, const int* counts,
                    const int* offsets, Handle out_type, int root)

RANKTEST_COLLECTIVE(MPI_Allgather, MPI_Iallgather,
                    Gather(comm, {in, in_count, in_type}, {out, out_count, out_type}),
                    const void* in, int in_count, Handle in_type, void* out, int out_count,
                    Handle out_type)

RANKTEST_COLLECTIVE(MPI_Allgatherv, MPI_Iallgatherv,
                    Gather(comm, {in, in_count, in_type}, {out, counts, offsets, out_type}),
                    const void* in, int in_count, Handle in_type, void* out, const int* counts,
                    const int* offsets, Handle out_type)

RANKTEST_COLLECTIVE(MPI_Scatter, MPI_Iscatter,
                    Scatter(comm, {in, in_count, in_type}, {out, out_count, out_type}, root),
                    const void* in, int in_count, Handle in_type, void* out, int out_count,
                    Handle out_type, int root)

RANKTEST_COLLECTIVE(MPI_Scatterv, MPI_Iscatterv,
                    Scatter(comm, {in, counts, offsets, in_type}, {out, out_count, out_type}, root),
                    const void* in, const int* counts, const int* offsets, Handle in_type,
                    void* out, int out_count, Handle out_type, int root)

RANKTEST_COLLECTIVE(MPI_Alltoall, MPI_Ialltoall,
                    AllToAll(comm, {in, in_count, in_type}, {out, out_count, out_type}),
                    const void* in, int in_count, Handle in_type, void* out, int out_count,
                    Handle out_type)

RANKTEST_COLLECTIVE(MPI_Alltoallv, MPI_Ialltoallv,
                    AllToAll(comm, {in, in_counts, in_offsets, in_type},
                             {out, out_counts, out_offsets, out_type}),
                    const void* in, const int* in_counts, const int* in_offsets, Handle in_type,
                    void* out, const int* out_counts, const int* out_offsets, Handle out_type)
}
// NOLINTEND(readability-identifier-naming, misc-use-internal-linkage)
#undef RANKTEST_COLLECTIVE

}  // namespace ranktest::internal::mpi
