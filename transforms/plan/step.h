#pragma once

#include <array>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "headrace/op.h"
#include "headrace/random.h"
#include "headrace/schema.h"
#include "transforms/plan/scene.h"

namespace headrace {

// The sizes that one side of an image may have.
struct Extent {
  int least = 0;
  int most = 0;
};

// The parts of a pipeline, in their order.
enum class Stage : std::uint8_t {
  kCanvas,   // An image that is yet to be written.
  kPatches,  // The same, with rectangles to erase afterwards.
  kValues,   // An array, in the hands of a user's function.
  kBatch,
};

enum class BoxFormat : std::uint8_t { kXyxy, kXywh, kCxcywh };

// How a mask, boxes or keypoints follow an image.
struct Following {
  Role role = Role::kNone;
  double fill = 0;
  BoxFormat format = BoxFormat::kXyxy;
};

// Which boxes to keep, and the fields that have a row for each.
struct BoxFilter {
  double min_size = 1;
  double min_area = 1;
  std::string labels;  // With commas between them.

  bool operator==(const BoxFilter&) const = default;
};

// A label field that becomes probabilities.
struct SoftLabels {
  std::string field;
  std::int64_t classes = 0;

  bool operator==(const SoftLabels&) const = default;
};

// What the planner knows of a field at one point of its pipeline.
struct FieldSpec {
  const Field* field = nullptr;
  const Schema* loaded = nullptr;  // All fields of the batch. Only while planning.
  Stage stage = Stage::kCanvas;
  bool has_ops = false;

  // What the last pass writes.
  bool is_image = false;
  DType dtype = DType::kUInt8;
  int channels = 0;
  Extent height;
  Extent width;
  bool channels_last = false;
  bool patched = false;
  bool sets_dtype = false;

  // A floating-point image's values are (pixel - offset) * scale.
  std::array<double, 3> offset = {};
  std::array<double, 3> scale = {1, 1, 1};

  // A user's function may give an image of any size, which holds until an op sets one. It may give
  // any array if it does not get an image's pixels, or while no op has followed it.
  bool size_is_open = false;
  bool values_are_open = false;
  std::shared_ptr<bool> user_is_last;

  bool calls_user_on_samples = false;
  bool calls_user_on_batches = false;
  bool needs_floats = false;  // So the conversion cannot be left to a device.
  bool mixes_samples = false;

  std::optional<Following> following;
  std::optional<BoxFilter> box_filter;
  std::optional<SoftLabels> soft_labels;

  void set_size(Size size) {
    height = {size.height, size.height};
    width = {size.width, size.width};
    size_is_open = false;
  }
  [[nodiscard]] bool has_one_size() const {
    return !size_is_open && height.least == height.most && width.least == width.most;
  }

  [[nodiscard]] bool ends_with_user() const { return user_is_last && *user_is_last; }

  // Throws ArgumentError if the image has become floating point.
  void require_pixels() const;
};

// What a planned op does at run time: one of these, or nothing if the last pass does its work.
struct Action {
  using OnCanvas = std::function<void(Canvas&, Random&)>;
  using OnValue = std::function<void(Array&, Scene&, Random&)>;
  using OnBatch = std::function<void(BatchScene&, Random&)>;

  OnCanvas on_canvas;
  OnValue on_value;
  OnBatch on_batch;
};

// What an Op does.
class Step {
 public:
  static const Step& of(const Op& op) { return *op.step_; }
  static Op wrap(std::string name, Step step);

  // An op on the canvas that needs nothing from its plan.
  static Step simple(std::function<void(FieldSpec&)> plan, Action::OnCanvas apply);

  // The same for one that needs 8-bit pixels and keeps their size.
  static Step on_pixels(Action::OnCanvas apply);

  // Runs once. It updates the spec, or throws an ArgumentError with the cure.
  std::function<Action(FieldSpec&)> plan;

  // The last stage in which it can come.
  Stage latest = Stage::kCanvas;
  bool images_only = true;

  // It only describes a part of the stored image, so running it costs next to nothing.
  bool is_lazy = false;

  bool is_random = true;

  // The arguments that differ from their defaults, as text.
  std::string shown_arguments;
};

// Checks that `op` can come here, and plans it. An error names it.
Action plan_op(const Op& op, FieldSpec& spec);

// A list of ops as one.
Action plan_ops(const std::vector<Op>& ops, FieldSpec& spec);

// `labels` as float32, N × classes. It makes them so if they are class numbers.
const Array& soften(const SoftLabels& labels, BatchScene& scene);

inline bool is_string(const Field& field) {
  return field.type == FieldType::kText || field.type == FieldType::kBytes;
}

}  // namespace headrace
