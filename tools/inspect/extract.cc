#include <fcntl.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cmath>
#include <utility>

#include "base/file.h"
#include "base/numbers.h"
#include "base/text.h"
#include "formats/codecs/image.h"
#include "formats/file/layout.h"
#include "headrace/error.h"
#include "headrace/inspect.h"

namespace headrace {
namespace {

namespace fs = std::filesystem;

std::string json_string(std::string_view text) {
  std::string json = "\"";
  for (const char c : as_utf8(text)) {
    if (c == '"' || c == '\\') json += '\\';
    json += static_cast<unsigned char>(c) < ' ' ? fmt::format("\\u{:04x}", static_cast<int>(c))
                                                : std::string(1, c);
  }
  return json + '"';
}

std::string json_number(double value) {
  std::string text = fmt::to_string(value);
  if (!std::isfinite(value)) return json_string(text);
  return text.find_first_of(".e") == std::string::npos ? text + ".0" : text;
}

std::string json_list(std::span<const double> values, std::span<const std::int64_t> shape) {
  if (shape.empty()) return json_number(values[0]);
  std::vector<std::string> items;
  const std::size_t step = shape[0] == 0 ? 0 : values.size() / shape[0];
  for (std::size_t at = 0; at < values.size(); at += step)
    items.push_back(json_list(values.subspan(at, step), shape.subspan(1)));
  return fmt::format("[{}]", fmt::join(items, ", "));
}

Bytes npy_file(Array array) {
  if (array.dtype() == DType::kBFloat16)
    array = converted(array, DType::kFloat32);  // NumPy has none.
  std::string header = fmt::format(
      "{{'descr': '<{}{}', 'fortran_order': False, 'shape': ({}{})}}", name_of(array.dtype())[0],
      size_of(array.dtype()), fmt::join(array.shape(), ", "), array.shape().size() == 1 ? "," : "");
  header.resize(align64(header.size() + 11) - 11, ' ');
  header += '\n';
  Bytes file{0x93, 'N', 'U', 'M', 'P', 'Y', 1, 0};
  extend(file, bytes_of(static_cast<std::uint16_t>(header.size())));
  extend(file, bytes_of_text(header));
  extend(file, array.as<const std::uint8_t>());
  return file;
}

Bytes png_file(const Array& image) {
  Scratch scratch;
  const Shape& shape = image.shape();
  const MutablePixels planes = scratch.pixels(
      static_cast<int>(shape[2]), static_cast<int>(shape[0]), static_cast<int>(shape[1]));
  deinterleave(image.as<const std::uint8_t>().data(), planes);
  return encode_png(planes);
}

// A relative path that leads nowhere but down.
std::string confined(std::string_view name) {
  std::string text = as_utf8(name);
  std::ranges::replace(text, '\0', '_');
  fs::path safe;
  for (const fs::path& part : fs::path(text).relative_path()) {
    if (!part.empty() && part != "." && part != "..") safe /= part;
  }
  return safe;
}

class Extraction {
 public:
  Extraction(const Dataset& dataset, fs::path folder)
      : dataset_(dataset), folder_(std::move(folder)) {
    const Schema& schema = dataset.schema();
    label_ = std::ranges::find(schema, Role::kLabel, &Field::role) - schema.begin();
    named_ = std::ranges::find(schema, FieldType::kImage, &Field::type) - schema.begin();
    if (named_ == schema.size()) named_ = 0;
  }

  // Saves the sample's files, and returns its line of the manifest.
  std::string save(std::int64_t index) {
    std::string name = confined(dataset_.name(index));
    if (name.empty()) name = fmt::format("{}{:08}", class_folder(index), index);
    std::vector<std::string> entries;
    entries.reserve(dataset_.schema().size());
    for (std::size_t column = 0; column < dataset_.schema().size(); ++column)
      entries.push_back(json_string(dataset_.schema()[column].name) + ": " +
                        entry(index, column, name));
    return fmt::format("{{{}}}\n", fmt::join(entries, ", "));
  }

 private:
  [[nodiscard]] std::string class_folder(std::int64_t index) const {
    if (label_ == dataset_.schema().size() || dataset_.schema()[label_].type != FieldType::kInteger)
      return "";
    const auto label =
        std::get<std::int64_t>(dataset_.stored(index, dataset_.schema()[label_].name));
    const auto& classes = dataset_.classes();
    const std::string name =
        label >= 0 && label < std::ssize(classes) ? confined(classes[label]) : "";
    return (name.empty() ? std::to_string(label) : name) + '/';
  }

