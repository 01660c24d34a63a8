#include "transforms/plan/plan.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <iterator>
#include <span>
#include <string_view>
#include <utility>

#include "base/context.h"
#include "base/names.h"
#include "base/numbers.h"
#include "headrace/error.h"
#include "headrace/transforms.h"
#include "transforms/ops/parsed_op.h"
#include "transforms/plan/check.h"
#include "transforms/plan/collation.h"
#include "transforms/plan/fields.h"
#include "transforms/plan/fuse.h"

namespace headrace {
namespace {

// Above this, one thread's share of a few batches may not stay in its cache.
constexpr std::int64_t kCachedBytesPerThread = 512 << 10;

bool starts_with_follow(const Nodes& nodes) {
  return !nodes.empty() && nodes.front().is<node::Follow>();
}

bool has_sample_lambda(const Nodes& nodes) {
  return contains<node::UserCall>(nodes,
                                  [](const auto& call) { return call.on_sample != nullptr; });
}

bool calls_user_on_samples(const Pipeline& pipeline) {
  return contains<node::UserCall>(pipeline.on_image) ||
         contains<node::UserCall>(pipeline.on_values);
}

// Whether any op needs its field to be an image. Those that suit any array do not.
bool has_image_op(std::span<const Node> nodes) {
  return std::ranges::any_of(nodes, [](const Node& node) {
    if (node.is<node::Choice>()) return std::ranges::any_of(node.branches(), has_image_op);
    if (const auto* conversion = node.as<node::ToDtype>()) return conversion->scales;
    return !node.is<node::UserCall, node::BatchUserCall, node::OneHot, node::Follow,
                    node::SanitizeBoxes>();
  });
}

// Throws if the shape looks like [height, width, bands], which the ops would misread.
void check_bands_come_first(const Shape& shape) {
  constexpr std::int64_t kFewBands = 16;
  if (shape.size() == 2) return;
  const bool ends_square = shape[1] == shape[2];
  const bool starts_square = shape[0] == shape[1];
  const bool ends_short =
      shape[2] != kVariable && shape[2] <= kFewBands && shape[2] < std::min(shape[0], shape[1]);
  if (shape[0] != kVariable && (ends_square || !(starts_square || ends_short))) return;
  throw ArgumentError(fmt::format(
      "the ops take an array as [bands, height, width] with a fixed number of bands, but this one "
      "is [{}]; move the bands to the front when you write it",
      fmt::join(shape, ", ")));
}

// The op that a field's role stands for.
std::optional<Op> op_for_role(Role role) {
  if (role == Role::kMask) return Mask();
  if (role == Role::kBoxes) return BoundingBoxes();
  if (role == Role::kKeypoints) return KeyPoints();
  return std::nullopt;
}

SideRange side_range(const Field& field, const LoadedField& loaded, int axis) {
  if (!loaded.min_shape.empty()) {
    return {static_cast<int>(loaded.min_shape[axis]), static_cast<int>(loaded.max_shape[axis])};
  }
  // With no samples, any size will do that no crop exceeds.
  const int side = field.shape[axis] == kVariable ? 4096 : static_cast<int>(field.shape[axis]);
  return {side, side};
}

std::string describe_ops(const Nodes& nodes) {
  if (nodes.empty()) return "copy";
  std::vector<std::string_view> ops;
  ops.reserve(nodes.size());
  for (const Node& node : nodes) ops.emplace_back(node.op);
  return fmt::format("fused[{}]", fmt::join(ops, " + "));
}

Pipeline split_into_stages(Nodes fused) {
  Pipeline pipeline;
  for (Node& node : fused) {
    if (const auto* write = node.as<node::Write>()) {
      pipeline.write = *write;
    } else if (stage_of(node) == Stage::kImage) {
      pipeline.on_image.push_back(std::move(node));
    } else if (stage_of(node) == Stage::kValues) {
      pipeline.on_values.push_back(std::move(node));
    } else {
      pipeline.on_batch.push_back(std::move(node));
    }
  }
  return pipeline;
}

Pipeline pipeline_of_array_image(const Nodes& nodes) {
  Pipeline pipeline;
  for (Node& node : without_idle_nodes(nodes)) {
    Nodes& stage = stage_of(node) == Stage::kBatch ? pipeline.on_batch : pipeline.on_values;
    stage.push_back(std::move(node));
  }
  return pipeline;
}

OutputFormat format_of_first_pass(const node::Write& write) {
  const node::Write::Pass& pass = write.passes.front();
  OutputFormat format{pass.dtype, write.channels_last};
  for (std::size_t c = 0; c < format.scale.size(); ++c) {
    format.offset[c] = static_cast<float>(pass.offset[c]);
    format.scale[c] = static_cast<float>(pass.scale[c]);
  }
  return format;
}

class Planner {
 public:
  Planner(const std::string& dataset_name, const Schema& schema,
          const std::vector<LoadedField>& loaded, const PlanOptions& options)
      : dataset_name_(dataset_name), schema_(schema), loaded_(loaded), plan_{.options = options} {
    for (const LoadedField& each : loaded) {
      const Field& field = schema[each.index];
      if (std::ranges::count(names_, field.name) > 0) {
        throw ArgumentError(fmt::format("`fields` has '{}' twice", field.name));
      }
      fields_.push_back(&field);
      names_.push_back(field.name);
    }
  }

