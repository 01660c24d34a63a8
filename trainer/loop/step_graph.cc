#include "trainer/loop/step_graph.h"

#include "headrace/error.h"

#ifdef HEADRACE_CUDA
#include <ATen/cuda/CUDAGraph.h>
#include <c10/cuda/CUDAFunctions.h>
#include <c10/cuda/CUDAGuard.h>
#endif

namespace headrace::trainer {

#ifdef HEADRACE_CUDA
namespace {

class CudaStepGraph : public StepGraph {
 public:
  explicit CudaStepGraph(at::Device device)
      : stream_(c10::cuda::getStreamFromPool(/*isHighPriority=*/false, device.index())) {}

  StepResult run(const Example& batch, const Compute& compute) override {
    // Capture needs a side stream, and autograd must have warmed up on that same one.
    c10::cuda::device_synchronize();
    const c10::cuda::CUDAStreamGuard on_side_stream(stream_);
    StepResult result = fits(batch) ? replay(batch, compute) : compute(batch);
    stream_.synchronize();
    return result;
  }

 private:
  static constexpr int kWarmUpSteps = 3;

  // The largest batch of the warm-up is the one to capture.
  bool fits(const Example& batch) {
    if (warm_up_steps_ < kWarmUpSteps) {
      ++warm_up_steps_;
      if (!fixed_.input.defined() || batch.input.size(0) > fixed_.input.size(0)) {
        fixed_ = {batch.input.clone(), batch.target.clone()};
      }
      return false;
    }
    return batch.input.sizes() == fixed_.input.sizes() &&
           batch.target.sizes() == fixed_.target.sizes();
  }

  StepResult replay(const Example& batch, const Compute& compute) {
    fixed_.input.copy_(batch.input);
    fixed_.target.copy_(batch.target);
    if (!captured_.loss.defined()) {
      stream_.synchronize();
      graph_.capture_begin();
      captured_ = compute(fixed_);
      graph_.capture_end();
    }
    graph_.replay();
    return {captured_.loss.clone(), captured_.grad_norm.clone()};
  }

  c10::cuda::CUDAStream stream_;
  at::cuda::CUDAGraph graph_;
  int warm_up_steps_ = 0;
  Example fixed_;
  StepResult captured_;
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
