#include "transforms/run/executor.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <string>
#include <utility>

#include "base/assert.h"
#include "base/context.h"
#include "base/numbers.h"
#include "base/timed.h"
#include "headrace/error.h"
#include "transforms/run/apply_edits.h"
#include "transforms/run/edit_array.h"
#include "transforms/run/follow.h"
#include "transforms/run/user_calls.h"
#include "transforms/run/write_image.h"

namespace headrace {
namespace {

// Far enough ahead to hide the memory's latency, and near enough to stay in the first-level cache.
constexpr std::size_t kLookAheadBytes = 3072;

int stored_channels(const ColumnPlan& column) { return static_cast<int>(column.field->shape[2]); }

std::int64_t area_of(const Rect& rect) { return std::int64_t{rect.height} * rect.width; }

Rect bounding_rect(const Rect& a, const Rect& b) {
  const int top = std::min(a.top, b.top);
  const int left = std::min(a.left, b.left);
  const int bottom = std::max(a.top + a.height, b.top + b.height);
  const int right = std::max(a.left + a.width, b.left + b.width);
  return {top, left, bottom - top, right - left};
}

// The type that the column's first op casts to, or else the stored type.
DType first_dtype(const ColumnPlan& column) {
  const Nodes& nodes = column.pipeline.on_values;
  if (nodes.empty() || !nodes.front().is<node::Cast>()) return column.field->dtype;
  return nodes.front().as<node::Cast>()->to;
}

bool has_at_most_a_cast(const Nodes& nodes) {
  return nodes.empty() || (nodes.size() == 1 && nodes.front().is<node::Cast>());
}

[[noreturn]] void rethrow_in(const ColumnPlan& column) {
  rethrow_at(fmt::format("field '{}'", column.name));
}

void in_column(const ColumnPlan& column, const auto& work) {
  try {
    work();
  } catch (const Error&) {
    rethrow_in(column);
  }
}

}  // namespace

// Each field has a stream of its own, so that loading another field changes none of its draws.
inline Random Executor::stream_of(const ColumnPlan& column, std::size_t sample) const {
  if (!plan_.uses_sample_streams) return Random(0);
  const Random field = run_->streams[sample].fork(column.field_index);
  return column.view ? field.fork(*column.view) : field;
}

void Executor::make(const SampleRun& run) {
  HEADRACE_ASSERT(!plan_.uses_sample_streams || run.streams.size() == run.count);
  run_ = &run;
  addresses_.resize(run.count);
  for (const ColumnGroup& group : plan_.groups) {
    linked_ = nullptr;
    switch (group.kind) {
      case ColumnGroup::kSingle:
        make_single(plan_.columns[group.columns.front()]);
        break;
      case ColumnGroup::kViews:
        for (std::size_t sample = 0; sample < run.count; ++sample) make_views(group, sample);
        break;
      case ColumnGroup::kLinked:
        for (std::size_t sample = 0; sample < run.count; ++sample) make_linked(group, sample);
        break;
    }
  }
  flush_streams();
}

Executor::Times Executor::take_times() {
  times_.decode = image_.take_decode_time();
  return std::exchange(times_, {});
}

void Executor::make_single(const ColumnPlan& column) {
  try {
    if (column.pipeline.write) return make_images(column);
    const bool is_direct = column.collation == Collation::kDirect && !column.is_array_image;
    if (is_direct && has_at_most_a_cast(column.pipeline.on_values)) return copy_numbers(column);
    for (std::size_t sample = 0; sample < run_->count; ++sample) make_value(column, sample);
  } catch (const FormatError&) {
    throw;  // The source has said what is damaged, which may be more than this field.
  } catch (const Error&) {
    rethrow_in(column);
  }
}

// Images.

inline void Executor::write_to_batch(const ColumnPlan& column, std::size_t sample,
                                     ByteSpan upcoming) {
  write_image(column, draws_.edits(), image_, run_->batch.address_of(column, slot_of(sample)),
              upcoming, run_->streaming_stores && column.output.outgrows_cache);
}

// Takes the image that `image_` has started on through the column's pipeline, and into the batch.
inline void Executor::finish_image(const ColumnPlan& column, std::size_t sample,
                                   ByteSpan upcoming) {
  draws_.start(image_.size(), stream_of(column, sample));
  if (column.gives_conditioning) run_->batch.conditioning().start(slot_of(sample), image_.size());
  if (column.collation != Collation::kDirect) return finish_open_image(column, sample);
  if (!column.pipeline.on_image.empty()) edit_image(column, column.pipeline.on_image, sample);
  if (image_.size() != column.output.size) {
    throw FormatError(
        "the image's size is not among those that the file lists. Write the file again.");
  }
  write_to_batch(column, sample, upcoming);
}

void Executor::make_images(const ColumnPlan& column) {
  const std::size_t count = run_->count;
  const std::size_t dense_bytes = run_->stored.dense_values(column.field_index, addresses_);
  const std::size_t look_ahead = 1 + kLookAheadBytes / (dense_bytes + 1);
  const int channels = stored_channels(column);
  const bool has_no_edits =
      column.pipeline.on_image.empty() && column.collation == Collation::kDirect;
  for (std::size_t sample = 0; sample < count; ++sample) {
    const ByteSpan upcoming(addresses_[std::min(sample + look_ahead, count - 1)], dense_bytes);
    if (dense_bytes > 0 && sample > 0) {  // Dense images differ only in their address.
      stored_image_.pixels.data = addresses_[sample];
      if (has_no_edits) {  // `image_` reads through `stored_image_`, so it need not start again.
        write_to_batch(column, sample, upcoming);
        continue;
      }
    } else {
      read_image(column, sample);
    }
    image_.start(stored_image_, channels, plan_.options.fast_decode);
    finish_image(column, sample, upcoming);
  }
}

void Executor::read_image(const ColumnPlan& column, std::size_t sample) {
  const Timed timed(times_.read);
  stored_image_ = run_->stored.image(sample, column.field_index, read_scratch_);
}

// For a column whose type or shape the plan does not know.
void Executor::finish_open_image(const ColumnPlan& column, std::size_t sample) {
  if (std::optional<Array> other = edit_image(column, column.pipeline.on_image, sample)) {
    run_->batch.put(column, slot_of(sample), std::move(*other));
    return;
  }
  check_area(image_.height(), image_.width());
  if (column.pipeline.on_values.empty()) {
    run_->batch.put_image(column, slot_of(sample), draws_.edits(), image_, run_->streaming_stores);
    return;
  }
  Shape shape = {image_.channels(), image_.height(), image_.width()};
  if (column.output.format.channels_last) std::ranges::rotate(shape, shape.begin() + 1);
  Array value(column.dtype, std::move(shape));
  write_image(column, draws_.edits(), image_, value.data());
  finish_value(column, sample, std::move(value));
}

// Draws the nodes' edits into `draws_`, and applies them to `image_`. Returns a value only if the
// last node is a user's function that has given something other than an image.
std::optional<Array> Executor::edit_image(const ColumnPlan& column, const Nodes& nodes,
                                          std::size_t sample) {
  walker_.start(nodes);
  while (true) {
    const std::size_t already_applied = draws_.edits().size();
    const Node* user_call = draw_edits(walker_, draws_);
    const std::span<const Edit> edits = draws_.edits().subspan(already_applied);
    if (column.gives_conditioning) {
      run_->batch.conditioning().add(slot_of(sample), image_.size(), edits);
    }
    apply_edits(edits, image_);
    if (user_call == nullptr) return std::nullopt;
    if (auto other = call_user_on_pixels(column, *user_call, sample)) return other;
  }
}

[[gnu::noinline]] std::optional<Array> Executor::call_user_on_pixels(const ColumnPlan& column,
                                                                     const Node& node,
                                                                     std::size_t sample) {
  HEADRACE_ASSERT(image_.size() == draws_.size());
  const node::UserCall& call = *node.as<node::UserCall>();
  const int channels = image_.channels();
  Array value = image_.to_array();
  call_user_on_value(column, node, sample, value);
  if (call.is_last && image_channels(value) == 0) return value;
  try {
    if (!call.is_last) check_is_image(value, channels);
    image_.assign(value);
    if (image_.size() == draws_.size()) return std::nullopt;
    if (call.on_value && has_followers() && column.index == linked_->columns.front()) {
      throw ArgumentError(
          "it changed the size of an image that other fields follow; use a SampleLambda");
    }
  } catch (const Error&) {
    rethrow_at(node.op);
  }
  draws_.continue_from(image_.size());
  return std::nullopt;
}

// Views.

void Executor::make_views(const ColumnGroup& group, std::size_t sample) {
  in_column(plan_.columns[group.columns.front()], [&] { prepare_views(group, sample); });
  const int channels = image_.channels();
  for (const std::size_t index : group.columns) {
    image_.restart(stored_image_, channels, plan_.options.fast_decode);
    in_column(plan_.columns[index], [&] { finish_image(plan_.columns[index], sample); });
  }
}

// Does the work that the views share. It leaves `image_` with the channels of `stored_image_`,
// which is what each view starts from.
void Executor::prepare_views(const ColumnGroup& group, std::size_t sample) {
  const ColumnPlan& column = plan_.columns[group.columns.front()];
  read_image(column, sample);
  image_.start(stored_image_, stored_channels(column), plan_.options.fast_decode);
  if (group.before_views.empty()) return decode_for_all_views(group, sample);

  draws_.start(image_.size(), run_->streams[sample].fork(column.field_index));
  edit_image(column, group.before_views, sample);
  const Pixels shared = image_.pixels();
  const MutablePixels copy = views_source_.pixels(shared.channels, shared.height, shared.width);
  std::copy_n(shared.data, shared.channels * shared.plane_stride, copy.data);
  stored_image_ = {{ImageFormat::kRaw, copy.height, copy.width}, copy};
}

// Decodes the rectangle around all views' crops, unless separate decodes are less work.
void Executor::decode_for_all_views(const ColumnGroup& group, std::size_t sample) {
  const ImageFormat format = stored_image_.info.format;
  const bool fast_decode = plan_.options.fast_decode;
  const bool each_has_own_scale = fast_decode && format == ImageFormat::kJpeg;
  if (format == ImageFormat::kRaw || each_has_own_scale) return;

  std::optional<Rect> around_all;
  std::int64_t separate_area = 0;
  for (const std::size_t index : group.columns) {
    const ColumnPlan& view = plan_.columns[index];
    draws_.start(image_.size(), stream_of(view, sample));
    walker_.start(view.pipeline.on_image);
    draw_edits(walker_, draws_);
    const Rect region = source_region_of(draws_.edits(), image_);
    around_all = bounding_rect(around_all.value_or(region), region);
    separate_area += area_of(region);
    image_.restart(stored_image_, stored_channels(view), fast_decode);
  }
  // Without a seek index, even a small region costs most of the image.
  const bool can_seek = !stored_image_.encoded.seek_index.empty();
  if (!can_seek || area_of(*around_all) <= separate_area) image_.decode_shared(*around_all);
}

// Other values, and an image once it is written.

// What make_value() would do, without an array for each sample.
void Executor::copy_numbers(const ColumnPlan& column) {
  const DType stored_dtype = column.field->dtype;
  const std::size_t sample_bytes = column.sample_bytes;
  const std::size_t value_count = sample_bytes / size_of(column.dtype);
  const bool is_label = column.dtype == stored_dtype && sample_bytes == sizeof(std::int64_t);
  const bool is_dense = run_->stored.dense_values(column.field_index, addresses_) > 0;
  const std::span<const std::uint8_t* const> addresses = addresses_;
  std::uint8_t* out = run_->batch.address_of(column, run_->first_slot);
  for (std::size_t sample = 0; sample < addresses.size(); ++sample, out += sample_bytes) {
    const std::uint8_t* in =
        is_dense ? addresses[sample]
                 : run_->stored.array(sample, column.field_index, read_scratch_).elements.data();
    if (is_label) {
      std::memcpy(out, in, sizeof(std::int64_t));  // One instruction, where a call would be many.
    } else {
      convert_numbers(stored_dtype, in, column.dtype, out, value_count);
    }
  }
}

void Executor::make_value(const ColumnPlan& column, std::size_t sample) {
  if (column.is_array_image) {
    Array image = read_array(column, sample, column.field->dtype);
    draws_.start(size_of_image(image), stream_of(column, sample));
    return finish_value(column, sample, std::move(image));
  }
  draws_.start({}, stream_of(column, sample));
  // The first cast costs nothing while the value is copied anyway.
  finish_value(column, sample, read_array(column, sample, first_dtype(column)));
}

Array Executor::read_array(const ColumnPlan& column, std::size_t sample, DType dtype) {
  auto [shape, elements] = run_->stored.array(sample, column.field_index, read_scratch_);
  Array value(dtype, std::move(shape));
  convert_numbers(column.field->dtype, elements.data(), dtype, value.data(),
                  value.size_bytes() / size_of(dtype));
  return value;
}

// Takes the value through the column's ops on values, and into the batch.
void Executor::finish_value(const ColumnPlan& column, std::size_t sample, Array value) {
  walker_.start(column.pipeline.on_values);
  while (const Node* node = walker_.next(draws_.random())) {
    const auto* cast = node->as<node::Cast>();
    if (node->is<node::UserCall>()) {
      call_user_on_value(column, *node, sample, value);
    } else if (cast == nullptr) {
      const std::size_t already_applied = draws_.edits().size();
      draw_node(*node, draws_);
      for (const Edit& edit : draws_.edits().subspan(already_applied))
        value = edit_array(value, edit);
    } else if (!cast->divisors.empty()) {
      value = rescale_array(value, *cast);
    } else if (value.dtype() != cast->to) {
      value = converted(value, cast->to);
    }
  }
  run_->batch.put(column, slot_of(sample), std::move(value));
}

// A SampleLambda also gets the linked columns, which are all the others.
void Executor::call_user_on_value(const ColumnPlan& column, const Node& node, std::size_t sample,
                                  Array& value) {
  HEADRACE_ASSERT(node.is<node::UserCall>());
  const node::UserCall& call = *node.as<node::UserCall>();
  try {
    if (call.on_value) return call_user(*call.on_value, value, draws_.random(), times_.user);
    update_linked_values(sample);
    held_[column.index] = std::move(value);
    std::map<std::string, Array> fields;
    for (const ColumnPlan& each : plan_.columns) fields[each.name] = std::move(*held_[each.index]);
    call_user(*call.on_sample, fields, draws_.random(), times_.user);
    for (const ColumnPlan& each : plan_.columns) held_[each.index] = std::move(fields[each.name]);
    value = *std::exchange(held_[column.index], std::nullopt);
  } catch (const Error&) {
    rethrow_at(node.op);
  }
}

// Linked columns.

void Executor::make_linked(const ColumnGroup& group, std::size_t sample) {
  linked_ = &group;
  std::ranges::fill(held_, std::nullopt);
  make_linked_column(plan_.columns[group.columns.front()], sample);
  update_linked_values(sample);
  if (plan_.box_filter) filter_boxes();
  for (const std::size_t index : std::span(group.columns).subspan(1)) {
    make_linked_column(plan_.columns[index], sample);
  }
}

// The leader comes from the file, and the others from `held_`.
void Executor::make_linked_column(const ColumnPlan& column, std::size_t sample) {
  std::optional<Array> held = std::exchange(held_[column.index], std::nullopt);
  const bool is_image = column.pipeline.write.has_value();
  in_column(column, [&] {
    if (is_image && held) {
      check_is_image(*held, stored_channels(column));
      image_.assign(*held);
      finish_image(column, sample);
    } else if (is_image) {
      read_image(column, sample);
      image_.start(stored_image_, stored_channels(column), plan_.options.fast_decode);
      finish_image(column, sample);
    } else if (held) {
      draws_.start({}, stream_of(column, sample));
      finish_value(column, sample, std::move(*held));
    } else {
      make_value(column, sample);
    }
  });
}

// Gives each column but the leader a value in `held_`, and takes the followers through the edits
// that the leader has had since the last call. It works in `image_`, which the leader must be done
// with.
void Executor::update_linked_values(std::size_t sample) {
  HEADRACE_ASSERT(linked_ != nullptr);
  for (const std::size_t index : std::span(linked_->columns).subspan(1)) {
    const ColumnPlan& column = plan_.columns[index];
    std::optional<Array>& held = held_[index];
    in_column(column, [&] {
      if (!held) held = read_linked_value(column, sample);
      if (column.follow) held = follow(*held, *column.follow, draws_, image_);
    });
  }
  draws_.continue_from(draws_.size());
}

// An image comes as H×W×C. A mask that is stored as an image comes as H×W, or as C×H×W.
Array Executor::read_linked_value(const ColumnPlan& column, std::size_t sample) {
  if (column.field->type != FieldType::kImage) {
    return read_array(column, sample, column.field->dtype);
  }
  read_image(column, sample);
  image_.start(stored_image_, stored_channels(column), /*fast_decode=*/false);
  if (!column.follow) return image_.to_array();
  Shape shape = {image_.height(), image_.width()};
  if (image_.channels() > 1) shape.insert(shape.begin(), image_.channels());
  Array mask(DType::kUInt8, std::move(shape));
  image_.write({}, mask.data());
  return mask;
}

void Executor::filter_boxes() {
  const ColumnPlan& boxes = plan_.columns[plan_.box_filter->column];
  const std::vector<bool> keep =
      boxes_to_keep(*held_[boxes.index], boxes.follow->format, plan_.box_filter->limits);
  for (const ColumnPlan& column : plan_.columns) {
    if (!column.has_row_per_box) continue;
    in_column(column, [&] { held_[column.index] = select_rows(*held_[column.index], keep); });
  }
}

bool Executor::has_followers() const {
  return linked_ != nullptr && std::ranges::any_of(linked_->columns, [&](std::size_t index) {
           return plan_.columns[index].follow.has_value();
         });
}

}  // namespace headrace