  Plan make(const Transforms& transforms) && {
    assign_lists(transforms);
    choose_leader();
    for (std::size_t i = 0; i < fields_.size(); ++i) {
      in_field(names_[i], [&] { add_columns(i); });
    }
    plan_box_filter();
    for (ColumnPlan& column : plan_.columns) in_field(column.name, [&] { lay_out(column); });
    group_columns();
    check_padding_label();
    plan_collation(plan_);
    summarize();
    return std::move(plan_);
  }

 private:
  // What the planner keeps beside each column.
  struct Notes {
    FieldState state;  // After its last node.
    std::string ops;   // For the description.
    Nodes before_views;
  };

  void in_field(const std::string& name, const auto& work) const {
    try {
      work();
    } catch (const Error&) {
      rethrow_at(fmt::format("{}: field '{}'", dataset_name_, name));
    }
  }

  [[nodiscard]] std::size_t place_among_loaded(const std::string& name) const {
    const auto found = std::ranges::find(names_, name);
    if (found != names_.end()) return found - names_.begin();
    std::vector<std::string_view> stored;
    stored.reserve(schema_.size());
    for (const Field& field : schema_) stored.emplace_back(field.name);
    try {
      index_named("field", name, stored);
    } catch (const Error&) {
      rethrow_at(dataset_name_);
    }
    throw ArgumentError(fmt::format("field '{}' has a pipeline, but is not among `fields`", name));
  }

  // Gives each field its nodes. Those of a field that follows the image start with a Follow.
  void assign_lists(const Transforms& transforms) {
    lists_.resize(fields_.size());
    for (const auto& [name, ops] : transforms.by_field()) {
      lists_[place_among_loaded(name)] = nodes_of(ops);
    }
    std::optional<std::size_t> image = first_image(schema_, names_);
    if (!transforms.for_image().empty()) {
      // Released C++ programs rely on a plain list going by the order of `fields`.
      const auto listed_first =
          std::ranges::find_if(fields_, [](const Field* field) { return is_picture(*field); });
      if (listed_first != fields_.end()) {
        image_with_plain_list_ = listed_first - fields_.begin();
        image = loaded_[*image_with_plain_list_].index;
      }
      const std::optional<std::size_t> target = image ? image : first_array_image(schema_);
      if (!target) {
        throw ArgumentError(
            dataset_name_ +
            ": a list of ops applies to the image field, and none is loaded; give ops by field");
      }
      lists_[place_among_loaded(schema_[*target].name)] = nodes_of(transforms.for_image());
    }
    if (!leading_array_image() && (!image || !is_picture(schema_[*image]))) return;
    for (std::size_t i = 0; i < fields_.size(); ++i) {
      const std::optional<Op> op = op_for_role(fields_[i]->role);
      if (!op || starts_with_follow(lists_[i])) continue;
      lists_[i].insert(lists_[i].begin(), nodes_of({*op}).front());
    }
  }

