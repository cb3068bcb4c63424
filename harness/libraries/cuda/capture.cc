#include "harness/libraries/cuda/capture.h"

#include <algorithm>
#include <set>
#include <thread>

#include "harness/libraries/cuda/handles.h"
#include "harness/libraries/cuda/memory.h"

namespace ranktest::internal {

struct Capture {
  gpu::Stream origin;
  cudaStreamCaptureMode mode;
  int site = CallerSite();
  std::thread::id thread = std::this_thread::get_id();
  std::shared_ptr<Graph> graph = std::make_shared<Graph>();
  cudaGraph_t handle = NewHandle<cudaGraph_t>(graph);
  // What the next work of each of its streams follows.
  std::map<gpu::Stream, std::vector<cudaGraphNode_t>> tails{{origin, {}}};
  std::string flaw{};  // Why it is invalid.
};

namespace {

struct OpenCaptures {
  std::atomic<bool> any{false};
  std::recursive_mutex mutex;
  std::set<std::shared_ptr<Capture>> all;
  std::uint64_t checked_case = 0;
};

OpenCaptures& TheCaptures() {
  static auto* const captures = new OpenCaptures;
  return *captures;
}

// The rest of these need the lock.
std::shared_ptr<Capture> CaptureWith(const gpu::Stream& stream) {
  const auto found = std::ranges::find_if(
      TheCaptures().all, [&](const auto& one) { return one->tails.contains(stream); });
  return found == TheCaptures().all.end() ? nullptr : *found;
}

[[noreturn]] void Invalidate(Capture& capture, cudaError_t code, const char* why) {
  if (capture.flaw.empty()) capture.flaw = why;
  throw CudaError(code, why);
}

void RequireValid(const Capture& capture) {
  if (!capture.flaw.empty())
    throw CudaError(cudaErrorStreamCaptureInvalidated,
                    "an earlier call has made the capture invalid: " + capture.flaw);
}

std::shared_ptr<Capture> ValidCaptureWith(const gpu::Stream& stream) {
  std::shared_ptr<Capture> capture = CaptureWith(stream);
  Require(capture != nullptr, cudaErrorIllegalState, "the stream is not being captured");
  RequireValid(*capture);
  return capture;
}

// One that the stream would have to wait for without being asked, or null.
std::shared_ptr<Capture> CaptureBeside(const gpu::Stream& stream) {
  using Kind = gpu::StreamInfo::Kind;
  if (stream->info().kind != Kind::kDefault) return nullptr;
  for (const auto& capture : TheCaptures().all) {
    for (const auto& [other, tail] : capture->tails) {
      if (other->info().kind == Kind::kBlocking && other->info().gpu == stream->info().gpu)
        return capture;
    }
  }
  return nullptr;
}

constexpr const char* kLegacyInCapture =
    "the legacy stream would wait for a blocking stream that is being captured";

void Close(const std::shared_ptr<Capture>& capture) {
  for (const auto& [stream, tail] : std::exchange(capture->tails, {})) stream->is_captured = false;
  capture->graph.reset();
  TheCaptures().all.erase(capture);
  TheCaptures().any = !TheCaptures().all.empty();
}

void CloseForgottenCaptures() {
  const std::scoped_lock lock(TheCaptures().mutex);
  for (const auto& capture : std::set(TheCaptures().all)) {
    ReportGpuMisuse({"cudaStreamBeginCapture", capture->site,
                     "began a capture that was never ended, so its work never ran",
                     "Call cudaStreamEndCapture(), and launch the graph."});
    Close(capture);
  }
}

// Whether the origin follows all that was captured.
bool IsJoined(const Capture& capture) {
  const Graph& graph = *capture.graph;
  std::vector<bool> is_followed(graph.nodes().size());
  for (std::vector<cudaGraphNode_t> open = capture.tails.at(capture.origin); !open.empty();) {
    const std::size_t position = graph.PositionOf(open.back());
    open.pop_back();
    if (is_followed[position]) continue;
    is_followed[position] = true;
    std::ranges::copy(graph.nodes()[position]->leaders, std::back_inserter(open));
  }
  return std::ranges::all_of(capture.tails, [&](const auto& entry) {
    return std::ranges::all_of(
        entry.second, [&](cudaGraphNode_t node) { return is_followed[graph.PositionOf(node)]; });
  });
}

void AddLeaders(std::vector<cudaGraphNode_t>& to, const std::vector<cudaGraphNode_t>& more) {
  for (cudaGraphNode_t node : more) {
    if (std::ranges::count(to, node) == 0) to.push_back(node);
  }
}

}  // namespace

bool IsCaptured(const gpu::Stream& stream) {
  if (!TheCaptures().any) return false;
  const std::scoped_lock lock(TheCaptures().mutex);
  if (const auto other = CaptureBeside(stream))
    Invalidate(*other, cudaErrorStreamCaptureImplicit, kLegacyInCapture);
  return stream->is_captured;
}

bool IsAnyStreamCaptured() { return TheCaptures().any; }

void AddWork(const gpu::Stream& stream, StreamWork work) {
  IsCaptured(stream) ? CaptureWork({stream}, std::move(work)) : work.enqueue(stream);
}

void AddWork(const gpu::Stream& stream, cudaGraphNodeType type, gpu::Command command) {
  if (!IsCaptured(stream)) {
    // Locate() knows no stream, and so lets a graph's memory pass during any capture.
    for (const gpu::Operand& operand : command.operands) {
      const auto is_in_use = operand.allocation->is_in_use_by_graph.lock();
      if (is_in_use && !*is_in_use) {
        throw CudaError(cudaErrorInvalidValue,
                        "it was given " + OutsideItsTime(*operand.allocation, 0).flaw);
      }
    }
    TheGpus().Enqueue(stream, std::move(command));
    return;
  }
  CaptureWork({stream}, {type, [command = std::move(command)](const gpu::Stream& branch) {
                           RequireLiveMemory(command.op, command.site, command.operands);
                           TheGpus().Enqueue(branch, command);
                         }});
}

void CaptureWork(const std::vector<gpu::Stream>& streams, StreamWork work) {
  const std::scoped_lock lock(TheCaptures().mutex);
  const gpu::Stream& first = streams.front();
  const auto capture = ValidCaptureWith(first);
  GraphNode node{
      std::move(work), {}, first->info().gpu, TheGpus().NameOf(first), first->timeline->site};
  for (const gpu::Stream& stream : streams) {
    if (!capture->tails.contains(stream))
      Invalidate(*capture, cudaErrorStreamCaptureMerge, "its streams are not all in one capture");
    AddLeaders(node.leaders, capture->tails[stream]);
  }
  cudaGraphNode_t added = capture->graph->Add(std::move(node));
  for (const gpu::Stream& stream : streams) capture->tails[stream] = {added};
}

void RequireLiveMemory(std::string_view op, int site, const gpu::Operands& operands) {
  for (const gpu::Operand& operand : operands) {
    const Located found = Locate(gpu::AsPointer(operand.allocation->begin), 0);
    if (found.allocation == operand.allocation) continue;
    RefuseWork(
        cudaErrorIllegalAddress,
        {std::string(op), site, "is in a graph that was launched after its memory was freed",
         "A graph keeps the addresses that it was made with. Keep the memory, or update the graph.",
         found.origin, found.origin_site});
  }
}

void RequireNoCaptureOf(const gpu::Stream& stream) {
  if (IsCaptured(stream))
    RefuseInCapture(stream, cudaErrorStreamCaptureUnsupported,
                    "the stream is being captured, and this call cannot be part of a graph");
}

void RequireNoCaptureOn(int gpu) {
  if (!TheCaptures().any) return;
  const std::scoped_lock lock(TheCaptures().mutex);
  for (const auto& capture : TheCaptures().all) {
    if (std::ranges::any_of(capture->tails,
                            [&](const auto& entry) { return entry.first->info().gpu == gpu; }))
      Invalidate(*capture, cudaErrorStreamCaptureUnsupported,
                 "it would wait for a stream that is being captured");
  }
}

// The manual of cudaThreadExchangeStreamCaptureMode().
void RequireCapturesToAllow() {
  if (!TheCaptures().any || CaptureModeOfThread() == cudaStreamCaptureModeRelaxed) return;
  const std::scoped_lock lock(TheCaptures().mutex);
  for (const auto& capture : TheCaptures().all) {
    if (capture->thread == std::this_thread::get_id()
            ? capture->mode != cudaStreamCaptureModeRelaxed
            : capture->mode == cudaStreamCaptureModeGlobal &&
                  CaptureModeOfThread() == cudaStreamCaptureModeGlobal)
      Invalidate(*capture, cudaErrorStreamCaptureUnsupported,
                 "a capture is under way, and its mode forbids calls that allocate, free or wait");
  }
}

CapturedPlace RecordInCapture(const gpu::Stream& stream) {
  const std::scoped_lock lock(TheCaptures().mutex);
  const auto capture = ValidCaptureWith(stream);
  return {capture, capture->tails[stream]};
}

void WaitInCapture(const gpu::Stream& stream, const CapturedPlace& place) {
  const std::scoped_lock lock(TheCaptures().mutex);
  Capture& capture = *place.capture;
  Require(capture.graph != nullptr, cudaErrorInvalidValue,
          "the event was last recorded in a capture that has ended");
  RequireValid(capture);
  if (stream->info().kind == gpu::StreamInfo::Kind::kDefault)
    Invalidate(capture, cudaErrorStreamCaptureImplicit, "the legacy stream cannot join a capture");
  if (stream->is_captured && !capture.tails.contains(stream))
    RefuseInCapture(stream, cudaErrorStreamCaptureMerge,
                    "the event belongs to another capture than the stream");
  AddLeaders(capture.tails[stream], place.nodes);
  stream->is_captured = true;
}

void RefuseCapturedEvent(const CapturedPlace& place) {
  const std::scoped_lock lock(TheCaptures().mutex);
  Invalidate(*place.capture, cudaErrorCapturedEvent,
             "the event was last recorded in a capture, where it only stands for an edge");
}

void RefuseInCapture(const gpu::Stream& stream, cudaError_t code, const char* why) {
  const std::scoped_lock lock(TheCaptures().mutex);
  Invalidate(*ValidCaptureWith(stream), code, why);
}

StreamWork WorkOf(const std::function<cudaError_t(cudaStream_t)>& call) {
  const gpu::Stream stream =
      TheGpus().CreateStream({CurrentGpu(), gpu::StreamInfo::Kind::kNonBlocking, 0, "a node"});
  BeginCapture(stream, cudaStreamCaptureModeRelaxed);
  const cudaError_t error = call(
      reinterpret_cast<cudaStream_t>(gpu::AsPointer(static_cast<std::uintptr_t>(stream->handle))));
  TheGpus().DestroyStream(stream);
  cudaGraph_t handle = EndCapture(stream);
  const auto graph = ObjectOf<Graph>(handle);
  DestroyHandle<Graph>(handle);
  Require(error == cudaSuccess, error, "that is the work of its node");
  Require(graph->nodes().size() == 1, cudaErrorInvalidValue, "the node would have nothing to do");
  return graph->nodes()[0]->work;
}

void BeginCapture(const gpu::Stream& stream, cudaStreamCaptureMode mode) {
  OpenCaptures& captures = TheCaptures();
  const std::scoped_lock lock(captures.mutex);
  Require(stream->info().kind != gpu::StreamInfo::Kind::kDefault, cudaErrorStreamCaptureUnsupported,
          "the legacy stream cannot be captured");
  Require(!stream->is_captured, cudaErrorIllegalState, "the stream is being captured already");
  captures.all.insert(std::make_shared<Capture>(Capture{stream, mode}));
  captures.any = stream->is_captured = true;
  if (std::exchange(captures.checked_case, GpuCaseNumber()) != GpuCaseNumber())
    AtEndOfGpuCase(When::kBeforeTheWait, CloseForgottenCaptures);
}

cudaGraph_t EndCapture(const gpu::Stream& stream) {
  const std::scoped_lock lock(TheCaptures().mutex);
  const auto capture = CaptureWith(stream);
  Require(capture != nullptr, cudaErrorIllegalState, "the stream is not being captured");
  if (stream != capture->origin)
    Invalidate(*capture, cudaErrorStreamCaptureUnmatched, "the capture began on another stream");
  Require(capture->mode == cudaStreamCaptureModeRelaxed ||
              capture->thread == std::this_thread::get_id(),
          cudaErrorStreamCaptureWrongThread, "the capture began on another thread");
  const bool is_joined = IsJoined(*capture);
  Close(capture);
  if (!is_joined || !capture->flaw.empty()) DestroyHandle<Graph>(capture->handle);
  RequireValid(*capture);
  Require(is_joined, cudaErrorStreamCaptureUnjoined,
          "another stream has captured work for which this one does not wait");
  return capture->handle;
}

CaptureInfo InfoOfCapture(const gpu::Stream& stream) {
  if (!TheCaptures().any) return {};
  const std::scoped_lock lock(TheCaptures().mutex);
  Require(CaptureBeside(stream) == nullptr, cudaErrorStreamCaptureImplicit, kLegacyInCapture);
  const auto capture = CaptureWith(stream);
  if (!capture) return {};
  if (!capture->flaw.empty()) return {cudaStreamCaptureStatusInvalidated};
  return {cudaStreamCaptureStatusActive, capture->handle, &capture->tails[stream]};
}

cudaStreamCaptureMode& CaptureModeOfThread() {
  thread_local cudaStreamCaptureMode mode = cudaStreamCaptureModeGlobal;
  return mode;
}

}  // namespace ranktest::internal
