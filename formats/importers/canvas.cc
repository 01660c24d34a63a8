#include "formats/importers/canvas.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <utility>
#include <variant>

#include "base/file.h"
#include "formats/codecs/resize.h"
#include "formats/file/encode.h"
#include "formats/file/layout.h"

namespace headrace {
namespace {

// Holds the header of nearly every JPEG that has no thumbnail.
constexpr std::uint64_t kJpegHeadBytes = 16 << 10;

ImageExtent extent_of_value(const Value& value) {
  const auto* file = std::get_if<FileContents>(&value);
  if (file == nullptr) return extent_of_image(std::get<Bytes>(value));
  if (const auto extent = extent_of_jpeg(open_stream(file->path)->read_up_to(kJpegHeadBytes)))
    return *extent;
  return extent_of_image(read_file(file->path, kMaxValueBytes));
}

void multiply_points(std::span<double> rows, std::size_t columns, std::size_t points, double x,
                     double y) {
  for (std::size_t row = 0; row < rows.size(); row += columns) {
    for (std::size_t point = 0; point < points; ++point) {
      rows[row + 2 * point] *= x;
      rows[row + 2 * point + 1] *= y;
    }
  }
}

// The orientation that undoes this one. Only the two quarter turns are not their own reverse.
int reverse_of(int orientation) {
  if (orientation == 6) return 8;
  if (orientation == 8) return 6;
  return orientation;
}

}  // namespace

ImageFile open_image_file(Tree& tree, const std::string& path) {
  if (!tree.has(path))
    throw BadSample(tree.shown(path) + ": there is no such image. Check the path, or --root.");
  return image_file_of(tree, path, tree.value(path));
}

ImageFile image_file_of(const Tree& tree, const std::string& path, Value value) {
  ImageFile image{path, std::move(value)};
  try {
    image.extent = extent_of_value(image.value);
  } catch (const FormatError& error) {
    throw BadSample(fmt::format("{}: {}", tree.shown(path), error.what()));
  }
  return image;
}

bool has_proportions(DeclaredSize declared, int height, int width) {
  const double difference = std::abs(declared.height * width - declared.width * height);
  return difference <= std::max({declared.height, declared.width, 1.0 * height, 1.0 * width});
}

Canvas::Canvas(const ImageFile& image, DeclaredSize declared, const std::string& declarer,
               Exif exif, Assumptions& assumptions) {
  const ImageExtent& stored = image.extent;
  turn_ = {.orientation = stored.orientation, .height = stored.height, .width = stored.width};
  Reshaping from_upright = turn_;
  from_upright.orientation = reverse_of(stored.orientation);
  if (turn_.transposes()) std::swap(from_upright.height, from_upright.width);
  if (declared.height <= 0 || declared.width <= 0)
    declared = {1.0 * from_upright.height, 1.0 * from_upright.width};

  // Tools show the upright picture, so the stored pixels count only where the size says so.
  const bool has_upright_size =
      declared.height == from_upright.height && declared.width == from_upright.width;
  const bool has_stored_size = declared.height == stored.height && declared.width == stored.width;
  const bool is_upright =
      has_upright_size ||
      (!has_stored_size && has_proportions(declared, from_upright.height, from_upright.width));
  if (!is_upright && !has_proportions(declared, stored.height, stored.width)) {
    throw BadSample(fmt::format(
        "{} is for an image {} wide and {} high, but {} is {} wide and {} high. It was cropped, "
        "stretched or turned since, so the annotations would miss their objects. Use the original "
        "image, correct the annotations, or leave such images out with --on-error skip.",
        declarer, declared.width, declared.height, image.path, stored.width, stored.height));
  }
  if (is_upright) turn_ = from_upright;
  if (is_upright == (exif == Exif::kUpright)) turn_.orientation = 1;

  scale_y_ = height() / declared.height;
  scale_x_ = width() / declared.width;
  if (scale_y_ != 1 || scale_x_ != 1) assumptions.resized.insert(image.path);
  if (is_upright && turn_.changes()) assumptions.drawn_upright.insert(image.path);
}

void Canvas::scale(std::span<double> rows, std::size_t columns, std::size_t points) const {
  multiply_points(rows, columns, points, scale_x_, scale_y_);
}

void Canvas::scale_shares(std::span<double> rows, std::size_t columns, std::size_t points) const {
  multiply_points(rows, columns, points, width(), height());
}

bool Canvas::keeps(int height, int width) const {
  return height == this->height() && width == this->width() && !turn_.changes();
}

Array Canvas::place(const Array& value, const Field& field) const {
  if (field.role == Role::kMask) return turn_.apply(resized(value), Role::kMask);
  return turn_.apply(value, field);
}

Bytes Canvas::place(const InstanceMasks& masks) const try {
  return reshaped(masks, turn_).encode();
} catch (const ArgumentError& error) {
  throw BadSample(error.what());
}

std::vector<PixelRun> Canvas::resized(std::vector<PixelRun> runs, int height, int width) const {
  if (height == this->height() && width == this->width()) return runs;
  const Array mask(DType::kUInt8, {height, width});
  paint_runs(runs, mask.as<std::uint8_t>().data());
  const Array result = resized(mask);
  return runs_of(result.as<const std::uint8_t>());
}

Array Canvas::resized(const Array& mask) const {
  Scratch memory;
  const MutablePixels source =
      memory.pixels(1, static_cast<int>(mask.shape()[0]), static_cast<int>(mask.shape()[1]));
  std::ranges::copy(mask.as<const std::uint8_t>(), source.data);
  Resizer resizer;
  const Rect needed = resizer.prepare({source.height,
                                       source.width,
                                       height(),
                                       width(),
                                       Filter::kNearest,
                                       {0, 0, height(), width()}});
  Array result(DType::kUInt8, {height(), width()});
  interleave(resizer.run(source.crop(needed)), result.as<std::uint8_t>().data());
  return result;
}

}  // namespace headrace
