// The CUDA runtime's functions that capture, build and launch graphs.

#include "harness/libraries/cuda/capture.h"
#include "harness/libraries/cuda/copies.h"
#include "harness/libraries/cuda/handles.h"
#include "harness/libraries/cuda/streams.h"

namespace ranktest::internal {
namespace {

StreamWork WorkFor(const cudaKernelNodeParams& given) {
  Require(given.extra == nullptr, cudaErrorNotSupported, "arguments in `extra` are not emulated");
  return WorkOf([&](cudaStream_t stream) {
    return cudaLaunchKernel(given.func, given.gridDim, given.blockDim, given.kernelParams,
                            given.sharedMemBytes, stream);
  });
}

StreamWork WorkFor(const cudaMemcpy3DParms& given) {
  return WorkOf([&](cudaStream_t stream) { return cudaMemcpy3DAsync(&given, stream); });
}

StreamWork WorkFor(const cudaMemsetParams& given) {
  return WorkOf([&](cudaStream_t stream) { return SetElements(given, stream); });
}

StreamWork WorkFor(const cudaHostNodeParams& given) {
  return WorkOf(
      [&](cudaStream_t stream) { return cudaLaunchHostFunc(stream, given.fn, given.userData); });
}

// It has a pool of its own, which says who may use the memory.
StreamWork WorkFor(cudaMemAllocNodeParams& given) {
  return WorkOf([&](cudaStream_t stream) {
    cudaMemPool_t pool = nullptr;
    cudaError_t error = cudaMemPoolCreate(&pool, &given.poolProps);
    if (error != cudaSuccess) return error;
    if (given.accessDescCount > 0)
      error = cudaMemPoolSetAccess(pool, given.accessDescs, given.accessDescCount);
    if (error == cudaSuccess)
      error = cudaMallocFromPoolAsync(&given.dptr, given.bytesize, pool, stream);
    cudaMemPoolDestroy(pool);
    return error;
  });
}

struct NewNode {
  const char* op;
  cudaGraphNode_t* node;
  cudaGraph_t graph;
  const cudaGraphNode_t* leaders;
  std::size_t count;

  cudaError_t With(const std::function<StreamWork()>& work) const {
    return CudaCall(op, [&] {
      Require(leaders != nullptr || count == 0, cudaErrorInvalidValue,
              "the list of dependencies is null");
      cudaGraphNode_t& added = Out(node);
      added = ObjectOf<Graph>(graph)->Add({work(), {leaders, leaders + count}});
    });
  }
  template <typename Parameters>
  cudaError_t For(Parameters* given) const {
    return With([&] { return WorkFor(Out(given)); });
  }
};

template <typename Parameters>
cudaError_t SetNode(const char* op, cudaGraphNode_t handle, const Parameters* given) {
  return CudaCall(op, [&] {
    const auto node = ObjectOf<GraphNode>(handle);
    StreamWork work = WorkFor(Out(given));
    Require(work.type == node->work.type, cudaErrorInvalidValue, "the node is of another type");
    node->work = std::move(work);
  });
}

template <typename Parameters>
cudaError_t SetNode(const char* op, cudaGraphExec_t executable, cudaGraphNode_t node,
                    const Parameters* given) {
  return CudaCall(
      op, [&] { ObjectOf<ExecutableGraph>(executable)->SetWork(node, WorkFor(Out(given))); });
}

void RequireMode(cudaStreamCaptureMode mode) {
  Require(static_cast<unsigned>(mode) <= cudaStreamCaptureModeRelaxed, cudaErrorInvalidValue,
          "there is no such mode");
}

}  // namespace
}  // namespace ranktest::internal

using namespace ranktest::internal;  // NOLINT(google-build-using-namespace)

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
  return CudaCall(__func__, [&] {
    RequireMode(mode);
    BeginCapture(StreamOf(stream), mode);
  });
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  return CudaCall(__func__, [&] {
    if (graph != nullptr) *graph = nullptr;
    cudaGraph_t made = EndCapture(StreamOf(stream));
    if (graph == nullptr) return DestroyHandle<Graph>(made);
    *graph = made;
  });
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  return CudaCall(__func__, [&] { Out(status) = InfoOfCapture(StreamOf(stream)).status; });
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus* status,
                                     unsigned long long* id, cudaGraph_t* graph,
                                     const cudaGraphNode_t** leaders,
                                     const cudaGraphEdgeData** edges, size_t* count) {
  return CudaCall(__func__, [&] {
    const CaptureInfo info = InfoOfCapture(StreamOf(stream));
    Out(status) = info.status;
    if (info.status != cudaStreamCaptureStatusActive) return;
    if (id != nullptr) *id = gpu::AddressOf(info.graph);
    if (graph != nullptr) *graph = info.graph;
    if (leaders != nullptr) *leaders = info.leaders->data();
    if (edges != nullptr) *edges = nullptr;
    if (count != nullptr) *count = info.leaders->size();
  });
}

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  return CudaCall(__func__, [&] {
    RequireMode(Out(mode));
    std::swap(*mode, CaptureModeOfThread());
  });
}

