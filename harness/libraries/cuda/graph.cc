#include "harness/libraries/cuda/graph.h"

#include <algorithm>
#include <set>

#include "harness/libraries/cuda/handles.h"

namespace ranktest::internal {
namespace {

std::vector<std::size_t> LeadersIn(const Graph& graph, const GraphNode& node) {
  std::set<std::size_t> positions;
  for (cudaGraphNode_t leader : node.leaders) positions.insert(graph.PositionOf(leader));
  return {positions.begin(), positions.end()};
}

}  // namespace

Graph::Graph(const Graph& other) {
  for (const auto& node : other.nodes_) {
    GraphNode copy = *node;
    copy.leaders.clear();
    Add(std::move(copy));
  }
  for (std::size_t i = 0; i < nodes_.size(); ++i) {
    for (const std::size_t leader : LeadersIn(other, *other.nodes_[i]))
      nodes_[i]->leaders.push_back(nodes_[leader]->handle);
  }
}

Graph::~Graph() {
  for (const auto& node : nodes_) CudaHandles<GraphNode>::Get().Take(gpu::AddressOf(node->handle));
}

cudaGraphNode_t Graph::Add(GraphNode node) {
  LeadersIn(*this, node);
  const auto& own = nodes_.emplace_back(std::make_shared<GraphNode>(std::move(node)));
  return own->handle = NewHandle<cudaGraphNode_t>(own);
}

void Graph::AddEdge(cudaGraphNode_t from, cudaGraphNode_t to) {
  std::vector<cudaGraphNode_t>& leaders = nodes_[PositionOf(to)]->leaders;
  Require(PositionOf(from) != PositionOf(to) && std::ranges::count(leaders, from) == 0,
          cudaErrorInvalidValue,
          "the graph has that edge already, or it leads from a node to itself");
  leaders.push_back(from);
}

std::size_t Graph::PositionOf(cudaGraphNode_t node) const {
  const auto found = std::ranges::lower_bound(nodes_, node, {}, &GraphNode::handle);
  Require(found != nodes_.end() && (*found)->handle == node, cudaErrorInvalidValue,
          "a node is not one of this graph");
  return static_cast<std::size_t>(found - nodes_.begin());
}

ExecutableGraph::ExecutableGraph(const Graph& graph) {
  for (const auto& node : graph.nodes()) steps_.push_back({*node, LeadersIn(graph, *node)});
  Sort();
  MakeBranches();
}

ExecutableGraph::~ExecutableGraph() {
  for (const gpu::Stream& branch : branches_) TheGpus().DestroyStream(branch);
}

// As far as it can be, the order stays that of the program's calls. NCCL's calls depend on it.
void ExecutableGraph::Sort() {
  std::vector<std::vector<std::size_t>> followers(steps_.size());
  std::vector<std::size_t> open_leaders;
  std::set<std::size_t> ready;
  for (std::size_t i = 0; i < steps_.size(); ++i) {
    for (const std::size_t leader : steps_[i].leaders) followers[leader].push_back(i);
    if (open_leaders.emplace_back(steps_[i].leaders.size()) == 0) ready.insert(i);
  }
  while (!ready.empty()) {
    for (const std::size_t follower :
         followers[order_.emplace_back(ready.extract(ready.begin()).value())]) {
      if (--open_leaders[follower] == 0) ready.insert(follower);
    }
  }
  Require(order_.size() == steps_.size(), cudaErrorInvalidValue, "the graph has a cycle");
}

// A node goes on with the branch of a leader, so no two are in an order that the graph lacks.
void ExecutableGraph::MakeBranches() {
  std::vector<bool> ends_branch(steps_.size(), true);
  for (const std::size_t i : order_) {
    Step& step = steps_[i];
    const GraphNode& node = step.node;
    const auto leader = std::ranges::find_if(step.leaders, [&](std::size_t other) {
      return ends_branch[other] && steps_[other].node.gpu == node.gpu &&
             steps_[other].node.stream == node.stream;
    });
    if (leader != step.leaders.end()) {
      ends_branch[*leader] = false;
      step.branch = steps_[*leader].branch;
      continue;
    }
    const std::string name =
        node.stream.empty() ? "branch " + std::to_string(branches_.size() + 1) : node.stream;
    step.branch = branches_.emplace_back(TheGpus().CreateStream(
        {node.gpu, gpu::StreamInfo::Kind::kNonBlocking, 0, "the graph's " + name}));
    step.branch->timeline->site = node.stream_site;
  }
}

void ExecutableGraph::Launch(const gpu::Stream& stream) {
  const std::scoped_lock lock(mutex_);
  gpu::Machine& gpus = TheGpus();
  gpus.StreamWaits(stream, last_end_);
  const gpu::Event start = gpus.Record(stream);
  std::vector<gpu::Event> ends(steps_.size());
  const int current = CurrentGpu();
  std::exception_ptr error;
  for (const std::size_t i : order_) {
    const Step& step = steps_[i];
    if (step.leaders.empty()) gpus.StreamWaits(step.branch, start);
    for (const std::size_t leader : step.leaders) {
      if (steps_[leader].branch != step.branch) gpus.StreamWaits(step.branch, ends[leader]);
    }
    CurrentGpu() = step.node.gpu;
    try {
      step.node.work.enqueue(step.branch);
    } catch (const std::exception&) {
      if (!error) error = std::current_exception();
    }
    ends[i] = gpus.Record(step.branch);
  }
  CurrentGpu() = current;
  for (const gpu::Stream& branch : branches_) gpus.StreamWaits(stream, gpus.Record(branch));
  last_end_ = gpus.Record(stream);
  if (error) std::rethrow_exception(error);
}

cudaGraphExecUpdateResultInfo ExecutableGraph::Update(const Graph& graph) {
  const std::scoped_lock lock(mutex_);
  if (graph.nodes().size() != steps_.size())
    return {cudaGraphExecUpdateErrorTopologyChanged, nullptr, nullptr};
  for (std::size_t i = 0; i < steps_.size(); ++i) {
    const GraphNode& node = *graph.nodes()[i];
    if (LeadersIn(graph, node) != steps_[i].leaders)
      return {cudaGraphExecUpdateErrorTopologyChanged, node.handle, nullptr};
    if (node.work.type != steps_[i].node.work.type)
      return {cudaGraphExecUpdateErrorNodeTypeChanged, node.handle, nullptr};
    if (node.gpu != steps_[i].node.gpu) return {cudaGraphExecUpdateError, node.handle, nullptr};
  }
  for (std::size_t i = 0; i < steps_.size(); ++i) steps_[i].node.work = graph.nodes()[i]->work;
  return {cudaGraphExecUpdateSuccess, nullptr, nullptr};
}

void ExecutableGraph::SetWork(cudaGraphNode_t node, StreamWork work) {
  const std::scoped_lock lock(mutex_);
  const auto step =
      std::ranges::lower_bound(steps_, node, {}, [](const Step& one) { return one.node.handle; });
  Require(step != steps_.end() && step->node.handle == node && step->node.work.type == work.type,
          cudaErrorInvalidValue,
          "the node is of another type, or not of the graph that was instantiated");
  step->node.work = std::move(work);
}

}  // namespace ranktest::internal
