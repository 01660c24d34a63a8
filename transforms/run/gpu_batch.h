#pragma once

// The part of a batch that the GPU makes. In the Batch itself, those columns have no values.
//
// The workers record the work, and a BatchBuilder finishes it. The training loop's thread then
// allocates the tensors, launches the work, and waits for it before it hands the batch over.
//
// Until one batch of a plan has passed the check, the CPU makes each batch's first few images as
// well, and what the GPU has made of those is compared with them.

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "headrace/batch.h"
#include "transforms/gpu/device.h"
#include "transforms/gpu/work.h"
#include "transforms/plan/plan.h"
#include "transforms/run/batch_host.h"

namespace headrace {

// What all batches of a plan share. Any thread may use it.
struct GpuHistory {
  std::atomic<std::size_t> max_staged_bytes = 0;
  std::atomic<bool> has_finished_a_batch = false;
  std::atomic<bool> has_passed_check = false;
};

// The values of a column, or one sample of a listed column.
struct GpuTensor {
  std::size_t column = 0;
  DType dtype = DType::kUInt8;
  Shape shape;
  std::int64_t checked_values = 0;  // How many at its start GpuBatch::check() needs.
};

class GpuBatch {
 public:
  // The GPU's memory for decoding, beside the batches themselves.
  static constexpr std::size_t kWorkspaceBudget = 256 << 20;

  // `indices` are the batch's, and need no values yet.
  GpuBatch(const Plan& plan, const BatchHost& host, Array indices,
           std::shared_ptr<GpuHistory> history);

  // For executors. Threads may work on different slots at once.

  void start_sample(std::int64_t slot) { work_.start_sample(static_cast<int>(slot)); }
  gpu::SampleWork& work_of(std::int64_t slot) { return work_.sample(static_cast<int>(slot)); }
  [[nodiscard]] gpu::Destination destination_of(const ColumnPlan& column, std::int64_t slot) const;
  [[nodiscard]] bool checks(std::int64_t slot) const { return slot < checked_samples_; }

  // `image` has the type and the shape. It has values only if the slot is checked.
  void put(const ColumnPlan& column, std::int64_t slot, Array image, bool is_decoded_on_gpu);

  // For the builder, once all samples are in.

  // As collate(), blend_pass() and paste_pass(). Only the first `samples` mix.
  void collate(const ColumnPlan& column, Batch& batch, const BatchHost& host);
  void blend(const ColumnPlan& column, std::int64_t samples, double own_share);
  void paste(const ColumnPlan& column, std::int64_t samples, const Rect& rect);

  // Of a column that is collated, and not listed.
  [[nodiscard]] const Shape& shape_of(const ColumnPlan& column) const {
    return tensors_[tensor_of(column)].shape;
  }

  // After the last op on the batch. It warns if no image of a plan's first batch had a seek index.
  void finish(const BatchHost& host);

  // For the loop's thread, once the batch is finished.

  [[nodiscard]] const std::vector<GpuTensor>& tensors() const { return tensors_; }

  // Where the workers have staged the bytes. launch() copies nothing if it is given this memory.
  [[nodiscard]] const Array& staging() const { return staging_; }

  [[nodiscard]] std::size_t staged_bytes() const { return staged_bytes_; }

  // It comes in few sizes, so that one workspace serves many batches.
  [[nodiscard]] std::size_t workspace_bytes() const;

  // As gpu::Device::launch(). `addresses` are those of tensors().
  [[nodiscard]] std::unique_ptr<gpu::Launch> launch(const gpu::Device& device,
                                                    std::span<std::uint8_t> pinned,
                                                    gpu::DeviceSpan workspace,
                                                    std::span<const gpu::Address> addresses,
                                                    void* stream) const;

  // Waits for the launch. Returns the dataset's indices of the samples whose JPEG is damaged.
  [[nodiscard]] std::vector<std::int64_t> wait(gpu::Launch& launch) const;

  // Whether check() must follow, unless a sample is damaged.
  [[nodiscard]] bool is_checked() const { return checked_samples_ > 0; }

  // `found` has the host's address of a copy of each tensor's checked values. Throws Error if they
  // differ from the CPU's.
  void check(std::span<const std::uintptr_t> found) const;

 private:
  // Where an image lies.
  struct Place {
    std::size_t tensor = 0;
    std::size_t offset = 0;
  };

  // What the CPU has made of one tensor's first samples.
  struct Expected {
    std::string field;
    std::int64_t first_slot = 0;
    std::int64_t samples = 0;
    Array values;

    // Mixing gives the first samples parts of the batch's last, which the CPU has not made.
    std::int64_t skipped_samples = 0;
  };

  [[nodiscard]] std::int64_t size() const { return indices_.shape()[0]; }
  [[nodiscard]] std::size_t output_of(const ColumnPlan& column, std::int64_t slot) const {
    return first_outputs_[column.index] + slot;
  }
  [[nodiscard]] std::size_t tensor_of(const ColumnPlan& column) const {
    return places_[output_of(column, 0)].tensor;
  }
  void add_tensor(const ColumnPlan& column, Shape shape, Expected expected);
  void list(const ColumnPlan& column, const std::vector<Array>& images);
  void pad(const ColumnPlan& column, const Array& padding);
  [[nodiscard]] gpu::ImageStack stack_of(const ColumnPlan& column, std::int64_t samples) const;
  [[nodiscard]] Array expected_to_mix(const ColumnPlan& column, std::int64_t samples);

  const Array indices_;
  const std::shared_ptr<GpuHistory> history_;
  const std::int64_t checked_samples_;
  Array staging_;
  std::size_t staged_bytes_ = 0;
  gpu::BatchWork work_;
  std::atomic<bool> decodes_any_ = false;

  std::vector<std::vector<Array>> images_;  // For each column, until it is collated.
  std::vector<std::size_t> first_outputs_;  // For each column. Each of its slots is an output.
  std::vector<Place> places_;               // For each output.
  std::vector<GpuTensor> tensors_;
  std::vector<Expected> expected_;          // For each tensor.
  std::vector<std::string> checked_names_;  // For errors, since the source may be gone by then.
};

}  // namespace headrace