cudaError_t cudaGraphCreate(cudaGraph_t* graph, unsigned flags) {
  return CudaCall(__func__, [&] {
    Require(flags == 0, cudaErrorInvalidValue, "the flags must be 0");
    Out(graph) = NewHandle<cudaGraph_t>(std::make_shared<Graph>());
  });
}

cudaError_t cudaGraphClone(cudaGraph_t* clone, cudaGraph_t graph) {
  return CudaCall(__func__, [&] {
    Out(clone) = NewHandle<cudaGraph_t>(std::make_shared<Graph>(*ObjectOf<Graph>(graph)));
  });
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  return CudaCall(__func__, [&] { DestroyHandle<Graph>(graph); });
}

cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t* nodes, size_t* count) {
  return CudaCall(__func__, [&] {
    const auto own = ObjectOf<Graph>(graph);
    const std::size_t room = nodes == nullptr ? 0 : Out(count);
    for (std::size_t i = 0; i < room; ++i)
      nodes[i] = i < own->nodes().size() ? own->nodes()[i]->handle : nullptr;
    Out(count) = nodes == nullptr ? own->nodes().size() : std::min(room, own->nodes().size());
  });
}

cudaError_t cudaGraphNodeGetType(cudaGraphNode_t node, cudaGraphNodeType* type) {
  return CudaCall(__func__, [&] { Out(type) = ObjectOf<GraphNode>(node)->work.type; });
}

cudaError_t cudaGraphAddEmptyNode(cudaGraphNode_t* node, cudaGraph_t graph,
                                  const cudaGraphNode_t* leaders, size_t count) {
  return NewNode{__func__, node, graph, leaders, count}.With(
      [] { return StreamWork{cudaGraphNodeTypeEmpty, [](const gpu::Stream& /*branch*/) {}}; });
}

#define RANKTEST_NODE_FUNCTIONS(Kind, Parameters)                                                  \
  cudaError_t cudaGraphAdd##Kind##Node(cudaGraphNode_t* node, cudaGraph_t graph,                   \
                                       const cudaGraphNode_t* leaders, size_t count,               \
                                       const Parameters* given) {                                  \
    return NewNode{__func__, node, graph, leaders, count}.For(given);                              \
  }                                                                                                \
  cudaError_t cudaGraph##Kind##NodeSetParams(cudaGraphNode_t node, const Parameters* given) {      \
    return SetNode(__func__, node, given);                                                         \
  }                                                                                                \
  cudaError_t cudaGraphExec##Kind##NodeSetParams(cudaGraphExec_t executable, cudaGraphNode_t node, \
                                                 const Parameters* given) {                        \
    return SetNode(__func__, executable, node, given);                                             \
  }
RANKTEST_NODE_FUNCTIONS(Kernel, cudaKernelNodeParams)
RANKTEST_NODE_FUNCTIONS(Memcpy, cudaMemcpy3DParms)
RANKTEST_NODE_FUNCTIONS(Memset, cudaMemsetParams)
RANKTEST_NODE_FUNCTIONS(Host, cudaHostNodeParams)
#undef RANKTEST_NODE_FUNCTIONS

cudaError_t cudaGraphAddMemcpyNode1D(cudaGraphNode_t* node, cudaGraph_t graph,
                                     const cudaGraphNode_t* leaders, size_t count, void* to,
                                     const void* from, size_t bytes, cudaMemcpyKind kind) {
  return NewNode{__func__, node, graph, leaders, count}.With([&] {
    return WorkOf(
        [&](cudaStream_t stream) { return cudaMemcpyAsync(to, from, bytes, kind, stream); });
  });
}