  [[nodiscard]] bool is_array_image(std::size_t i) const {
    return may_be_array_image(*fields_[i]) && !starts_with_follow(lists_[i]) &&
           has_image_op(lists_[i]);
  }

  // Where no picture is loaded, annotations follow the first stored array that has an image's ops.
  [[nodiscard]] std::optional<std::size_t> leading_array_image() const {
    std::optional<std::size_t> first;
    for (std::size_t i = 0; i < fields_.size(); ++i) {
      if (is_picture(*fields_[i]) && !starts_with_follow(lists_[i])) return std::nullopt;
      if (is_array_image(i) && (!first || loaded_[i].index < loaded_[*first].index)) first = i;
    }
    return first;
  }

  // The first image, of those that do not follow another.
  [[nodiscard]] std::size_t followed_image(const std::string& follower) const {
    if (const std::optional<std::size_t> array = leading_array_image()) return *array;
    if (image_with_plain_list_ && !starts_with_follow(lists_[*image_with_plain_list_])) {
      return *image_with_plain_list_;
    }
    Schema candidates;
    for (const Field& field : schema_) {
      const auto loaded = std::ranges::find(names_, field.name);
      if (field.type != FieldType::kImage || loaded == names_.end()) continue;
      if (!starts_with_follow(lists_[loaded - names_.begin()])) candidates.push_back(field);
    }
    const std::optional<std::size_t> image = first_image(candidates, names_);
    if (!image) {
      throw ArgumentError(fmt::format(
          "field '{}' follows an image, and none is loaded; add one to `fields`", follower));
    }
    return place_among_loaded(candidates[*image].name);
  }

  // The leader is the field that others depend on: they follow it, or it has a SampleLambda.
  void choose_leader() {
    const auto follower = std::ranges::find_if(lists_, starts_with_follow);
    has_followers_ = follower != lists_.end();
    if (has_followers_) leader_ = followed_image(names_[follower - lists_.begin()]);
    for (std::size_t i = 0; i < fields_.size(); ++i) {
      if (!has_sample_lambda(lists_[i])) continue;
      if (leader_ && leader_ != i) {
        throw ArgumentError(fmt::format(
            "field '{}': SampleLambda: only one field's list can have one, and with masks, boxes "
            "or keypoints that is the first image's; move it there",
            names_[i]));
      }
      leader_ = i;
      user_sees_all_fields_ = true;
    }
    const auto has_views = [](const Nodes& nodes) { return contains<node::Views>(nodes); };
    if (leader_ && std::ranges::any_of(lists_, has_views)) {
      throw ArgumentError(
          "Views: it cannot go with masks, boxes, keypoints or a SampleLambda; leave those out of "
          "`fields`");
    }
  }

  [[nodiscard]] FieldState stored_state(std::size_t i) const {
    const Field& field = *fields_[i];
    const bool comes_from_user = user_sees_all_fields_ && leader_ != i;
    FieldState state{.field = &field,
                     .loaded = fields_,
                     .dtype = field.dtype,
                     .dtype_is_certain = !comes_from_user};
    if (field.type == FieldType::kImage) {
      state.image = ImageState{.channels = static_cast<int>(field.shape[2]),
                               .height = side_range(field, loaded_[i], 0),
                               .width = side_range(field, loaded_[i], 1),
                               .size_is_open = comes_from_user};
    } else if (is_array_image(i)) {
      if (user_sees_all_fields_) {
        throw ArgumentError(
            "an image's ops on an array cannot go with a SampleLambda; use a Lambda");
      }
      check_bands_come_first(field.shape);
      const int height_axis = static_cast<int>(field.shape.size()) - 2;
      state.image = ImageState{.channels = height_axis == 0 ? 1 : static_cast<int>(field.shape[0]),
                               .height = side_range(field, loaded_[i], height_axis),
                               .width = side_range(field, loaded_[i], height_axis + 1),
                               .is_array = true};
      for (SideRange* side : {&state.image->height, &state.image->width})
        side->min = std::max(side->min, 1);  // An empty array fails when it is loaded.
    }
    return state;
  }

