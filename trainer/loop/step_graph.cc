#include "trainer/loop/step_graph.h"

#include "headrace/error.h"

#ifdef HEADRACE_CUDA
#include <ATen/cuda/CUDAGraph.h>
#include <c10/core/Event.h>
#include <c10/cuda/CUDAGuard.h>

#include <deque>
#endif

namespace headrace::trainer {

#ifdef HEADRACE_CUDA
namespace {

// Makes the later work of `waiting` start after the work that `running` has now.
void order_streams(const c10::Stream& running, const c10::Stream& waiting) {
  c10::Event reached(at::kCUDA);
  reached.record(running);
  reached.block(waiting);
}

class CudaStepGraph : public StepGraph {
 public:
  explicit CudaStepGraph(at::Device device)
      : stream_(c10::cuda::getStreamFromPool(/*isHighPriority=*/false, device.index())) {}

  // A graph must outlive its replays. The caller learns of an error from its own next call.
  ~CudaStepGraph() override { (void)cudaStreamSynchronize(stream_); }

  StepResult run(const Example& batch, const Compute& compute) override {
    // Capture needs a side stream, and autograd must have warmed up on that same one.
    const c10::cuda::CUDAStream caller = c10::cuda::getCurrentCUDAStream(stream_.device_index());
    order_streams(caller, stream_);
    const c10::cuda::CUDAStreamGuard on_side_stream(stream_);
    StepResult result;
    if (warm_up_steps_ < kWarmUpSteps) {
      result = warm_up(batch, compute);
    } else if (has_captured_shape(batch)) {
      result = replay(batch, compute);
    } else {
      result = compute(batch);
    }
    order_streams(stream_, caller);
    return result;
  }

 private:
  static constexpr int kWarmUpSteps = 3;
  static constexpr std::size_t kMaxQueuedReplays = 3;

  // The largest batch of the warm-up is the one to capture.
  StepResult warm_up(const Example& batch, const Compute& compute) {
    ++warm_up_steps_;
    if (!inputs_.input.defined() || batch.input.size(0) > inputs_.input.size(0)) {
      inputs_ = {batch.input.clone(), batch.target.clone()};
    }
    return compute(batch);
  }

  [[nodiscard]] bool has_captured_shape(const Example& batch) const {
    return batch.input.sizes() == inputs_.input.sizes() &&
           batch.target.sizes() == inputs_.target.sizes();
  }

  StepResult replay(const Example& batch, const Compute& compute) {
    inputs_.input.copy_(batch.input);
    inputs_.target.copy_(batch.target);
    if (!outputs_.loss.defined()) capture(compute);
    graph_.replay();
    limit_queue();
    return {.loss = outputs_.loss.clone(), .grad_norm = outputs_.grad_norm.clone()};
  }

  void capture(const Compute& compute) {
    stream_.synchronize();
    // In the default mode, a loader's thread that pins memory would break the capture.
    graph_.capture_begin(/*pool=*/{0, 0}, cudaStreamCaptureModeThreadLocal);
    outputs_ = compute(inputs_);
    graph_.capture_end();
  }

  // A replay is one launch, so the driver would queue hundreds, and each holds its batch in memory.
  // The device has work throughout this wait.
  void limit_queue() {
    queued_.emplace_back(at::kCUDA).record(stream_);
    if (queued_.size() <= kMaxQueuedReplays) return;
    queued_.front().synchronize();
    queued_.pop_front();
  }

  c10::cuda::CUDAStream stream_;
  at::cuda::CUDAGraph graph_;
  int warm_up_steps_ = 0;
  std::deque<c10::Event> queued_;

  // Every replay reads and writes these same tensors.
  Example inputs_;
  StepResult outputs_;
};

}  // namespace
#endif

std::unique_ptr<StepGraph> StepGraph::make(at::Device device) {
#ifdef HEADRACE_CUDA
  if (device.is_cuda()) return std::make_unique<CudaStepGraph>(device);
#endif
  throw ArgumentError("cuda_graph needs a GPU, but the device is " + device.str() +
                      "; turn it off");
}

}  // namespace headrace::trainer
