#include "harness/libraries/torch/backend_adapter.h"

#include <utility>

#include "harness/runner/rank/context.h"

namespace ranktest::internal {
namespace {

using TensorLists = BackendAdapter::TensorLists;

// c10d's option structs share the names of their fields, and no base class.
template <typename Options>
Request MakeRequest(CallKind kind, Tensors inputs, Tensors outputs, const Options& opts) {
  Request request;
  request.kind = kind;
  request.inputs = std::move(inputs);
  request.outputs = std::move(outputs);
  request.timeout = opts.timeout;
  request.async = opts.asyncOp;
  if constexpr (requires { opts.reduceOp; }) request.reduce_op = opts.reduceOp;
  if constexpr (requires { opts.rootRank; }) request.peer = opts.rootRank;
  if constexpr (requires { opts.rootTensor; }) request.root_tensor = opts.rootTensor;
  if constexpr (requires { opts.sparseIndices; }) request.sparse_indices = opts.sparseIndices;
  if constexpr (requires { opts.device_ids; }) request.barrier = opts;
  return request;
}

template <typename Options>
Options OptionsOf(const Request& request) {
  Options opts;
  if constexpr (requires { opts.device_ids; }) opts = request.barrier;
  opts.timeout = request.timeout;
  opts.asyncOp = request.async;
  if constexpr (requires { opts.reduceOp; }) opts.reduceOp = request.reduce_op;
  if constexpr (requires { opts.rootRank; }) opts.rootRank = request.peer;
  if constexpr (requires { opts.rootTensor; }) opts.rootTensor = request.root_tensor;
  if constexpr (requires { opts.sparseIndices; }) opts.sparseIndices = request.sparse_indices;
  return opts;
}

Request WithLists(Request request, Tensors Request::* side, const TensorLists& lists) {
  for (const Tensors& list : lists) {
    request.list_sizes.push_back(list.size());
    (request.*side).insert((request.*side).end(), list.begin(), list.end());
  }
  return request;
}

TensorLists ListsOf(const Tensors& tensors, const std::vector<std::size_t>& sizes) {
  TensorLists lists;
  auto next = tensors.begin();
  for (const std::size_t size : sizes) {
    lists.emplace_back(next, next + static_cast<std::ptrdiff_t>(size));
    next += static_cast<std::ptrdiff_t>(size);
  }
  return lists;
}

Request MakeTransfer(CallKind kind, const Tensors& tensors, int peer, int tag) {
  Request request;
  request.kind = kind;
  request.inputs = tensors;
  request.peer = peer;
  request.tag = tag;
  return request;
}

// libtorch does not tell. An explicit instantiation may name a private member.
bool ReadCallbacks(c10::ivalue::Future& future);
template <auto Mutex, auto Callbacks>
struct FutureInsides {
  friend bool ReadCallbacks(c10::ivalue::Future& future) {
    const std::scoped_lock lock(future.*Mutex);
    return !(future.*Callbacks).empty();
  }
};
template struct FutureInsides<&c10::ivalue::Future::mutex_, &c10::ivalue::Future::callbacks_>;

}  // namespace

bool HasCallbacks(c10::ivalue::Future& future) { return ReadCallbacks(future); }

WorkPointer NoWork(WorkPointer work) {
  return !kNccl2 && ThisRank().spec().nccl_rules == RulesMode::kError ? WorkPointer()
                                                                      : std::move(work);
}

WorkPointer Forward(c10d::Backend& backend, Request request) {
  if (auto* const adapter = dynamic_cast<BackendAdapter*>(&backend))
    return adapter->Handle(std::move(request));
  using enum CallKind;
  Tensors& in = request.inputs;
  Tensors& out = request.outputs;
  const bool lists_in = request.kind == kScatter || request.kind == kReduceScatter;
  TensorLists lists = ListsOf(lists_in ? in : out, request.list_sizes);
  const auto peer = static_cast<int>(request.peer);
  switch (request.kind) {
    case kAllreduce:
      return backend.allreduce(in, OptionsOf<c10d::AllreduceOptions>(request));
    case kAllreduceCoalesced:
      return backend.allreduce_coalesced(in, OptionsOf<c10d::AllreduceCoalescedOptions>(request));
    case kAllreduceSparse:
      return backend.allreduce_sparse(in, OptionsOf<c10d::AllreduceOptions>(request));
    case kBroadcast:
      return backend.broadcast(in, OptionsOf<c10d::BroadcastOptions>(request));
    case kReduce:
      return backend.reduce(in, OptionsOf<c10d::ReduceOptions>(request));
    case kAllgather:
      return backend.allgather(lists, in, OptionsOf<c10d::AllgatherOptions>(request));
    case kAllgatherCoalesced:
      return backend.allgather_coalesced(lists, in, OptionsOf<c10d::AllgatherOptions>(request));
    case kAllgatherSingle:
      return backend._allgather_base(out[0], in[0], OptionsOf<c10d::AllgatherOptions>(request));
    case kAllgatherSingleCoalesced:
      return backend.allgather_into_tensor_coalesced(out, in,
                                                     OptionsOf<c10d::AllgatherOptions>(request));
    case kGather:
      return backend.gather(lists, in, OptionsOf<c10d::GatherOptions>(request));
#if RANKTEST_TORCH_2_14
    case kGatherSingle:
      return backend.gather_single(out[0], in[0], OptionsOf<c10d::GatherOptions>(request));
#endif
    case kScatter:
      return backend.scatter(out, lists, OptionsOf<c10d::ScatterOptions>(request));
    case kReduceScatter:
      return backend.reduce_scatter(out, lists, OptionsOf<c10d::ReduceScatterOptions>(request));
    case kReduceScatterSingle:
      return backend._reduce_scatter_base(out[0], in[0],
                                          OptionsOf<c10d::ReduceScatterOptions>(request));
    case kReduceScatterSingleCoalesced:
      return backend.reduce_scatter_tensor_coalesced(
          out, in, OptionsOf<c10d::ReduceScatterOptions>(request));
    case kAlltoall:
      return backend.alltoall(out, in, OptionsOf<c10d::AllToAllOptions>(request));
    case kAlltoallSingle:
      return backend.alltoall_base(out[0], in[0], request.output_splits, request.input_splits,
                                   OptionsOf<c10d::AllToAllOptions>(request));
    case kBarrier:
      return backend.barrier(OptionsOf<c10d::BarrierOptions>(request));
    case kMonitoredBarrier:
      backend.monitoredBarrier(OptionsOf<c10d::BarrierOptions>(request), request.wait_all_ranks);
      return {};
    case kSend:
      return backend.send(in, peer, request.tag);
    case kRecv:
      return backend.recv(in, peer, request.tag);
    case kRecvAnysource:
      return backend.recvAnysource(in, request.tag);
    default:
      C10_THROW_ERROR(Error,
                      c10::str("ranktest cannot pass ", CallName(request.kind), " to a backend"));
  }
}

BackendAdapter::BackendAdapter(BackendPointer inner)
    : Backend(inner->getRank(), inner->getSize()), inner_(std::move(inner)) {}

WorkPointer BackendAdapter::broadcast(Tensors& tensors, const c10d::BroadcastOptions& opts) {
  return Handle(MakeRequest(CallKind::kBroadcast, tensors, {}, opts));
}

WorkPointer BackendAdapter::allreduce(Tensors& tensors, const c10d::AllreduceOptions& opts) {
  return Handle(MakeRequest(CallKind::kAllreduce, tensors, {}, opts));
}

WorkPointer BackendAdapter::allreduce_sparse(Tensors& tensors, const c10d::AllreduceOptions& opts) {
  return Handle(MakeRequest(CallKind::kAllreduceSparse, tensors, {}, opts));
}

WorkPointer BackendAdapter::allreduce_coalesced(Tensors& tensors,
                                                const c10d::AllreduceCoalescedOptions& opts) {
  return Handle(MakeRequest(CallKind::kAllreduceCoalesced, tensors, {}, opts));
}

WorkPointer BackendAdapter::reduce(Tensors& tensors, const c10d::ReduceOptions& opts) {
  return Handle(MakeRequest(CallKind::kReduce, tensors, {}, opts));
}

WorkPointer BackendAdapter::allgather(TensorLists& outputs, Tensors& inputs,
                                      const c10d::AllgatherOptions& opts) {
  return Handle(
      WithLists(MakeRequest(CallKind::kAllgather, inputs, {}, opts), &Request::outputs, outputs));
}

WorkPointer BackendAdapter::_allgather_base(at::Tensor& output, at::Tensor& input,
                                            const c10d::AllgatherOptions& opts) {
  return Handle(MakeRequest(CallKind::kAllgatherSingle, {input}, {output}, opts));
}

WorkPointer BackendAdapter::allgather_coalesced(TensorLists& outputs, Tensors& inputs,
                                                const c10d::AllgatherOptions& opts) {
  return Handle(WithLists(MakeRequest(CallKind::kAllgatherCoalesced, inputs, {}, opts),
                          &Request::outputs, outputs));
}

WorkPointer BackendAdapter::allgather_into_tensor_coalesced(Tensors& outputs, Tensors& inputs,
                                                            const c10d::AllgatherOptions& opts) {
  return Handle(MakeRequest(CallKind::kAllgatherSingleCoalesced, inputs, outputs, opts));
}

WorkPointer BackendAdapter::gather(TensorLists& outputs, Tensors& inputs,
                                   const c10d::GatherOptions& opts) {
  return Handle(
      WithLists(MakeRequest(CallKind::kGather, inputs, {}, opts), &Request::outputs, outputs));
}

#if RANKTEST_TORCH_2_14
WorkPointer BackendAdapter::gather_single(at::Tensor& output, at::Tensor& input,
                                          const c10d::GatherOptions& opts) {
  return Handle(MakeRequest(CallKind::kGatherSingle, {input}, {output}, opts));
}
#endif

WorkPointer BackendAdapter::scatter(Tensors& outputs, TensorLists& inputs,
                                    const c10d::ScatterOptions& opts) {
  return Handle(
      WithLists(MakeRequest(CallKind::kScatter, {}, outputs, opts), &Request::inputs, inputs));
}

WorkPointer BackendAdapter::reduce_scatter(Tensors& outputs, TensorLists& inputs,
                                           const c10d::ReduceScatterOptions& opts) {
  return Handle(WithLists(MakeRequest(CallKind::kReduceScatter, {}, outputs, opts),
                          &Request::inputs, inputs));
}

WorkPointer BackendAdapter::_reduce_scatter_base(at::Tensor& output, at::Tensor& input,
                                                 const c10d::ReduceScatterOptions& opts) {
  return Handle(MakeRequest(CallKind::kReduceScatterSingle, {input}, {output}, opts));
}

WorkPointer BackendAdapter::reduce_scatter_tensor_coalesced(
    Tensors& outputs, Tensors& inputs, const c10d::ReduceScatterOptions& opts) {
  return Handle(MakeRequest(CallKind::kReduceScatterSingleCoalesced, inputs, outputs, opts));
}

WorkPointer BackendAdapter::alltoall_base(at::Tensor& output, at::Tensor& input,
                                          std::vector<std::int64_t>& output_splits,
                                          std::vector<std::int64_t>& input_splits,
                                          const c10d::AllToAllOptions& opts) {
  Request request = MakeRequest(CallKind::kAlltoallSingle, {input}, {output}, opts);
  request.input_splits = input_splits;
  request.output_splits = output_splits;
  return Handle(std::move(request));
}

WorkPointer BackendAdapter::alltoall(Tensors& outputs, Tensors& inputs,
                                     const c10d::AllToAllOptions& opts) {
  return Handle(MakeRequest(CallKind::kAlltoall, inputs, outputs, opts));
}

WorkPointer BackendAdapter::send(Tensors& tensors, int destination, int tag) {
  return Handle(MakeTransfer(CallKind::kSend, tensors, destination, tag));
}

WorkPointer BackendAdapter::recv(Tensors& tensors, int source, int tag) {
  return Handle(MakeTransfer(CallKind::kRecv, tensors, source, tag));
}

WorkPointer BackendAdapter::recvAnysource(Tensors& tensors, int tag) {
  return Handle(MakeTransfer(CallKind::kRecvAnysource, tensors, -1, tag));
}

WorkPointer BackendAdapter::barrier(const c10d::BarrierOptions& opts) {
  return Handle(MakeRequest(CallKind::kBarrier, {}, {}, opts));
}

void BackendAdapter::monitoredBarrier(const c10d::BarrierOptions& opts, bool wait_all_ranks) {
  Request request = MakeRequest(CallKind::kMonitoredBarrier, {}, {}, opts);
  request.wait_all_ranks = wait_all_ranks;
  Handle(std::move(request));
}

}  // namespace ranktest::internal
