#include "loader/plan.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <tuple>

#include "base/context.h"
#include "base/names.h"
#include "headrace/error.h"

namespace headrace {
namespace {

using Ops = std::vector<Op>;

// By Role.
constexpr std::string_view kFollowingOps[] = {"", "", "Mask", "BoundingBoxes", "KeyPoints"};

Ops flattened(const Ops& ops, Ops all = {}) {
  for (const Op& op : ops) {
    if (op.name() == "Compose") {
      all = flattened(op.transforms(), std::move(all));
    } else {
      all.push_back(op);
    }
  }
  return all;
}

bool holds(const Ops& ops, std::string_view name) {
  return std::ranges::any_of(
      ops, [&](const Op& op) { return op.name() == name || holds(op.transforms(), name); });
}

bool follows(const Ops& ops) {
  return !ops.empty() && std::ranges::count(kFollowingOps, ops[0].name()) > 0;
}

FieldSpec spec_of(const Field& field, const FieldStats& stats) {
  FieldSpec spec{
      .field = &field, .is_image = field.type == FieldType::kImage, .dtype = field.dtype};
  if (!spec.is_image) return spec;
  const auto extent = [&](int i) {
    // With no samples, any size will do that no crop exceeds.
    if (stats.min_shape.empty()) {
      const int side = field.shape[i] == kVariable ? 4096 : static_cast<int>(field.shape[i]);
      return Extent{side, side};
    }
    return Extent{static_cast<int>(stats.min_shape[i]), static_cast<int>(stats.max_shape[i])};
  };
  spec.channels = static_cast<int>(field.shape[2]);
  spec.height = extent(0);
  spec.width = extent(1);
  return spec;
}

// A list for each of `loaded`. That of a field which follows the image starts by saying so.
std::vector<Ops> ops_by_field(const Dataset& dataset, const Schema& loaded,
                              const Transforms& transforms) {
  std::vector<Ops> lists(loaded.size());
  for (const auto& [name, ops] : transforms.by_field()) {
    std::ignore = dataset.field_index(name);
    const auto field = std::ranges::find(loaded, name, &Field::name);
    if (field == loaded.end())
      throw ArgumentError(
          fmt::format("field '{}' has a pipeline, but is not among `fields`", name));
    lists[field - loaded.begin()] = flattened(ops);
  }
  const auto image = std::ranges::find_if(loaded, [](const Field& field) {
    return field.type == FieldType::kImage && field.role != Role::kMask;
  });
  if (image == loaded.end() && !transforms.for_image().empty()) {
    throw ArgumentError(
        dataset.path().string() +
        ": a list of ops applies to the image field, and none is loaded; give ops by field");
  }
  if (image == loaded.end()) return lists;
  if (!transforms.for_image().empty())
    lists[image - loaded.begin()] = flattened(transforms.for_image());
  for (std::size_t i = 0; i < loaded.size(); ++i) {
    const std::string_view op = kFollowingOps[static_cast<int>(loaded[i].role)];
    if (!op.empty() && !follows(lists[i])) lists[i].insert(lists[i].begin(), Op::make(op));
  }
  return lists;
}

std::optional<std::size_t> lead_of(const Schema& loaded, const std::vector<Ops>& lists) {
  const auto follower = std::ranges::find_if(lists, follows);
  std::optional<std::size_t> lead;
  for (std::size_t i = 0; follower != lists.end() && !lead; ++i) {
    if (i == loaded.size()) {
      throw ArgumentError(
          fmt::format("field '{}' follows an image, and none is loaded; add one to `fields`",
                      loaded[follower - lists.begin()].name));
    }
    if (loaded[i].type == FieldType::kImage && !follows(lists[i])) lead = i;
  }
  for (std::size_t i = 0; i < loaded.size(); ++i) {
    if (holds(lists[i], "SampleLambda") && std::exchange(lead, i).value_or(i) != i) {
      throw ArgumentError(fmt::format(
          "field '{}': SampleLambda: only one field's list can have one, and with masks, boxes or "
          "keypoints that is the first image's; move it there",
          loaded[i].name));
    }
  }
  if (lead && std::ranges::any_of(lists, [](const Ops& ops) { return holds(ops, "Views"); })) {
    throw ArgumentError(
        "Views: it cannot go with masks, boxes, keypoints or a SampleLambda; leave those out of "
        "`fields`");
  }
  return lead;
}

void add_field(const FieldSpec& spec, std::size_t source, const Ops& ops,
               std::vector<ColumnPlan>& columns) {
  const Field& field = *spec.field;
  const auto split = std::ranges::find(ops, "Views", &Op::name);
  if (split == ops.end() || !spec.is_image) {
    columns.push_back({field.name, source, &field, Pipeline(spec, ops)});
    return;
  }
  const auto before = std::make_shared<const Pipeline>(spec, Ops(ops.begin(), split));
  if (before->spec().stage != Stage::kCanvas)
    throw ArgumentError(
        "Views: it comes too late; put it before ToTensor and the ops on the batch");
  if (before->spec().user_is_last) *before->spec().user_is_last = false;
  const auto views = static_cast<int>(split->transforms().size());
  for (int view = 0; view < views; ++view) {
    const Ops own = flattened({split->transforms()[view]});
    ColumnPlan column{fmt::format("{}.{}", field.name, view),
                      source,
                      &field,
                      Pipeline(before->spec(), flattened({split + 1, ops.end()}, own)),
                      view,
                      views,
                      before->changes_canvas() ? before : nullptr};
    if (Pipeline(before->spec(), own).changes_batch())
      throw ArgumentError("Views: it holds an op on the batch; put that after it");
    if (std::ranges::count(*spec.loaded, column.name, &Field::name) > 0)
      throw ArgumentError(
          fmt::format("Views: a view is named '{}', and so is a field; leave that out of `fields`",
                      column.name));
    columns.push_back(std::move(column));
  }
}

void lay_out(ColumnPlan& column, const Plan& plan, const Plan::Options& options) {
  const FieldSpec& spec = column.pipeline.spec();
  const bool is_lead = plan.lead && &plan.columns[*plan.lead] == &column;
  if (spec.mixes_samples &&
      (column.views > 0 || std::ranges::any_of(plan.columns, [](const ColumnPlan& other) {
         return other.pipeline.spec().following.has_value();
       }))) {
    throw ArgumentError(
        "MixUp and CutMix cannot mix views, masks, boxes or keypoints; leave those out");
  }
  column.plain = !is_lead && !plan.shares_whole_sample && !spec.following &&
                 !spec.calls_user_on_samples && !column.has_row_per_box && column.views == 0;
  column.shape = column.field->shape;
  if (spec.is_image) {
    column.gathered = column.pipeline.is_open();
    column.shape =
        column.gathered ? Shape() : column.pipeline.write_to_batches(options.samples_per_thread);
    if (options.defer_conversion) column.pending = column.pipeline.defer_conversion();
  } else {
    // A mask takes the images' size.
    const bool is_mask = spec.following && spec.following->role == Role::kMask;
    if (is_mask)
      column.shape.resize(column.field->type == FieldType::kImage ? 0 : column.shape.size() - 2);
    if (column.has_row_per_box && !column.shape.empty()) column.shape[0] = kVariable;
    column.padded = std::ranges::count(column.shape, kVariable) > 0;
    column.gathered = column.padded || !column.plain;
  }
  if (!column.gathered) column.bytes = Array(spec.dtype, column.shape, nullptr).size_bytes();
}

// Without `labels`, an array has a row for each box if its first axis is like that of the boxes.
void plan_box_filter(Plan& plan) {
  std::vector<std::string_view> names;
  std::vector<std::size_t> boxes;
  for (const ColumnPlan& column : plan.columns) {
    const FieldSpec& spec = column.pipeline.spec();
    if (spec.box_filter) plan.box_filter = spec.box_filter;
    if (spec.following && spec.following->role == Role::kBoxes && column.field->shape.size() == 2)
      boxes.push_back(names.size());
    names.emplace_back(column.name);
  }
  if (!plan.box_filter) return;
  if (boxes.size() != 1) {
    throw ArgumentError(
        "SanitizeBoundingBoxes: it needs exactly one field of [count, 4] whose list starts with "
        "BoundingBoxes");
  }
  plan.filtered_boxes = boxes[0];
  plan.columns[boxes[0]].has_row_per_box = true;
  const std::string& labels = plan.box_filter->labels;
  for (std::size_t at = 0, end = 0; at < labels.size(); at = labels.find_first_not_of(", ", end)) {
    end = labels.find(',', at);
    ColumnPlan& column = plan.columns[index_named("field", labels.substr(at, end - at), names)];
    if (column.field->type != FieldType::kArray || column.field->shape.empty())
      throw ArgumentError(fmt::format(
          "SanitizeBoundingBoxes: '{}' has no rows; name arrays as 'labels'", column.name));
    column.has_row_per_box = true;
  }
  for (ColumnPlan& column : plan.columns) {
    const Field& field = *column.field;
    const bool follower = column.pipeline.spec().following.has_value();
    column.has_row_per_box |=
        field.type == FieldType::kArray &&
        (follower ? field.shape.size() == 3 : labels.empty() && !field.shape.empty()) &&
        field.shape[0] == plan.columns[boxes[0]].field->shape[0];
  }
}

}  // namespace

Plan::Plan(const Dataset& dataset, const std::vector<std::string>& fields,
           const Transforms& transforms, const Options& options) {
  Schema loaded;
  for (const std::string& name : fields) {
    if (std::ranges::count(fields, name) > 1)
      throw ArgumentError(fmt::format("`fields` has '{}' twice", name));
    loaded.push_back(dataset.schema()[dataset.field_index(name)]);
  }
  const auto in_field = [&](const std::string& name, const std::function<void()>& work) {
    try {
      work();
    } catch (const Error&) {
      rethrow_at(fmt::format("{}: field '{}'", dataset.path().string(), name));
    }
  };
  const std::vector<Ops> lists = ops_by_field(dataset, loaded, transforms);
  lead = lead_of(loaded, lists);
  shares_whole_sample = lead && holds(lists[*lead], "SampleLambda");
  for (std::size_t i = 0; i < fields.size(); ++i) {
    const std::size_t source = dataset.field_index(fields[i]);
    FieldSpec spec = spec_of(dataset.schema()[source], dataset.stats(fields[i]));
    spec.loaded = &loaded;
    spec.size_is_open = spec.is_image && shares_whole_sample && i != lead;
    in_field(fields[i], [&] { add_field(spec, source, lists[i], columns); });
  }
  plan_box_filter(*this);
  for (ColumnPlan& column : columns) {
    in_field(column.name, [&] { lay_out(column, *this, options); });
    const FieldSpec& spec = column.pipeline.spec();
    all_plain &= column.plain;
    calls_user |= spec.calls_user_on_samples || spec.calls_user_on_batches;
    changes_batches |= column.pipeline.changes_batch();
    if (options.defer_conversion && spec.calls_user_on_batches)
      throw ArgumentError("normalize_on_device cannot go with a BatchLambda; turn it off");
  }
}

std::string Plan::describe() const {
  std::vector<std::string> lines;
  for (const ColumnPlan& column : columns) {
    const FieldSpec& spec = column.pipeline.spec();
    const bool decodes =
        column.field->type == FieldType::kImage && column.field->shape[0] == kVariable;
    std::string form = fmt::format("{} [N", name_of(spec.dtype));
    for (const std::int64_t extent : column.shape)
      form += extent == kVariable ? ", padded" : fmt::format(", {}", extent);
    form += spec.following && spec.following->role == Role::kMask ? ", the images' size]" : "]";
    if (column.pipeline.is_open() && !spec.following) form = "as the Lambda gives it";
    for (const ColumnPlan& other : columns) {
      const auto& labels = other.pipeline.spec().soft_labels;
      if (labels && labels->field == column.name)
        form = fmt::format("float32 [N, {}]", labels->classes);
    }
    lines.push_back(fmt::format("{}: {}{}{} -> {}", column.name,
                                decodes ? "decode what is needed -> " : "",
                                column.before_views ? column.before_views->describe() + " -> " : "",
                                column.pipeline.describe(), form));
  }
  return fmt::to_string(fmt::join(lines, "\n"));
}

}  // namespace headrace
