#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "base/file.h"
#include "base/numbers.h"
#include "formats/codecs/sheet.h"
#include "headrace/error.h"
#include "headrace/inspect.h"
#include "headrace/loader.h"
#include "headrace/random.h"

namespace headrace {
namespace {

std::vector<double> numbers_of(const Array& array, std::size_t first, std::size_t count) {
  std::vector<double> numbers(count);
  convert_numbers(array.dtype(),
                  array.as<const std::uint8_t>().data() + first * size_of(array.dtype()),
                  DType::kFloat64, numbers.data(), count);
  return numbers;
}

std::size_t count_of(const Array& array) { return array.size_bytes() / size_of(array.dtype()); }

// Each index gets a colour of its own, and 0 is black.
Array coloured(const std::vector<double>& indices, std::int64_t height, std::int64_t width) {
  Array image(DType::kUInt8, {height, width, 3});
  for (std::int64_t i = 0; i < height * width; ++i) {
    const std::uint64_t bits =
        indices[i] == 0 ? 0 : Random(std::bit_cast<std::uint64_t>(indices[i])).bits() | 0x404040;
    for (int c = 0; c < 3; ++c) image.as<std::uint8_t>()[3 * i + c] = bits >> (8 * c);
  }
  return image;
}

// Image number `number` of a batch, as H×W×C. Floats are stretched to the whole range.
Array viewable(const Array& batch, std::int64_t number) {
  const Shape shape(batch.shape().end() - 3, batch.shape().end());
  const bool ends_with_channels = shape[2] == 1 || shape[2] == 3;
  const bool is_planar = shape[0] == 3 || (shape[0] < 3 && !ends_with_channels);
  Array image(DType::kUInt8, is_planar ? Shape{shape[1], shape[2], shape[0]} : shape);
  const std::size_t size = image.size_bytes();
  const std::vector<double> values = numbers_of(batch, number * size, size);
  std::ranges::minmax_result<double> range{0, 255};
  if (batch.dtype() != DType::kUInt8) range = std::ranges::minmax(values);
  const std::size_t channels = image.shape()[2];
  for (std::size_t i = 0; i < size; ++i) {
    const std::size_t from = is_planar ? i % channels * (size / channels) + i / channels : i;
    const double share = (values[from] - range.min) / (range.max - range.min);
    image.as<std::uint8_t>()[i] = std::isfinite(share) ? std::lround(255 * share) : 0;
  }
  return image;
}

std::string label_text(const Field& field, std::int64_t label) {
  if (label < 0 || label >= std::ssize(field.classes)) return fmt::format("label {}", label);
  return fmt::format("{} ({})", field.classes[label], label);
}

// The first line has the index and the labels. The second has the first text, or else the name.
void add_stored(const Dataset& dataset, std::int64_t index, SheetCell& cell) {
  const Sample sample = dataset.at(index);
  cell.lines = {fmt::format("#{}", index)};
  for (std::size_t column = 0; column < sample.size(); ++column) {
    const Field& field = dataset.schema()[column];
    const auto* array = std::get_if<Array>(&sample[column]);
    const auto* label = std::get_if<std::int64_t>(&sample[column]);
    const auto* text = std::get_if<std::string>(&sample[column]);
    const bool has_a_plane = array != nullptr && array->shape().size() >= 2 && count_of(*array) > 0;
    if (label != nullptr && field.role == Role::kLabel) {
      cell.lines[0] += "  " + label_text(field, *label);
    } else if (text != nullptr && cell.lines.size() == 1) {
      cell.lines.push_back(*text);
    } else if (field.role == Role::kMask && has_a_plane) {
      const Shape& shape = array->shape();
      const std::size_t at = field.type == FieldType::kImage ? 0 : shape.size() - 2;
      cell.tiles.push_back(
          {coloured(numbers_of(*array, 0, shape[at] * shape[at + 1]), shape[at], shape[at + 1])});
    } else if (field.type == FieldType::kImage) {
      cell.tiles.push_back({*array});
    } else if (field.role == Role::kBoxes && array != nullptr && !cell.tiles.empty()) {
      cell.tiles[0].boxes = numbers_of(*array, 0, count_of(*array));
    }
  }
  if (cell.lines.size() == 1) cell.lines.push_back(dataset.name(index));
}

void add_loaded(const Schema& schema, const Batch& batch, std::int64_t row, SheetCell& cell) {
  const std::size_t first = cell.tiles.size();
  for (const Column& column : batch.columns) {
    const auto field = std::ranges::find(schema, column.name, &Field::name);
    const Role role = field == schema.end() ? Role::kNone : field->role;
    const Shape& shape = column.values.shape();
    const std::size_t each = count_of(column.values) / batch.size();
    if (role == Role::kMask && shape.size() >= 3 && each > 0) {
      const std::int64_t height = shape[shape.size() - 2];
      cell.tiles.push_back({coloured(numbers_of(column.values, row * each, height * shape.back()),
                                     height, shape.back())});
    } else if (column.type == FieldType::kImage && shape.size() >= 4) {
      const std::int64_t views = shape.size() == 5 ? shape[1] : 1;
      for (std::int64_t view = 0; view < views; ++view)
        cell.tiles.push_back({viewable(column.values, row * views + view)});
    } else if (role == Role::kBoxes && cell.tiles.size() > first) {
      cell.tiles[first].boxes = numbers_of(column.values, row * each, each);
    }
  }
}

}  // namespace

void preview(const Dataset& dataset, const std::filesystem::path& path,
             const Transforms& transforms, const PreviewOptions& options) {
  if (options.count < 1 || options.count > 256)
    throw ArgumentError(fmt::format("count is {}; give 1 to 256", options.count));
  if (dataset.size() == 0 ||
      std::ranges::count(dataset.schema(), FieldType::kImage, &Field::type) == 0)
    throw ArgumentError(dataset.path().string() + ": it has no images to show");
  check_replaceable(path, options.overwrite);
  // One sample from each stretch of the file, since files are often sorted by class.
  const std::int64_t count = std::min(options.count, dataset.size());
  std::vector<std::int64_t> indices;
  Random random(options.seed);
  for (std::int64_t i = 0; i < count; ++i) {
    const std::int64_t begin = dataset.size() * i / count;
    indices.push_back(begin + random.below(dataset.size() * (i + 1) / count - begin));
  }
  std::optional<Batch> batch;
  if (!transforms.for_image().empty() || !transforms.by_field().empty()) {
    Loader loader(dataset,
                  {.batch_size = count, .seed = options.seed, .prefetch = 1, .indices = indices},
                  transforms);
    batch = *loader.begin();
  }
  const Bytes png = draw_sheet(count, [&](std::int64_t row) {
    SheetCell cell;
    add_stored(dataset, indices[row], cell);
    if (batch) add_loaded(dataset.schema(), *batch, row, cell);
    return cell;
  });
  File file = File::create(path.string() + ".partial");
  file.write(0, png);
  file.publish(path, options.overwrite);
}

}  // namespace headrace
