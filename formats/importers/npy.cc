#include "formats/importers/npy.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>

#include "formats/file/layout.h"
#include "formats/importers/annotation_fields.h"
#include "formats/importers/kinds.h"
#include "formats/importers/tree.h"

namespace headrace {
namespace {

constexpr std::uint32_t kMaxHeaderBytes = 1 << 20;

[[noreturn]] void throw_damaged_npy() {
  throw FormatError("it is cut short or damaged. Download or copy it again.");
}

// The header is a Python dict. This gives what follows a key in it.
std::string_view after_key(std::string_view header, std::string_view key) {
  const std::size_t at =
      header.find_first_not_of("'\": ", std::min(header.find(key), header.size()) + key.size());
  if (at == std::string_view::npos) throw_damaged_npy();
  return header.substr(at);
}

Shape shape_in(std::string_view text) {
  if (!text.starts_with('(')) throw_damaged_npy();
  Shape shape;
  for (std::size_t at = 1; (at = text.find_first_not_of(", L", at)) != std::string_view::npos;) {
    if (text[at] == ')') return shape;
    const auto [end, error] =
        std::from_chars(&text[at], text.data() + text.size(), shape.emplace_back());
    if (error != std::errc() || shape.back() < 0) break;
    if (shape.size() > kMaxDimensions) throw FormatError("it has more than 16 dimensions");
    at = end - text.data();
  }
  throw_damaged_npy();
}

Bytes to_row_major(const Bytes& from, const Shape& shape, std::size_t element) {
  Bytes to(from.size());
  Shape index(shape.size());
  for (std::size_t at = 0; at < from.size(); at += element) {
    std::size_t place = 0;
    for (std::size_t axis = 0; axis < shape.size(); ++axis)
      place = place * shape[axis] + index[axis];
    std::copy_n(&from[at], element, &to[place * element]);
    for (std::size_t axis = 0; axis < shape.size() && ++index[axis] == shape[axis]; ++axis)
      index[axis] = 0;
  }
  return to;
}

}  // namespace

NpyType NpyType::parse(std::string_view description) {
  int size = 0;
  if (description.size() > 2)
    std::from_chars(&description[2], description.data() + description.size(), size);
  const char letter = size > 0 ? description[1] : '?';
  const bool swapped = description.starts_with('>');
  if (letter == 'U' || letter == 'S')
    return {letter == 'U' ? DType::kUInt32 : DType::kUInt8, size, swapped};
  if (letter == 'b' && size == 1) return {DType::kBool};
  const bool is_number = letter == 'i' || letter == 'u' || (letter == 'f' && size > 1);
  if (is_number && size <= 8 && std::has_single_bit(static_cast<unsigned>(size))) {
    const char* family = "float";
    if (letter == 'i') family = "int";
    if (letter == 'u') family = "uint";
    return {dtype_named(fmt::format("{}{}", family, 8 * size)), 0, swapped};
  }
  std::string_view shown = description.substr(0, 20);
  if (description.find('O') == 1) shown = "object";
  if (description.starts_with('[')) shown = "a record";
  throw FormatError(fmt::format(
      "its dtype is {}, and Headrace reads real numbers and strings. Save it as one of those.",
      shown));
}

void NpyType::to_native(std::span<std::uint8_t> bytes) const {
  const std::size_t size = size_of(dtype);
  for (std::size_t at = 0; swapped && at < bytes.size(); at += size)
    std::ranges::reverse(bytes.subspan(at, size));
  if (dtype != DType::kBool) return;
  for (std::uint8_t& byte : bytes) byte = byte != 0 ? 1 : 0;
}

NpyReader::NpyReader(std::unique_ptr<ByteStream> stream) : stream_(std::move(stream)) {
  const Bytes start = stream_->read_up_to(kMagic.size() + 2);
  if (!text_of(start).starts_with(kMagic) || start.size() < kMagic.size() + 2)
    throw FormatError("it is not a .npy file");
  Bytes length = stream_->read_up_to(start[kMagic.size()] == 1 ? 2 : 4);
  const std::size_t before = start.size() + length.size();
  length.resize(4);
  if (load<std::uint32_t>(length.data()) > kMaxHeaderBytes) throw_damaged_npy();
  const Bytes bytes = stream_->read_up_to(load<std::uint32_t>(length.data()));
  const std::string_view header = text_of(bytes);
  shape_ = shape_in(after_key(header, "'shape'"));
  const std::string_view description = after_key(header, "'descr'");
  type_ = NpyType::parse(description.substr(0, description.find('\'')));

  const std::size_t element = size_of(type_.dtype) * std::max<std::int64_t>(type_.characters, 1);
  size_ = element;
  for (const std::int64_t extent : shape_) {
    if (__builtin_mul_overflow(size_, extent, &size_)) throw_damaged_npy();
  }
  start_ = before + bytes.size();
  if (!fits(start_, size_, stream_->size())) throw_damaged_npy();
  left_ = size_;
  if (after_key(header, "'fortran_order'").starts_with("True") && shape_.size() > 1) {
    if (size_ > kMaxValueBytes)
      throw FormatError("it is in Fortran order and over 2 GB. Save np.ascontiguousarray() of it.");
    const Bytes columns = stream_->read_up_to(size_);
    if (columns.size() < size_) throw_damaged_npy();
    is_row_major_ = false;
    stream_->skip(1);
    stream_ = open_bytes(to_row_major(columns, shape_, element));
  }
  if (type_.characters > 0) shape_.push_back(type_.characters);
}

void NpyReader::skip_rows(std::int64_t count) {
  const std::uint64_t bytes = count == 0 ? 0 : size_ / shape_[0] * count;
  if (!stream_->seek(start_ + size_ - left_ + bytes)) stream_->skip(bytes);
  left_ -= bytes;
}

Array NpyReader::row_in(const File& file, std::int64_t row) const {
  if (row_bytes() > kMaxValueBytes) throw FormatError("one value would take over 2 GB; split it");
  Array array(type_.dtype, row_shape());
  file.read(start_ + row * row_bytes(), array.as<std::uint8_t>());
  type_.to_native(array.as<std::uint8_t>());
  return array;
}

Array NpyReader::read(const Shape& shape) {
  if (Array(type_.dtype, shape, nullptr).size_bytes() > kMaxValueBytes)
    throw FormatError("one value would take over 2 GB; split it");
  Array array(type_.dtype, shape);
  if (stream_->read(array.as<std::uint8_t>()) != array.size_bytes()) throw_damaged_npy();
  type_.to_native(array.as<std::uint8_t>());
  left_ -= array.size_bytes();
  if (left_ == 0) stream_->skip(1);  // Reading past the end makes a zip compare its checksum.
  return array;
}

Array npy_array(Bytes file, const std::string& name) try {
  NpyReader reader(open_bytes(std::move(file)));
  if (reader.type().characters > 0) throw FormatError("it holds strings, not numbers");
  return reader.whole();
} catch (const Error& error) {
  throw BadSample(name + ": " + error.what());
}

Field array_field(const std::string& name, const std::vector<Array>& all_examples, Role role,
                  bool given) {
  const bool has_rows = role == Role::kBoxes || role == Role::kKeypoints;
  std::vector<Array> examples = all_examples;
  if (has_rows || role == Role::kPerObject) {  // No objects are written in any type and shape.
    std::erase_if(examples, [](const Array& array) { return array.size_bytes() == 0; });
    if (examples.empty() && role == Role::kBoxes) return Field::boxes(name);
    if (examples.empty() && role == Role::kKeypoints) return Field::keypoints(name);
    if (examples.empty()) return Field::per_object(name, all_examples[0].dtype());
  }
  const bool is_guessed_mask = role == Role::kMask && !given;
  if (is_guessed_mask &&
      (!could_be_mask(name, examples[0].shape()) || is_photograph(name, examples[0]))) {
    role = Role::kNone;
  }
  Field field{name, FieldType::kArray, examples[0].dtype(), examples[0].shape(), role};
  if (role == Role::kPerObject && !field.shape.empty()) field.shape[0] = kVariable;
  for (std::size_t axis = 0; axis < field.shape.size(); ++axis) {
    const auto differs = [&](const Array& array) {
      return axis < array.shape().size() && array.shape()[axis] != field.shape[axis];
    };
    const bool varies = has_rows ? axis + 1 < field.shape.size() : given || role == Role::kMask;
    if (varies || std::ranges::any_of(examples, differs)) field.shape[axis] = kVariable;
  }
  return field;
}

}  // namespace headrace
