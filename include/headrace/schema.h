#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "headrace/array.h"

namespace headrace {

enum class FieldType : std::uint8_t { kInteger, kFloat, kArray, kBytes, kText, kImage };

// What a field means beside the image.
enum class Role : std::uint8_t { kNone, kLabel, kMask, kBoxes, kKeypoints };

enum class Compression : std::uint8_t { kNone, kLz4 };

// The names that files and `headrace info` use, such as "image", "label" and "lz4".
[[nodiscard]] std::string_view name_of(FieldType type);
[[nodiscard]] std::string_view name_of(Role role);
[[nodiscard]] std::string_view name_of(Compression compression);

// In a shape: a dimension that differs from sample to sample.
inline constexpr std::int64_t kVariable = -1;

// One named column of a dataset. Make it with one of the functions below.
struct Field {
  std::string name;
  FieldType type = FieldType::kInteger;
  DType dtype = DType::kInt64;
  Shape shape;  // Of one sample. For an image: height, width, channels.
  Role role = Role::kNone;
  Compression compression = Compression::kNone;
  std::vector<std::string> classes;  // For a label: the name of each value. May be empty.

  static Field integer(std::string name);
  static Field label(std::string name, std::vector<std::string> classes = {});
  static Field floating(std::string name, DType dtype = DType::kFloat64);
  static Field array(std::string name, DType dtype, Shape shape);
  static Field bytes(std::string name);
  static Field text(std::string name);

  // Images of any size, with 1 or 3 channels when loaded. Encoded ones keep their bytes.
  static Field image(std::string name, int channels = 3);

  // Images of one size, stored as pixels. The fastest choice for small ones.
  static Field image(std::string name, int height, int width, int channels);

  // These follow the first image field wherever it is resized or turned.
  // A mask is an image of one channel whose values are indices: a palette is not applied.
  static Field mask(std::string name);
  static Field boxes(std::string name);  // float32, N×4: x1, y1, x2, y2 in pixels.
  static Field keypoints(std::string name,
                         int columns = 2);  // float32, N×columns: x, y and any more.

  // This field, with each value compressed by LZ4.
  [[nodiscard]] Field compressed() const;

  bool operator==(const Field&) const = default;
};

using Schema = std::vector<Field>;

// What the writer learned about one field.
struct FieldStats {
  // For an image: per channel, on the 0..1 scale. Exact where all images are stored as pixels,
  // else from a seeded sample. Over many files, each counts by its number of samples.
  std::vector<double> mean;
  std::vector<double> std;

  // The minimum and the maximum extent of each dimension. Empty if there are no samples.
  Shape min_shape;
  Shape max_shape;

  std::uint64_t stored_bytes = 0;
};

// A value that the writer reads from a file, on one of its own threads.
struct FileContents {
  std::filesystem::path path;
};

// One field of one sample. An image is its encoded Bytes, or a uint8 Array of H×W×C or H×W.
// An array of [bands, height, width], or a mask of [height, width], may also be an image's encoded
// Bytes, whose own values are then stored.
using Value = std::variant<std::int64_t, double, std::string, Bytes, Array, FileContents>;

// One value for each field, in the schema's order.
using Sample = std::vector<Value>;

}  // namespace headrace
