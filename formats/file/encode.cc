#include "formats/file/encode.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <lz4.h>

#include <algorithm>
#include <cmath>
#include <optional>
#include <utility>

#include "base/context.h"
#include "base/file.h"
#include "base/numbers.h"
#include "formats/codecs/resize.h"
#include "formats/file/reshaping.h"
#include "headrace/error.h"

namespace headrace {
namespace {

struct ImageTools {
  ImageDecoder decoder;
  Resizer resizer;
  Scratch planes;
  Scratch turned;
};

[[noreturn]] void wrong_kind(const Field& field, const Value& value) {
  constexpr const char* kKinds[] = {"an integer", "a float", "text", "bytes", "an array"};
  throw ArgumentError(fmt::format("its type is {}, but the value is {}", name_of(field.type),
                                  kKinds[value.index()]));
}

void check_shape(const Field& field, const Shape& shape) {
  const auto suits = [](auto wanted, auto extent) {
    return wanted == kVariable || wanted == extent;
  };
  if (!std::ranges::equal(field.shape, shape, suits)) {
    throw ArgumentError(fmt::format(
        "its shape is [{}], but the value's is [{}]. If shapes vary, make the field variable.",
        fmt::join(field.shape, ", "), fmt::join(shape, ", ")));
  }
}

Bytes encode_number(const Field& field, const Value& value) {
  Bytes bytes(size_of(field.dtype));
  if (const auto* integer = std::get_if<std::int64_t>(&value)) {
    // -1 marks a sample that has no label.
    if (!field.classes.empty() && (*integer < -1 || *integer >= std::ssize(field.classes))) {
      throw ArgumentError(
          fmt::format("the label is {}, but there are {} classes", *integer, field.classes.size()));
    }
    convert_numbers(DType::kInt64, integer, field.dtype, bytes.data(), 1);
  } else if (field.type == FieldType::kFloat && std::holds_alternative<double>(value)) {
    convert_numbers(DType::kFloat64, &std::get<double>(value), field.dtype, bytes.data(), 1);
  } else {
    wrong_kind(field, value);
  }
  return bytes;
}

Bytes encode_array(const Field& field, Value& value, const Reshaping& how, Tally& tally) {
  auto* array = std::get_if<Array>(&value);
  if (array == nullptr) wrong_kind(field, value);
  if (array->dtype() != field.dtype) {
    throw ArgumentError(fmt::format("it holds {}, but the value is {}; convert it",
                                    name_of(field.dtype), name_of(array->dtype())));
  }
  *array = how.apply(*array, field.role);
  check_shape(field, array->shape());
  tally.add_shape(array->shape());
  Bytes bytes;
  for (std::size_t i = 0; i < field.shape.size(); ++i) {
    if (field.shape[i] == kVariable) extend(bytes, bytes_of(array->shape()[i]));
  }
  extend(bytes, array->as<const std::uint8_t>());
  return bytes;
}

Bytes encode_blob(const Field& field, Value& value, Tally& tally) {
  Bytes bytes;
  if (auto* own = std::get_if<Bytes>(&value)) {
    bytes = std::move(*own);
  } else if (const auto* text = std::get_if<std::string>(&value)) {
    extend(bytes, bytes_of_text(*text));
  } else {
    wrong_kind(field, value);
  }
  tally.add_shape({std::ssize(bytes)});
  return bytes;
}

Pixels planes_of(const Array& array, int channels, Scratch& scratch) {
  Shape shape = array.shape();
  if (shape.size() == 2) shape.push_back(1);
  if (array.dtype() != DType::kUInt8 || shape.size() != 3 ||
      (shape[2] != channels && shape[2] != 1) || array.size_bytes() == 0 ||
      shape[0] * shape[1] > kMaxPixels) {
    throw ArgumentError(
        fmt::format("an image is uint8 of [height, width, {}] with 1 to 2^28 pixels, but the value "
                    "is {} of [{}]",
                    channels, name_of(array.dtype()), fmt::join(array.shape(), ", ")));
  }
  const MutablePixels planes = scratch.pixels(
      static_cast<int>(shape[2]), static_cast<int>(shape[0]), static_cast<int>(shape[1]));
  deinterleave(array.as<const std::uint8_t>().data(), planes);
  Pixels pixels = planes;
  if (pixels.channels != channels) {  // Grey among colour images: one plane serves as all three.
    pixels.channels = channels;
    pixels.plane_stride = 0;
  }
  return pixels;
}

Pixels shrink(const Pixels& pixels, const Reshaping& how, Resizer& resizer) {
  if (how.scale == 1) return pixels;
  const Rect all{0, 0, how.scaled(pixels.height), how.scaled(pixels.width)};
  return resizer.run(pixels.crop(resizer.prepare(
      {pixels.height, pixels.width, all.height, all.width, Filter::kBicubic, all})));
}

Bytes with_header(const ImageInfo& info, ByteSpan bytes, ByteSpan index) {
  const ImageHeader header{static_cast<std::uint32_t>(info.height),
                           static_cast<std::uint32_t>(info.width),
                           static_cast<std::uint32_t>(index.size()), info.format};
  Bytes whole;
  whole.reserve(sizeof header + bytes.size() + index.size());
  for (const ByteSpan part : {bytes_of(header), bytes, index}) extend(whole, part);
  return whole;
}

// What a sample's fields share.
struct SampleState {
  std::optional<Reshaping> reshaping;  // Of its first image.
  int oriented = 0;
};

Bytes encode_image(const Field& field, const Value& value, const ImageStorage& storage,
                   SampleState& state, Tally& tally) {
  thread_local ImageTools tools;
  const auto channels = static_cast<int>(field.shape[2]);
  const bool is_mask = field.role == Role::kMask;
  Reshaping how;
  const auto plan = [&](const auto& image, int orientation) {
    const int side = std::max(image.height, image.width);
    how = {storage.exif == Exif::kApply ? orientation : 1, image.height, image.width,
           storage.max_side > 0 ? std::min(1.0, static_cast<double>(storage.max_side) / side) : 1};
    if (!state.reshaping) state.reshaping = how;
    if (is_mask) how = *state.reshaping;
    state.oriented += orientation != 1 && !is_mask ? 1 : 0;
  };
  Bytes index;
  const auto keep = [&](ByteSpan bytes, const ImageInfo& info) {
    tally.add_encoded_image();
    tally.add_shape({info.height, info.width, channels});
    return with_header(info, bytes, index);
  };

  ImageEncoding encoding = storage.encoding;
  Pixels pixels;
  if (const auto* bytes = std::get_if<Bytes>(&value)) {
    const ImageInfo info = tools.decoder.inspect(*bytes, storage.seek_index ? &index : nullptr);
    plan(info, exif_orientation(*bytes));
    const bool keeps = encoding == ImageEncoding::kKeep && !how.changes();
    if (is_mask || !keeps)  // Only decoding shows whether a mask holds indices.
      pixels =
          tools.decoder.decode({*bytes, index, is_mask}, {0, 0, info.height, info.width}, channels);
    if (keeps) return keep(*bytes, info);
    if (encoding == ImageEncoding::kKeep)
      encoding = info.format == ImageFormat::kJpeg ? ImageEncoding::kJpeg : ImageEncoding::kPng;
  } else if (const auto* array = std::get_if<Array>(&value)) {
    pixels = planes_of(*array, channels, tools.planes);
    plan(pixels, 1);
  } else {
    wrong_kind(field, value);
  }
  if (is_mask && encoding == ImageEncoding::kJpeg) encoding = ImageEncoding::kPng;
  pixels = is_mask
               ? how.apply(pixels, tools.turned)
               : shrink(Reshaping{how.orientation}.apply(pixels, tools.turned), how, tools.resizer);

  if (encoding == ImageEncoding::kJpeg || encoding == ImageEncoding::kPng) {
    const Bytes bytes = encoding == ImageEncoding::kJpeg ? encode_jpeg(pixels, storage.quality)
                                                         : encode_png(pixels);
    index.clear();
    return keep(bytes, tools.decoder.inspect(bytes, storage.seek_index ? &index : nullptr));
  }
  const Shape shape{pixels.height, pixels.width, channels};
  check_shape(field, shape);
  tally.add_shape(shape);
  tally.add_pixels(pixels);
  Bytes raw = has_fixed_shape(field)
                  ? Bytes()
                  : with_header({ImageFormat::kRaw, pixels.height, pixels.width}, {}, {});
  raw.reserve(raw.size() + shape[0] * shape[1] * shape[2]);
  for (int c = 0; c < channels; ++c) {
    for (int y = 0; y < pixels.height; ++y)
      extend(raw, {pixels.row(c, y), static_cast<std::size_t>(pixels.width)});
  }
  return raw;
}

ImageStorage storage_for(const Field& field, std::int64_t sample, ImageStorage storage) {
  if (has_fixed_shape(field))
    return {.encoding = ImageEncoding::kRaw, .seek_index = false, .exif = storage.exif};
  // Spread evenly, so that any stretch of the file holds its share.
  const auto raw_before = [&](std::int64_t count) {
    return std::floor(static_cast<double>(count) * storage.raw_share);
  };
  if (raw_before(sample + 1) > raw_before(sample)) storage.encoding = ImageEncoding::kRaw;
  return storage;
}

void compress(Bytes& bytes) {
  if (bytes.size() < 2) return;
  Bytes packed(bytes.size() - 1);  // With no room for a result that is no smaller.
  const int size = LZ4_compress_default(
      reinterpret_cast<const char*>(bytes.data()), reinterpret_cast<char*>(packed.data()),
      static_cast<int>(bytes.size()), static_cast<int>(packed.size()));
  if (size > 0) bytes.assign(packed.begin(), packed.begin() + size);
}

EncodedValue encode_value(const Field& field, Value value, std::int64_t sample,
                          const ImageStorage& storage, SampleState& state, Tally& tally) {
  if (const auto* file = std::get_if<FileContents>(&value))
    value = read_file(file->path, kMaxValueBytes);
  bool lz4 = field.compression == Compression::kLz4;
  Bytes bytes;
  switch (field.type) {
    case FieldType::kInteger:
    case FieldType::kFloat:
      bytes = encode_number(field, value);
      break;
    case FieldType::kArray:
      bytes = encode_array(field, value, state.reshaping.value_or(Reshaping()), tally);
      break;
    case FieldType::kBytes:
    case FieldType::kText:
      bytes = encode_blob(field, value, tally);
      break;
    case FieldType::kImage: {
      const ImageStorage chosen = storage_for(field, sample, storage);
      lz4 |= chosen.encoding == ImageEncoding::kLz4;
      bytes = encode_image(field, value, chosen, state, tally);
    }
  }
  const std::uint64_t size = bytes.size();
  if (size > kMaxValueBytes)
    throw ArgumentError(
        fmt::format("the value has {} bytes, and the limit is {}; split it", size, kMaxValueBytes));
  if (lz4) compress(bytes);
  tally.add_bytes(bytes.size());
  return {std::move(bytes), size};
}

}  // namespace

void check_image_storage(const ImageStorage& storage) {
  if (storage.max_side < 0)
    throw ArgumentError(
        fmt::format("max_side is {}; give a size in pixels, or 0", storage.max_side));
  if (storage.quality < 1 || storage.quality > 100)
    throw ArgumentError(fmt::format("quality is {}; give 1 to 100", storage.quality));
  if (std::isnan(storage.raw_share) || storage.raw_share < 0 || storage.raw_share > 1) {
    throw ArgumentError(fmt::format("raw_share is {}; give 0 to 1", storage.raw_share));
  }
}

std::string describe_sample(std::int64_t position, std::string_view name) {
  return name.empty() ? fmt::format("sample {}", position)
                      : fmt::format("sample {} ({})", position, name);
}

EncodedSample encode_sample(const Schema& schema, Sample sample, std::string_view name,
                            std::int64_t position, const ImageStorage& storage) {
  std::vector<Tally> tallies(schema.size());
  std::vector<EncodedValue> values(schema.size() + 1);
  values.back() = {Bytes(name.begin(), name.end()), name.size()};
  SampleState state;
  for (const bool leading : {true, false}) {  // Images first, since the others follow them.
    for (std::size_t i = 0; i < schema.size(); ++i) {
      const Field& field = schema[i];
      if (leading != (field.type == FieldType::kImage && field.role != Role::kMask)) continue;
      try {
        values[i] = encode_value(field, std::move(sample[i]), position, storage, state, tallies[i]);
      } catch (const Error&) {
        rethrow_at(fmt::format("{}, field '{}'", describe_sample(position, name), field.name));
      }
    }
  }
  return {std::move(values), std::move(tallies), state.oriented};
}

}  // namespace headrace
