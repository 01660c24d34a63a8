#include "loader/sample_maker.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/context.h"
#include "headrace/error.h"
#include "transforms/run/follow.h"

namespace headrace {
namespace {

Random draws_of(const SampleMaker::Task& task, const ColumnPlan& column) {
  const Random field = task.draws.fork(column.source);
  return column.views > 0 ? field.fork(column.view) : field;
}

int channels_of(const ColumnPlan& column) { return static_cast<int>(column.field->shape[2]); }

std::int64_t area_of(const Rect& rect) { return std::int64_t{rect.height} * rect.width; }

Rect around(const Rect& a, const Rect& b) {
  const int top = std::min(a.top, b.top);
  const int left = std::min(a.left, b.left);
  return {top, left, std::max(a.top + a.height, b.top + b.height) - top,
          std::max(a.left + a.width, b.left + b.width) - left};
}

void in_field(const ColumnPlan& column, const std::function<void()>& work) {
  try {
    work();
  } catch (const Error&) {
    rethrow_at(fmt::format("field '{}'", column.name));
  }
}

}  // namespace

Array SampleMaker::stored(const Task& task, const ColumnPlan& column) {
  const Field& field = *column.field;
  if (field.type != FieldType::kImage) {
    const auto [shape, elements] = task.stored.array(task.sample, column.source, other_scratch_);
    return Array::copy_of(field.dtype, shape, elements.data());
  }
  const StoredImage image = task.stored.image(task.sample, column.source, other_scratch_);
  other_canvas_.start(image, channels_of(column), false);
  if (column.pipeline.spec().is_image) return other_canvas_.to_array();
  Shape shape = {image.info.height, image.info.width};
  if (channels_of(column) > 1) shape.insert(shape.begin(), channels_of(column));
  Array mask(DType::kUInt8, shape);
  other_canvas_.write({}, mask.data());
  return mask;
}

void SampleMaker::catch_up(const Task& task, Scene& scene) {
  for (const ColumnPlan& column : task.plan.columns) {
    if (column.plain || &column == &task.plan.columns[*task.plan.lead]) continue;
    const auto& following = column.pipeline.spec().following;
    if (!following && !column.has_row_per_box && !task.plan.shares_whole_sample) continue;
    in_field(column, [&] {
      if (!fields_.contains(column.name)) fields_[column.name] = stored(task, column);
      if (following)
        fields_[column.name] = follow(fields_[column.name], *following, scene, other_canvas_);
    });
  }
  for (const Move& move : std::exchange(scene.moves, {})) scene.size = size_after(scene.size, move);
}

void SampleMaker::filter_boxes(const Task& task) {
  const ColumnPlan& boxes = task.plan.columns[task.plan.filtered_boxes];
  const std::vector<bool> kept =
      passing(fields_[boxes.name], boxes.pipeline.spec().following->format, *task.plan.box_filter);
  for (const ColumnPlan& column : task.plan.columns) {
    if (column.has_row_per_box)
      in_field(column, [&] { fields_[column.name] = rows_of(fields_[column.name], kept); });
  }
}

void SampleMaker::prepare_views(const Task& task, std::size_t first, Scene& scene) {
  const ColumnPlan& column = task.plan.columns[first];
  const auto start = [&](Scene* told) {
    canvas_.start(image_, channels_of(column), task.fast_decode, told);
  };
  if (column.before_views) {
    start(&scene);
    Random random = task.draws.fork(column.source);
    column.before_views->apply(canvas_, random);
    const Pixels result = canvas_.edit();
    const MutablePixels copy = before_views_.pixels(result.channels, result.height, result.width);
    std::copy_n(result.data, result.channels * result.plane_stride, copy.data);
    image_ = {{ImageFormat::kRaw, copy.height, copy.width}, copy};
    return;
  }
  const bool shrinks = task.fast_decode && image_.info.format == ImageFormat::kJpeg;
  if (image_.info.format == ImageFormat::kRaw || shrinks) return;
  Rect all;
  std::int64_t apart = 0;
  for (const ColumnPlan& view : std::span(task.plan.columns).subspan(first, column.views)) {
    start(nullptr);
    const Rect region = view.pipeline.region(canvas_, draws_of(task, view));
    all = apart == 0 ? region : around(all, region);
    apart += area_of(region);
  }
  // Without an index, even a small region costs most of the image.
  start(nullptr);
  if (area_of(all) <= apart || image_.encoded.seek_index.empty()) canvas_.share(all);
}

void SampleMaker::make_column(const Task& task, std::size_t number, Scene& scene) {
  const ColumnPlan& column = task.plan.columns[number];
  const Pipeline& pipeline = column.pipeline;
  const Target& target = task.targets[number];
  Random random = draws_of(task, column);
  const auto held = fields_.extract(column.name);
  scene.result.reset();
  if (!pipeline.spec().is_image) {
    *target.array = pipeline.result(held ? held.mapped() : stored(task, column), scene, random);
    return;
  }
  if (held) {
    check_image(held.mapped(), channels_of(column));
    canvas_.start(held.mapped(), &scene);
  } else {
    if (column.view == 0) {
      canvas_.unshare();
      image_ = task.stored.image(task.sample, column.source, scratch_);
      if (column.views > 0) prepare_views(task, number, scene);
    }
    const int channels = column.before_views ? image_.pixels.channels : channels_of(column);
    canvas_.start(image_, channels, task.fast_decode, &scene);
  }
  scene.size = {canvas_.height(), canvas_.width()};
  scene.moves.clear();
  pipeline.apply(canvas_, random);
  if (column.gathered) {
    *target.array = pipeline.result(canvas_, scene, random);
  } else {
    pipeline.write(canvas_, target.bytes, {}, task.may_stream);
  }
}

void SampleMaker::make(const Task& task, StageTimes& times) {
  const Plan& plan = task.plan;
  fields_.clear();
  Scene scene;
  const auto make_one = [&](std::size_t number) {
    in_field(plan.columns[number], [&] { make_column(task, number, scene); });
  };
  if (plan.lead) {
    scene.is_followed = std::ranges::any_of(plan.columns, [](const ColumnPlan& column) {
      return column.pipeline.spec().following.has_value();
    });
    scene.fields = [&]() -> auto& {
      catch_up(task, scene);
      return fields_;
    };
    make_one(*plan.lead);
    catch_up(task, scene);
    if (plan.box_filter) filter_boxes(task);
    scene.is_followed = false;
  }
  for (std::size_t number = 0; number < plan.columns.size(); ++number) {
    if (!plan.columns[number].plain && number != plan.lead) make_one(number);
  }
  times.decode += canvas_.take_decode_time() + other_canvas_.take_decode_time();
  times.lambdas += scene.user_time;
}

}  // namespace headrace
