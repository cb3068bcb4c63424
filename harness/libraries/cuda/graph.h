// A graph keeps work, and a launch of it puts that on streams of its own: one for each branch. So
// branches race as streams do.
#pragma once

#include <cuda_runtime_api.h>

#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "harness/emulator/gpu/own_gpus.h"

namespace ranktest::internal {

// What one call of the program puts on a stream.
struct StreamWork {
  cudaGraphNodeType type;
  // It may be called again and again, with the node's GPU current.
  std::function<void(const gpu::Stream&)> enqueue;
};

struct GraphNode {
  StreamWork work;
  std::vector<cudaGraphNode_t> leaders{};
  int gpu = CurrentGpu();
  // The stream from which it was captured, if any, and where that was made.
  std::string stream{};
  int stream_site = 0;
  cudaGraphNode_t handle = nullptr;
};

// Like CUDA's, it is not thread-safe. Its functions throw CudaError.
class Graph {
 public:
  Graph() = default;
  Graph(const Graph& other);
  Graph& operator=(const Graph&) = delete;
  ~Graph();

  cudaGraphNode_t Add(GraphNode node);
  void AddEdge(cudaGraphNode_t from, cudaGraphNode_t to);
  // In the order in which they were added.
  const std::vector<std::shared_ptr<GraphNode>>& nodes() const { return nodes_; }
  // Where that has the node.
  std::size_t PositionOf(cudaGraphNode_t node) const;

 private:
  std::vector<std::shared_ptr<GraphNode>> nodes_;  // Their handles rise.
};

// Thread-safe. Its functions throw CudaError.
class ExecutableGraph {
 public:
  explicit ExecutableGraph(const Graph& graph);
  ExecutableGraph(const ExecutableGraph&) = delete;
  ExecutableGraph& operator=(const ExecutableGraph&) = delete;
  ~ExecutableGraph();

  // It follows the stream, and the launch before.
  void Launch(const gpu::Stream& stream);
  // Takes the work of a graph of the same form, or else changes nothing.
  cudaGraphExecUpdateResultInfo Update(const Graph& graph);
  // `node` is one of the graph that it was made from.
  void SetWork(cudaGraphNode_t node, StreamWork work);

 private:
  struct Step {
    GraphNode node;
    std::vector<std::size_t> leaders;
    gpu::Stream branch{};
  };

  void Sort();
  void MakeBranches();

  std::mutex mutex_;
  std::vector<Step> steps_;         // As the graph has its nodes.
  std::vector<std::size_t> order_;  // Each comes after its leaders.
  std::vector<gpu::Stream> branches_;
  gpu::Event last_end_;
};

}  // namespace ranktest::internal
