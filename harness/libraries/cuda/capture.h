// The one way by which work gets to a stream, or to a graph while the stream is being captured.
// The rules are those of "Creating a Graph Using Stream Capture" in CUDA's guide.
//
// All of these throw CudaError. What breaks a rule also makes the capture invalid.
#pragma once

#include "harness/libraries/cuda/graph.h"

namespace ranktest::internal {

// The legacy stream is refused while a blocking stream of its GPU is being captured.
bool IsCaptured(const gpu::Stream& stream);
bool IsAnyStreamCaptured();

void AddWork(const gpu::Stream& stream, StreamWork work);
// For a command whose `run` can be copied.
void AddWork(const gpu::Stream& stream, cudaGraphNodeType type, gpu::Command command);
// For streams that are being captured. It follows all of them, and each then follows it.
void CaptureWork(const std::vector<gpu::Stream>& streams, StreamWork work);
// A graph may be launched after its memory was freed. That is a misuse.
void RequireLiveMemory(std::string_view op, int site, const gpu::Operands& operands);

// For a call that cannot become a node, such as a wait of the host's.
void RequireNoCaptureOf(const gpu::Stream& stream);
void RequireNoCaptureOn(int gpu);
// For a call that the mode of any capture may forbid, such as cudaMalloc().
void RequireCapturesToAllow();

// Where an event was recorded in a capture.
struct CapturedPlace {
  std::shared_ptr<struct Capture> capture;
  std::vector<cudaGraphNode_t> nodes;
};
CapturedPlace RecordInCapture(const gpu::Stream& stream);
// The stream becomes part of the capture.
void WaitInCapture(const gpu::Stream& stream, const CapturedPlace& place);
[[noreturn]] void RefuseCapturedEvent(const CapturedPlace& place);
[[noreturn]] void RefuseInCapture(const gpu::Stream& stream, cudaError_t code, const char* why);

// What `call` puts on a stream of the current GPU.
StreamWork WorkOf(const std::function<cudaError_t(cudaStream_t)>& call);

// The runtime's functions for captures come here.
void BeginCapture(const gpu::Stream& stream, cudaStreamCaptureMode mode);
cudaGraph_t EndCapture(const gpu::Stream& stream);
struct CaptureInfo {
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  cudaGraph_t graph = nullptr;
  const std::vector<cudaGraphNode_t>* leaders = nullptr;  // Until the stream's next work.
};
CaptureInfo InfoOfCapture(const gpu::Stream& stream);
cudaStreamCaptureMode& CaptureModeOfThread();

}  // namespace ranktest::internal