  void add_columns(std::size_t i) {
    const Nodes& nodes = lists_[i];
    const FieldState stored = stored_state(i);
    const auto views = std::ranges::find_if(nodes, &Node::is<node::Views>);
    if (views == nodes.end() || !stored.image || stored.image->is_array) {
      add_column(i, nodes, stored);
    } else {
      add_views(i, Nodes(nodes.begin(), views), views->branches(), Nodes(views + 1, nodes.end()));
    }
  }

  ColumnPlan& add_column(std::size_t i, const Nodes& given, const FieldState& start) {
    auto [nodes, state] = check(given, start);
    if (state.ends_with_user) {
      const auto last = std::find_if(nodes.rbegin(), nodes.rend(),
                                     [](const Node& node) { return node.is<node::UserCall>(); });
      std::get<node::UserCall>(last->kind).is_last = true;
    }
    std::optional<node::Write> earlier_conversions;
    if (state.image) earlier_conversions = start.image->write;

    ColumnPlan column{.name = names_[i],
                      .index = plan_.columns.size(),
                      .field = fields_[i],
                      .field_index = loaded_[i].index,
                      .is_array_image = state.image && state.image->is_array,
                      .dtype = state.dtype};
    column.pipeline = column.is_array_image ? pipeline_of_array_image(nodes)
                                            : split_into_stages(fuse(nodes, earlier_conversions));
    column.has_chosen_dtype = contains<node::ToDtype>(given);
    if (starts_with_follow(nodes)) column.follow = *nodes.front().as<node::Follow>();

    // Coordinates are moved as float64, and are cast once.
    Nodes& on_values = column.pipeline.on_values;
    const bool has_coordinates = column.follow && column.follow->role != Role::kMask;
    if (has_coordinates && (on_values.empty() || !on_values.front().is<node::Cast>())) {
      on_values.insert(on_values.begin(), Node{node::Cast{.to = coordinate_dtype(*column.field)}});
    }
    // Labels have one form, even in a batch that chance leaves unmixed.
    Nodes& on_batch = column.pipeline.on_batch;
    if (state.soft_labels) {
      on_batch.insert(on_batch.begin(), Node{node::OneHot{*state.soft_labels}, "OneHot()"});
    }
    notes_.push_back({state, describe_ops(nodes)});
    return plan_.columns.emplace_back(std::move(column));
  }

  void add_views(std::size_t i, const Nodes& before, std::span<const Nodes> views,
                 const Nodes& after) {
    auto [shared, state] = check(before, stored_state(i));
    if (state.stage != Stage::kImage) {
      throw ArgumentError(
          "Views: it comes too late; put it before ToTensor and the ops on the batch");
    }
    state.ends_with_user = false;
    // The conversions among these ops reach each view through `state`.
    const Nodes before_views = split_into_stages(fuse(shared, node::Write())).on_image;

    for (std::size_t view = 0; view < views.size(); ++view) {
      if (check(views[view], state).state.stage == Stage::kBatch) {
        throw ArgumentError("Views: it holds an op on the batch; put that after it");
      }
      Nodes nodes = views[view];
      nodes.insert(nodes.end(), after.begin(), after.end());
      ColumnPlan& column = add_column(i, nodes, state);
      column.name = view_name(names_[i], view);
      column.view = view;
      if (std::ranges::count(names_, column.name) > 0) {
        throw ArgumentError(fmt::format(
            "Views: a view is named '{}', and so is a field; leave that out of `fields`",
            column.name));
      }
      Notes& notes = notes_.back();
      notes.before_views = before_views;
      if (!before_views.empty()) notes.ops = describe_ops(shared) + " -> " + notes.ops;
    }
  }

