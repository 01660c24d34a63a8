#include "transforms/run/gpu_image.h"

#include <variant>

#include "base/assert.h"
#include "transforms/run/apply_edits.h"
#include "transforms/run/write_image.h"

namespace headrace {

void GpuImage::start(const StoredImage& stored, bool fast_decode, gpu::SampleWork& work) {
  work_ = &work;
  is_recording_ = gpu::can_decode(stored.encoded);
  stored_ = stored;
  stored_channels_ = image_.channels();
  fast_decode_ = fast_decode;
  views_source_.reset();
  shared_region_ = {};
  edits_before_views_ = 0;
  restart();
}

void GpuImage::restart() {
  source_ = views_source_;
  edits_.resize(edits_before_views_);
}

void GpuImage::apply(std::span<const Edit> edits) {
  HEADRACE_ASSERT(is_recording_);
  edits_.insert(edits_.end(), edits.begin(), edits.end());
  for (const Edit& edit : edits) apply_edit(edit);
}

void GpuImage::apply_edit(const Edit& edit) {
  if (const auto* fill = std::get_if<edit::Fill>(&edit)) {
    return replace_with(work_->fill(materialized(), *fill));
  }
  const auto* adjust = std::get_if<edit::Adjust>(&edit);
  if (adjust != nullptr && adjust->kind == edit::Adjust::kGrey) {
    const int channels = adjust->amount == 0 ? image_.channels() : static_cast<int>(adjust->amount);
    if (channels > 1 || image_.channels() > 1) {
      replace_with(work_->to_grey(materialized(), channels));
    }
    return;
  }
  const auto* resample = std::get_if<edit::Resample>(&edit);
  const bool resizes = resample != nullptr && resample->size != image_.size();
  const bool pads = std::holds_alternative<edit::Pad>(edit);
  if ((resizes && !image_.can_defer_resize()) || (pads && !image_.can_defer_padding())) {
    replace_with(materialized());
  }
  apply_edits({&edit, 1}, image_);
}

void GpuImage::decode_shared(const Rect& region) {
  shared_pixels_ = read(region, 1);
  shared_region_ = region;
}

StoredImage GpuImage::share_with_views() {
  replace_with(materialized());
  views_source_ = source_;
  edits_before_views_ = edits_.size();
  return source_stand_in_;
}

gpu::Image GpuImage::read(const Rect& rect, int shrink) {
  if (source_) return source_->crop(rect);
  if (shrink == 1 && LazyImage::contains(shared_region_, rect)) {
    return shared_pixels_.crop(LazyImage::within(shared_region_, rect));
  }
  return work_->decode(stored_.encoded, rect, stored_channels_, shrink);
}

gpu::Image GpuImage::source_of_window(const LazyImage::Description& description) {
  if (!description.resizing) return read(description.region, 1);
  const Rect input = description.in_source(gpu::source_of(*description.resizing));
  return work_->resize(read(input, description.shrink), *description.resizing);
}

gpu::Image GpuImage::materialized() {
  check_area(image_.height(), image_.width());
  const LazyImage::Description description = image_.describe();
  return work_->show(source_of_window(description), description.window, description.table);
}

void GpuImage::replace_with(const gpu::Image& made) {
  source_ = made;
  source_stand_in_ = {{ImageFormat::kRaw, made.height, made.width}};
  image_.restart(source_stand_in_, made.channels, /*fast_decode=*/false);
}

void GpuImage::write(const ColumnPlan& column, std::span<const Edit> edits, gpu::Destination to) {
  if (!is_recording_) source_ = work_->upload(image_.pixels());
  patches_.clear();
  for (const Edit& edit : edits) {
    const auto* patch = std::get_if<edit::Patch>(&edit);
    if (patch == nullptr || !column.output.has_patches) continue;
    patches_.push_back(on_written_scale(*patch, column.pipeline.write->passes.front()));
  }
  const LazyImage::Description description = image_.describe();
  work_->write(source_of_window(description), description.window, description.table,
               column.output.format, patches_, to);
}

void GpuImage::repeat_on_cpu() {
  if (!is_recording_) return;
  const std::span<const Edit> edits = edits_;
  image_.start(stored_, stored_channels_, fast_decode_);
  apply_edits(edits.first(edits_before_views_), image_);
  if (views_source_) image_.pixels();
  apply_edits(edits.subspan(edits_before_views_), image_);
}

}  // namespace headrace
