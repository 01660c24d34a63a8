#pragma once

// Records the GPU's work on one image, in place of doing it.
//
// The executor's LazyImage goes on describing the image, so crops, flips, padding, resizes and
// tables mean the same for both processors. But it never reads a pixel: wherever it would, the
// description becomes jobs for the GPU, and it starts again on the image that those will make.
//
// An image that the GPU cannot decode is edited on the CPU as ever. Its finished 8-bit pixels are
// sent, and the GPU only converts them.

#include <cstddef>
#include <optional>
#include <span>
#include <vector>

#include "formats/codecs/image.h"
#include "transforms/gpu/work.h"
#include "transforms/plan/edits.h"
#include "transforms/plan/plan.h"
#include "transforms/run/lazy_image.h"

namespace headrace {

class GpuImage {
 public:
  explicit GpuImage(LazyImage& image) : image_(image) {}

  // The LazyImage has just started on `stored`. `work` must last until the last write().
  void start(const StoredImage& stored, bool fast_decode, gpu::SampleWork& work);

  // Whether the GPU decodes the latest image. If not, use the LazyImage itself, until write().
  [[nodiscard]] bool is_recording() const { return is_recording_; }

  // As apply_edits(), for the edits of the ops that plan_gpu_columns() admits.
  void apply(std::span<const Edit> edits);

  // As LazyImage::decode_shared().
  void decode_shared(const Rect& region);

  // Makes the image so far what each view starts from. The result has that size, and no pixels.
  [[nodiscard]] StoredImage share_with_views();

  // The LazyImage has just restarted for a view.
  void restart();

  // As write_image().
  void write(const ColumnPlan& column, std::span<const Edit> edits, gpu::Destination to);

  // After write(): makes the same image in the LazyImage, with the CPU's own code.
  void repeat_on_cpu();

 private:
  void apply_edit(const Edit& edit);
  gpu::Image read(const Rect& rect, int shrink);
  gpu::Image source_of_window(const LazyImage::Description& description);
  gpu::Image materialized();
  void replace_with(const gpu::Image& made);

  LazyImage& image_;
  gpu::SampleWork* work_ = nullptr;
  bool is_recording_ = false;

  StoredImage stored_;
  int stored_channels_ = 0;
  bool fast_decode_ = false;

  std::optional<gpu::Image> source_;  // What `image_` describes a part of, unless it is `stored_`.
  StoredImage source_stand_in_;       // What `image_` is told of that.
  std::optional<gpu::Image> views_source_;

  Rect shared_region_;  // Empty unless decode_shared() has decoded it.
  gpu::Image shared_pixels_;

  std::vector<Edit> edits_;  // All since start().
  std::size_t edits_before_views_ = 0;
  std::vector<gpu::Patch> patches_;
};

}  // namespace headrace