  void plan_box_filter() {
    std::optional<node::SanitizeBoxes> limits;
    std::vector<std::size_t> boxes;
    for (const ColumnPlan& column : plan_.columns) {
      if (const auto& filter = notes_[column.index].state.box_filter) limits = filter;
      const bool has_boxes = column.follow && column.follow->role == Role::kBoxes;
      if (has_boxes && column.field->shape.size() == 2) boxes.push_back(column.index);
    }
    if (!limits) return;
    if (boxes.size() != 1) {
      throw ArgumentError(
          "SanitizeBoundingBoxes: it needs exactly one field of [count, 4] whose list starts with "
          "BoundingBoxes");
    }
    plan_.box_filter = BoxFilter{*limits, boxes[0]};
    plan_.columns[boxes[0]].has_row_per_box = true;
    mark_named_rows(limits->labels);

    // Masks and keypoints with three axes have a row for each box if their first axis is like that
    // of the boxes. So has any other array, unless `labels` names the fields.
    const std::int64_t box_count = plan_.columns[boxes[0]].field->shape[0];
    for (ColumnPlan& column : plan_.columns) {
      const Shape& shape = column.field->shape;
      if (column.field->type != FieldType::kArray || shape.empty() || column.is_array_image)
        continue;
      const bool may_have_rows = column.follow ? shape.size() == 3 : limits->labels.empty();
      if (may_have_rows && shape[0] == box_count) column.has_row_per_box = true;
    }
  }

  // `labels` has names with commas between them.
  void mark_named_rows(const std::string& labels) {
    const std::vector<std::string_view> names(names_.begin(), names_.end());
    std::size_t start = 0;
    while (start < labels.size()) {
      const std::size_t end = labels.find(',', start);
      // There are no views beside boxes, so the columns are the fields.
      ColumnPlan& column =
          plan_.columns[index_named("field", labels.substr(start, end - start), names)];
      if (column.field->type != FieldType::kArray || column.field->shape.empty()) {
        throw ArgumentError(fmt::format(
            "SanitizeBoundingBoxes: '{}' has no rows; name arrays as 'labels'", column.name));
      }
      column.has_row_per_box = true;
      start = labels.find_first_not_of(", ", end);
    }
  }

  [[nodiscard]] bool is_leader(const ColumnPlan& column) const {
    return leader_ && column.field == fields_[*leader_];
  }

  [[nodiscard]] bool is_linked(const ColumnPlan& column) const {
    return is_leader(column) || column.follow || column.has_row_per_box || user_sees_all_fields_;
  }

  // Whether a user's function decides the column's shape or type.
  [[nodiscard]] bool is_open(const ColumnPlan& column) const {
    const std::optional<ImageState>& image = notes_[column.index].state.image;
    return (image && image->size_is_open) || contains<node::UserCall>(column.pipeline.on_values);
  }

  void lay_out(ColumnPlan& column) const {
    if (contains<node::Mix>(column.pipeline.on_batch) && (column.view || has_followers_)) {
      throw ArgumentError(
          "MixUp and CutMix cannot mix views, masks, boxes or keypoints; leave those out");
    }
    if (column.pipeline.write) {
      lay_out_image(column);
    } else {
      lay_out_values(column);
    }
    if (column.collation == Collation::kDirect) {
      column.sample_bytes = Array(column.dtype, column.shape, nullptr).size_bytes();
    }
  }

  void lay_out_image(ColumnPlan& column) const {
    const ImageState& image = *notes_[column.index].state.image;
    ImageOutput& output = column.output;
    output.format = format_of_first_pass(image.write);
    output.has_patches = contains<node::Erase>(
        column.pipeline.on_image, [](const node::Erase& erase) { return erase.patch.has_value(); });
    if (is_open(column)) {
      column.collation = Collation::kStacked;
    } else {
      set_image_shape(column, image);
    }
    if (plan_.options.defer_conversion) defer_conversion(column, image.channels);
  }

  void set_image_shape(ColumnPlan& column, const ImageState& image) const {
    if (!image.has_one_size() && !allows_mixed_sizes(plan_.options)) {
      throw ArgumentError(
          "the images would differ in size, so they cannot be stacked; add RandomResizedCrop, "
          "Resize and CenterCrop, or ResizeToBucket, or give collate=\"pad\", collate=\"list\" or "
          "batch_size=1");
    }
    if (!image.has_one_size()) {
      column.collation = Collation::kStacked;
      column.shape = {image.channels, kVariable, kVariable};
      if (image.write.channels_last) column.shape = {kVariable, kVariable, image.channels};
      return;
    }
    const Size size{image.height.max, image.width.max};
    const std::int64_t area = std::int64_t{size.height} * size.width;
    if (area > kMaxPixels) {
      throw ArgumentError("the images would have over 2^28 pixels; give a smaller size");
    }
    column.shape = {image.channels, size.height, size.width};
    if (image.write.channels_last) column.shape = {size.height, size.width, image.channels};
    column.output.size = size;

    const PlanOptions& options = plan_.options;
    const std::int64_t samples_per_thread =
        std::max<std::int64_t>((options.batch_size + options.threads - 1) / options.threads, 1);
    const auto bytes = area * image.channels * static_cast<std::int64_t>(size_of(column.dtype));
    column.output.outgrows_cache = bytes > kCachedBytesPerThread / samples_per_thread;
  }