  std::string entry(std::int64_t index, std::size_t column, const std::string& name) {
    const Field& field = dataset_.schema()[column];
    const Value value = dataset_.stored(index, field.name);
    if (const auto* number = std::get_if<std::int64_t>(&value))
      return *number >= 0 && *number < std::ssize(field.classes)
                 ? json_string(field.classes[*number])
                 : std::to_string(*number);
    if (const auto* number = std::get_if<double>(&value)) return json_number(*number);
    if (const auto* text = std::get_if<std::string>(&value)) return json_string(*text);
    const auto* array = std::get_if<Array>(&value);
    if (array != nullptr && (field.role == Role::kBoxes || field.role == Role::kKeypoints))
      return json_list(converted(*array, DType::kFloat64).as<const double>(), array->shape());

    const bool is_image = field.type == FieldType::kImage;
    const Bytes bytes = array == nullptr ? std::get<Bytes>(value)
                        : is_image       ? png_file(*array)
                                         : npy_file(*array);
    const std::string suffix = "." + std::string(is_image           ? image_suffix(bytes)
                                                 : array != nullptr ? "npy"
                                                                    : "bin");
    fs::path path = name;
    if (column != named_) path = confined(field.name) / path;
    // An original keeps its name even where that misleads, but a name is not always a file's.
    if (column != named_ || array != nullptr) {
      path.replace_extension(suffix);
    } else if (!path.has_extension()) {
      path += suffix;
    }
    // Names may collide, or be too long.
    for (int attempt = 0; !create(path, bytes, /*must=*/attempt > 100); ++attempt)
      path = fmt::format("{}renamed/{:08}-{}{}", std::string(attempt, '_'), index, column, suffix);
    return json_string(path.native());
  }

  // It follows no link, since the folder was empty and only this fills it.
  [[nodiscard]] bool create(const fs::path& name, ByteSpan bytes, bool must) const {
    const fs::path path = folder_ / name;
    std::error_code error;
    fs::create_directories(path.parent_path(), error);
    const int descriptor =
        error ? -1 : open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (descriptor < 0) {
      const int code = error ? error.value() : errno;
      constexpr int kOfTheName[] = {EEXIST, ENOTDIR, EISDIR, ENAMETOOLONG, EINVAL, EILSEQ};
      if (must || std::ranges::count(kOfTheName, code) == 0) throw_file_error(path, "create", code);
      return false;
    }
    while (!bytes.empty()) {
      const ssize_t count = write(descriptor, bytes.data(), bytes.size());
      if (count < 0 && errno != EINTR) break;
      bytes = bytes.subspan(std::max<ssize_t>(count, 0));
    }
    if (close(descriptor) != 0 || !bytes.empty()) throw_file_error(path, "write", errno);
    return true;
  }

  const Dataset& dataset_;
  fs::path folder_;
  std::size_t label_;
  std::size_t named_;  // The field whose file gets the sample's name.
};

}  // namespace

void extract(const Dataset& dataset, const fs::path& folder, const ProgressCallback& progress) {
  std::error_code error;
  fs::create_directories(folder, error);
  if (error) throw_file_error(folder, "create", error.value());
  if (!fs::is_empty(folder))
    throw FileError(folder.string() + ": the folder is not empty. Choose a new one.", ENOTEMPTY);
  if (!dataset.classes().empty())
    File::create(folder / "classes.txt")
        .write(0, bytes_of_text(fmt::format("{}\n", fmt::join(dataset.classes(), "\n"))));

  // Its name is held from the start, and it fills only once every file is there.
  File::create(folder / "manifest.jsonl");
  File manifest = File::create(folder / ".manifest.partial");
  Extraction extraction(dataset, folder);
  std::string lines;
  for (std::int64_t index = 0; index < dataset.size(); ++index) {
    lines += extraction.save(index);
    if (lines.size() >= 1 << 20)
      manifest.write(manifest.size(), bytes_of_text(std::exchange(lines, {})));
    if (progress) progress(index + 1, dataset.size());
  }
  manifest.write(manifest.size(), bytes_of_text(lines));
  manifest.publish(folder / "manifest.jsonl", /*overwrite=*/true);
}

}  // namespace headrace