cudaError_t cudaGraphAddChildGraphNode(cudaGraphNode_t* node, cudaGraph_t graph,
                                       const cudaGraphNode_t* leaders, size_t count,
                                       cudaGraph_t child) {
  return NewNode{__func__, node, graph, leaders, count}.With([&] {
    return StreamWork{cudaGraphNodeTypeGraph,
                      [own = std::make_shared<ExecutableGraph>(*ObjectOf<Graph>(child))](
                          const gpu::Stream& branch) { own->Launch(branch); }};
  });
}

cudaError_t cudaGraphAddEventRecordNode(cudaGraphNode_t* node, cudaGraph_t graph,
                                        const cudaGraphNode_t* leaders, size_t count,
                                        cudaEvent_t event) {
  return NewNode{__func__, node, graph, leaders, count}.With([&] {
    return WorkOf([&](cudaStream_t stream) {
      return cudaEventRecordWithFlags(event, stream, cudaEventRecordExternal);
    });
  });
}

cudaError_t cudaGraphAddEventWaitNode(cudaGraphNode_t* node, cudaGraph_t graph,
                                      const cudaGraphNode_t* leaders, size_t count,
                                      cudaEvent_t event) {
  return NewNode{__func__, node, graph, leaders, count}.With([&] {
    return WorkOf([&](cudaStream_t stream) {
      return cudaStreamWaitEvent(stream, event, cudaEventWaitExternal);
    });
  });
}

cudaError_t cudaGraphAddMemAllocNode(cudaGraphNode_t* node, cudaGraph_t graph,
                                     const cudaGraphNode_t* leaders, size_t count,
                                     cudaMemAllocNodeParams* given) {
  return NewNode{__func__, node, graph, leaders, count}.For(given);
}

cudaError_t cudaGraphAddMemFreeNode(cudaGraphNode_t* node, cudaGraph_t graph,
                                    const cudaGraphNode_t* leaders, size_t count, void* pointer) {
  return NewNode{__func__, node, graph, leaders, count}.With(
      [&] { return WorkOf([&](cudaStream_t stream) { return cudaFreeAsync(pointer, stream); }); });
}

// CUDA 12 has the same name for a function whose count stands in the place of `edges`.
cudaError_t cudaGraphAddDependencies(cudaGraph_t graph, const cudaGraphNode_t* from,
                                     const cudaGraphNode_t* to, const cudaGraphEdgeData* edges,
                                     size_t count) {
  constexpr std::uintptr_t kLowestPointer = 1 << 20;
  return CudaCall(__func__, [&] {
    const auto own = ObjectOf<Graph>(graph);
    if (edges != nullptr && gpu::AddressOf(edges) < kLowestPointer) count = gpu::AddressOf(edges);
    for (std::size_t i = 0; from != nullptr && to != nullptr && i < count; ++i)
      own->AddEdge(from[i], to[i]);
  });
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* executable, cudaGraph_t graph,
                                 unsigned long long /*flags*/) {
  return CudaCall(__func__, [&] {
    Out(executable) =
        NewHandle<cudaGraphExec_t>(std::make_shared<ExecutableGraph>(*ObjectOf<Graph>(graph)));
  });
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* executable, cudaGraph_t graph,
                                          unsigned long long flags) {
  return cudaGraphInstantiate(executable, graph, flags);
}

cudaError_t cudaGraphExecUpdate(cudaGraphExec_t executable, cudaGraph_t graph,
                                cudaGraphExecUpdateResultInfo* result) {
  return CudaCall(__func__, [&] {
    cudaGraphExecUpdateResultInfo& info = Out(result);
    info = ObjectOf<ExecutableGraph>(executable)->Update(*ObjectOf<Graph>(graph));
    Require(info.result == cudaGraphExecUpdateSuccess, cudaErrorGraphExecUpdateFailure,
            "the new graph has other nodes or edges than the one that was instantiated");
  });
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) {
  return CudaCall(__func__, [&] { DestroyHandle<ExecutableGraph>(executable); });
}

cudaError_t cudaGraphUpload(cudaGraphExec_t executable, cudaStream_t stream) {
  return CudaCall(__func__, [&] {
    ObjectOf<ExecutableGraph>(executable);
    RequireNoCaptureOf(StreamOf(stream));
  });
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
  return CudaCall(__func__, [&] {
    const gpu::Stream own = StreamOf(stream);
    RequireNoCaptureOf(own);
    ObjectOf<ExecutableGraph>(executable)->Launch(own);
  });
}