  // Makes the column uint8, and notes the conversion that is then left to do.
  static void defer_conversion(ColumnPlan& column, int channels) {
    if (column.dtype == DType::kUInt8) return;
    Pipeline& pipeline = column.pipeline;
    const bool blends = contains<node::Mix>(
        pipeline.on_batch, [](const node::Mix& mix) { return mix.kind == node::Mix::kMixUp; });
    if (blends || column.output.has_patches || !pipeline.on_values.empty()) {
      throw ArgumentError(
          "normalize_on_device cannot go with MixUp, or with erasing or a Lambda after ToTensor; "
          "turn it off");
    }
    // A Conversion describes one pass. With more, the loader converts the images itself.
    if (pipeline.write->passes.size() > 1) return;
    OutputFormat& format = column.output.format;
    column.deferred = Conversion{format.dtype,
                                 {format.offset.begin(), format.offset.begin() + channels},
                                 {format.scale.begin(), format.scale.begin() + channels},
                                 format.channels_last};
    pipeline.write->passes = {node::Write::Pass()};
    format.dtype = DType::kUInt8;
    column.dtype = DType::kUInt8;
  }

  void lay_out_values(ColumnPlan& column) const {
    Shape& shape = column.shape = column.field->shape;
    if (column.follow && column.follow->role == Role::kMask) {  // Its image gives the last axes.
      shape.resize(column.field->type == FieldType::kImage ? 0 : shape.size() - 2);
    }
    if (column.is_array_image) {
      const ImageState& image = *notes_[column.index].state.image;
      const bool is_fixed = image.has_one_size();
      shape[shape.size() - 2] = is_fixed ? image.height.max : kVariable;
      shape.back() = is_fixed ? image.width.max : kVariable;
    }
    if (column.has_row_per_box && !shape.empty()) shape[0] = kVariable;
    if (std::ranges::count(shape, kVariable) > 0) {
      column.collation = Collation::kPadded;
    } else if (is_linked(column) || is_open(column)) {
      column.collation = Collation::kStacked;
    }
  }

  void group_columns() {
    ColumnGroup linked{ColumnGroup::kLinked};
    for (const ColumnPlan& column : plan_.columns) {
      if (is_leader(column)) {
        linked.columns.insert(linked.columns.begin(), column.index);
      } else if (is_linked(column)) {
        linked.columns.push_back(column.index);
      } else if (!column.view) {
        plan_.groups.push_back({ColumnGroup::kSingle, {column.index}});
      } else if (column.view == 0) {
        plan_.groups.push_back(
            {ColumnGroup::kViews, {column.index}, notes_[column.index].before_views});
      } else {
        plan_.groups.back().columns.push_back(column.index);
      }
    }
    if (leader_) plan_.groups.insert(plan_.groups.begin(), linked);

    // A user's function comes last, so that it is seldom called for a sample that is damaged.
    std::ranges::stable_partition(plan_.groups,
                                  [&](const ColumnGroup& group) { return !calls_user(group); });
  }

  [[nodiscard]] bool calls_user(const ColumnGroup& group) const {
    return contains<node::UserCall>(group.before_views) ||
           std::ranges::any_of(group.columns, [&](std::size_t index) {
             return calls_user_on_samples(plan_.columns[index].pipeline);
           });
  }

