#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/names.h"
#include "base/numbers.h"
#include "headrace/error.h"
#include "transforms/ops/table.h"

namespace headrace {
namespace {

// The logarithm of a draw from Gamma(shape), by Marsaglia and Tsang's method. The draw itself
// underflows for a small shape.
double draw_log_gamma(double shape, Random& random) {
  const double d = shape + 2.0 / 3;  // For Gamma(shape + 1), which the last term brings back.
  while (true) {
    const double x = draw_normal(random);
    const double v = std::pow(1 + x / std::sqrt(9 * d), 3);
    if (v > 0 && std::log(1 - random.uniform()) < x * x / 2 + d * (1 - v + std::log(v)))
      return std::log(d * v) + std::log(1 - random.uniform()) / shape;
  }
}

double draw_beta(double alpha, Random& random) {
  const double first = draw_log_gamma(alpha, random);
  return 1 / (1 + std::exp(draw_log_gamma(alpha, random) - first));
}

Column& column_of(Batch& batch, const std::string& name) {
  return batch.columns[&batch.column(name) - batch.columns.data()];
}

// Calls `change` on each sample, with the one before it as that was. The first takes the last.
void with_neighbours(const Array& values,
                     const std::function<void(std::uint8_t*, const std::uint8_t*)>& change) {
  const auto all = values.as<std::uint8_t>();
  const std::size_t bytes = all.size() / values.shape()[0];
  const Bytes last(all.end() - bytes, all.end());
  for (std::size_t at = all.size() - bytes; at > 0; at -= bytes) change(&all[at], &all[at - bytes]);
  change(all.data(), last.data());
}

void mix_samples(const Array& values, double share) {
  if (!is_floating(values.dtype()) || values.dtype() == DType::kFloat64) {
    throw ArgumentError(fmt::format("MixUp: a Lambda gave it {}; give float16, bfloat16 or float32",
                                    name_of(values.dtype())));
  }
  const std::size_t count = values.size_bytes() / size_of(values.dtype()) / values.shape()[0];
  with_neighbours(values, [&](std::uint8_t* own, const std::uint8_t* other) {
    kernels().mix(values.dtype(), own, other, count, share);
  });
}

// Returns the share of each image that is still its own.
double paste_neighbours(const Array& images, bool channels_last, double share, Random& random) {
  const Shape& shape = images.shape();
  if (shape.size() != 4) throw ArgumentError("CutMix: a Lambda gave it no images; give three axes");
  const Size size{static_cast<int>(shape[channels_last ? 1 : 2]),
                  static_cast<int>(shape[channels_last ? 2 : 3])};
  const double reach = 0.5 * std::sqrt(1 - share);
  const Rect rect = draw_around(
      size, {static_cast<int>(reach * size.height), static_cast<int>(reach * size.width)}, random);
  const std::size_t pixel = size_of(images.dtype()) * (channels_last ? shape[3] : 1);
  with_neighbours(images, [&](std::uint8_t* own, const std::uint8_t* other) {
    for (std::int64_t plane = 0; plane < (channels_last ? 1 : shape[1]); ++plane) {
      for (int y = rect.top; y < rect.top + rect.height; ++y) {
        const std::size_t at = ((plane * size.height + y) * size.width + rect.left) * pixel;
        std::memcpy(own + at, other + at, rect.width * pixel);
      }
    }
  });
  return 1 - static_cast<double>(rect.height) * rect.width / size.height / size.width;
}

SoftLabels plan_labels(FieldSpec& spec, const std::string& name, std::int64_t classes) {
  std::vector<std::string_view> names;
  for (const Field& field : *spec.loaded) names.emplace_back(field.name);
  const Field* field = spec.field;
  if (!name.empty()) {
    field = &(*spec.loaded)[index_named("field", name, names)];
  } else if (spec.is_image) {
    const auto label = std::ranges::find(*spec.loaded, Role::kLabel, &Field::role);
    if (label == spec.loaded->end())
      throw ArgumentError("no label field is loaded; load one, or name a field as 'labels'");
    field = &*label;
  }
  const bool numbers = field->shape.empty() && !is_floating(field->dtype);
  const bool shares = field->shape.size() == 1 && field->shape[0] > 0;
  if (!numbers && !shares) {
    throw ArgumentError(
        fmt::format("field '{}' holds neither class numbers nor a share for each class; name "
                    "another as 'labels'",
                    field->name));
  }
  if (classes == 0 && spec.soft_labels) classes = spec.soft_labels->classes;
  if (classes == 0) classes = shares ? field->shape[0] : std::ssize(field->classes);
  if (classes == 0)
    throw ArgumentError(
        fmt::format("field '{}' names no classes; give 'num_classes'", field->name));
  if (shares ? classes != field->shape[0] : classes < std::ssize(field->classes)) {
    throw ArgumentError(fmt::format("field '{}' has {} classes; give that as 'num_classes'",
                                    field->name,
                                    shares ? field->shape[0] : std::ssize(field->classes)));
  }
  return spec.soft_labels.emplace(SoftLabels{field->name, classes});
}

Step mixing(ArgumentReader& arguments, bool cuts) {
  const double alpha = arguments.number("alpha", {1e-6, 1e6});
  const int classes = arguments.integer("num_classes", {0, 1 << 24});
  const auto plan = [=, name = arguments.text("labels")](FieldSpec& spec) -> Action {
    if (!cuts && spec.dtype == DType::kUInt8 && !spec.ends_with_user())
      throw ArgumentError("it needs floating-point values; put ToTensor before it");
    spec.mixes_samples = true;
    spec.needs_floats |= !cuts;
    return {.on_batch = [=, labels = plan_labels(spec, name, classes), image = spec.field->name,
                         channels_last = spec.channels_last](BatchScene& scene, Random& random) {
      double share = draw_beta(alpha, random);
      if (cuts) {
        share = paste_neighbours(scene.batch[image], channels_last, share, random);
      } else {
        mix_samples(scene.batch[image], share);
      }
      mix_samples(soften(labels, scene), share);
    }};
  };
  return {.plan = plan, .latest = Stage::kBatch};
}

Step mix_up(ArgumentReader& arguments) { return mixing(arguments, /*cuts=*/false); }
Step cut_mix(ArgumentReader& arguments) { return mixing(arguments, /*cuts=*/true); }

Step one_hot(ArgumentReader& arguments) {
  const int classes = arguments.integer("num_classes", {0, 1 << 24});
  const double smoothing = arguments.number("smoothing", {0, 1});
  const auto plan = [=, name = arguments.text("labels")](FieldSpec& spec) -> Action {
    return {.on_batch = [=, labels = plan_labels(spec, name, classes)](BatchScene& scene, Random&) {
      const auto shares = soften(labels, scene).as<float>();
      const double each = smoothing / static_cast<double>(labels.classes);
      for (float& share : shares.first(shares.size() - scene.unlabelled * labels.classes))
        share = static_cast<float>(share * (1 - smoothing) + each);
    }};
  };
  return {.plan = plan, .latest = Stage::kBatch, .images_only = false, .is_random = false};
}

constexpr Parameter kAlpha{"alpha", "number", "1.0"};
constexpr Parameter kClasses{"num_classes", "limit", "0"};
constexpr Parameter kLabels{"labels", "name", ""};

constexpr OpEntry kBatchOps[] = {
    {"MixUp",
     mix_up,
     {{kAlpha, kClasses, kLabels}},
     "Blends each image and its label with the one before it, by one draw from Beta(`alpha`, "
     "`alpha`) for the batch."},
    {"CutMix",
     cut_mix,
     {{kAlpha, kClasses, kLabels}},
     "Pastes one rectangle into each image from the one before it, and blends the labels by area."},
    {"OneHot",
     one_hot,
     {{kClasses, {"smoothing", "number", "0"}, kLabels}},
     "Turns labels into a float32 share for each class, and spreads `smoothing` evenly over all."},
};

}  // namespace

std::span<const OpEntry> batch_ops() { return kBatchOps; }

const Array& soften(const SoftLabels& labels, BatchScene& scene) {
  Column& column = column_of(scene.batch, labels.field);
  const Shape shape = {scene.batch.size(), labels.classes};
  column.type = FieldType::kArray;
  if (column.values.shape() == shape)
    return column.values = converted(column.values, DType::kFloat32);
  if (column.values.shape().size() != 1) {
    throw ArgumentError(
        fmt::format("field '{}' does not have {} classes; give every op the same 'num_classes'",
                    labels.field, labels.classes));
  }
  const Array numbers = converted(column.values, DType::kInt64);
  column.values = Array(DType::kFloat32, shape);
  for (std::int64_t i = 0; i < shape[0] - scene.unlabelled; ++i) {
    const std::int64_t label = numbers.as<std::int64_t>()[i];
    if (label < 0 || label >= labels.classes) {
      throw ArgumentError(fmt::format(
          "sample {} has the label {}, which is not one of {} classes; check 'num_classes'",
          scene.batch.indices.as<std::int64_t>()[i], label, labels.classes));
    }
    column.values.as<float>()[i * labels.classes + label] = 1;
  }
  return column.values;
}

}  // namespace headrace