  // A label that its field cannot hold fails now, and not at the end of the epoch.
  void check_padding_label() const {
    const std::optional<std::int64_t>& label = plan_.options.padding_label;
    if (!label) return;
    if (std::ranges::count(fields_, Role::kLabel, &Field::role) == 0) {
      throw ArgumentError(
          "padding_label needs a label among the fields; use each batch's count of padding "
          "instead");
    }
    for (const ColumnPlan& column : plan_.columns) {
      if (column.field->role != Role::kLabel) continue;
      std::int64_t unused = 0;
      in_field(column.name,
               [&] { convert_numbers(DType::kInt64, &*label, column.dtype, &unused, 1); });
    }
  }

  // The number of classes, if an op makes the column a probability for each.
  [[nodiscard]] std::optional<std::int64_t> soft_classes(const ColumnPlan& column) const {
    std::optional<std::int64_t> classes;
    for (const Notes& notes : notes_) {
      const std::optional<SoftLabels>& labels = notes.state.soft_labels;
      if (labels && labels->field == column.name) classes = labels->classes;
    }
    return classes;
  }

  [[nodiscard]] std::string describe_result(const ColumnPlan& column) const {
    if (const auto classes = soft_classes(column)) return fmt::format("float32 [N, {}]", *classes);
    if (is_open(column) && !column.follow) return "as the Lambda gives it";
    std::vector<std::string> axes = {column.collation == Collation::kListed ? "a list" : "N"};
    const char* variable = column.collation == Collation::kPadded ? "padded" : "any";
    for (const std::int64_t extent : column.shape) {
      axes.push_back(extent == kVariable ? variable : std::to_string(extent));
    }
    if (column.follow && column.follow->role == Role::kMask) axes.emplace_back("the images' size");
    return fmt::format("{} [{}]", name_of(column.listed_dtype.value_or(column.dtype)),
                       fmt::join(axes, ", "));
  }

  [[nodiscard]] std::string describe(const ColumnPlan& column) const {
    const Field& field = *column.field;
    const bool decodes = field.type == FieldType::kImage && field.shape[0] == kVariable;
    return fmt::format("{}: {}{} -> {}", column.name, decodes ? "decode what is needed -> " : "",
                       notes_[column.index].ops, describe_result(column));
  }

  void summarize() {
    for (const ColumnGroup& group : plan_.groups) {
      plan_.calls_user_on_samples |= calls_user(group);
      plan_.uses_sample_streams |= !group.before_views.empty();
    }
    std::vector<std::string> lines;
    std::size_t bytes = 0;
    bool bytes_are_known = true;
    for (const ColumnPlan& column : plan_.columns) {
      const Pipeline& pipeline = column.pipeline;
      plan_.calls_user_on_batches |= contains<node::BatchUserCall>(pipeline.on_batch);
      plan_.uses_sample_streams |= !pipeline.on_image.empty();
      plan_.uses_sample_streams |= !std::ranges::all_of(pipeline.on_values, &Node::is<node::Cast>);
      const std::optional<std::int64_t> classes = soft_classes(column);
      bytes += classes ? *classes * sizeof(float) : column.sample_bytes;
      bytes_are_known &= column.collation == Collation::kDirect;
      lines.push_back(describe(column));
    }
    if (plan_.options.defer_conversion && plan_.calls_user_on_batches) {
      throw ArgumentError("normalize_on_device cannot go with a BatchLambda; turn it off");
    }
    if (bytes_are_known && !plan_.calls_user_on_batches) plan_.sample_bytes = bytes;
    plan_.description = fmt::to_string(fmt::join(lines, "\n"));
  }

  const std::string& dataset_name_;
  const Schema& schema_;

  // These four have an item for each loaded field.
  const std::vector<LoadedField>& loaded_;
  std::vector<const Field*> fields_;
  std::vector<std::string> names_;
  std::vector<Nodes> lists_;

  // Places among the loaded fields.
  std::optional<std::size_t> image_with_plain_list_;
  std::optional<std::size_t> leader_;

  bool has_followers_ = false;
  bool user_sees_all_fields_ = false;

  Plan plan_;
  std::vector<Notes> notes_;  // For each column.
};

}  // namespace

Plan make_plan(const std::string& dataset_name, const Schema& schema,
               const std::vector<LoadedField>& fields, const Transforms& transforms,
               const PlanOptions& options) {
  return Planner(dataset_name, schema, fields, options).make(transforms);
}

}  // namespace headrace
