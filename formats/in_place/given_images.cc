#include "formats/in_place/given_images.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "base/assert.h"
#include "base/file.h"
#include "formats/file/layout.h"
#include "formats/in_place/open.h"
#include "headrace/error.h"

namespace headrace {
namespace {

// What Row::group points to.
struct GivenRow {
  std::shared_ptr<const GivenFiles::Image> image;
  Bytes file;  // If the image is a path.
  Bytes seek_index;
  StoredImage stored;
};

Field field_of_pixels(const GivenPixels::Extents& shape) {
  return Field::image("image", static_cast<int>(shape[1]), static_cast<int>(shape[2]),
                      static_cast<int>(shape[3]));
}

FieldStats stats_of_pixels(const GivenPixels::Extents& shape) {
  const Shape of_one(shape.begin() + 1, shape.end());
  return {.min_shape = of_one, .max_shape = of_one};
}

std::int64_t count_dense_samples(const GivenPixels::Extents& shape,
                                 const GivenPixels::Extents& strides) {
  const auto [count, height, width, channels] = shape;
  const std::int64_t sample_bytes = height * width * channels;
  const bool is_dense = strides[0] == sample_bytes && strides[1] == width && strides[2] == 1 &&
                        (channels == 1 || strides[3] == height * width);
  if (!is_dense) return 0;
  const auto slack = static_cast<std::int64_t>(kPixelSlack);
  return count - (slack + sample_bytes - 1) / sample_bytes;
}

}  // namespace

ImagesOfCaller::ImagesOfCaller(std::filesystem::path name, Field image, FieldStats stats)
    : name_(std::move(name)), schema_{std::move(image)}, stats_(std::move(stats)) {}

StoredArray ImagesOfCaller::array(const Row& /*row*/, std::size_t /*field*/,
                                  Scratch& /*scratch*/) const {
  assertion_failed("the source has a field that is no image", __FILE__, __LINE__);
}

GivenFiles::GivenFiles(const std::filesystem::path& name, std::int64_t images, int channels)
    : ImagesOfCaller(
          name, Field::image("image", channels),
          {.min_shape = {0, 0, channels}, .max_shape = {kMaxPixels, kMaxPixels, channels}}),
      index_(std::make_shared<const IndexFolder>(), index_key_of(name, {}), images) {}

GivenFiles::Added GivenFiles::add(std::vector<Image> images) const {
  const auto list = std::make_shared<const std::vector<Image>>(std::move(images));
  const std::scoped_lock lock(mutex_);
  std::erase_if(lists_, [](const auto& entry) { return entry.second.expired(); });
  const std::int64_t first = std::exchange(added_, added_ + std::ssize(*list));
  lists_[first] = list;
  return {first, list};
}

std::shared_ptr<const GivenFiles::Image> GivenFiles::find(std::int64_t sample) const {
  const std::scoped_lock lock(mutex_);
  const auto after = lists_.upper_bound(sample);
  HEADRACE_ASSERT(after != lists_.begin());
  const auto& [first, weak_list] = *std::prev(after);
  const std::shared_ptr<const std::vector<Image>> list = weak_list.lock();
  HEADRACE_ASSERT(list && sample - first < std::ssize(*list));
  return {list, &(*list)[sample - first]};
}

std::optional<HeldRow> GivenFiles::read_sample(std::int64_t sample, FieldList /*fields*/) const {
  const auto row = std::make_shared<GivenRow>();
  row->image = find(sample);
  const auto* file = std::get_if<std::filesystem::path>(row->image.get());
  if (file != nullptr) row->file = read_file(*file, kMaxValueBytes);
  const ByteSpan bytes = file != nullptr ? row->file : std::get<Bytes>(*row->image);

  const ImageInfo info = index_.inspect(bytes, &row->seek_index, *decoders_.borrow());
  if (info.is_deep) throw FormatError("it has more than 8 bits, or more bands than RGBA");
  row->stored = {.info = info, .encoded = {.bytes = bytes, .seek_index = row->seek_index}};
  return HeldRow{
      {.group = reinterpret_cast<const std::uint8_t*>(row.get()), .rows = 1, .index = sample}, row};
}

StoredImage GivenFiles::image(const Row& row, std::size_t /*field*/, Scratch& /*scratch*/) const {
  return reinterpret_cast<const GivenRow*>(row.group)->stored;
}

bool GivenFiles::is_cached(std::int64_t sample, FieldList /*fields*/) const {
  const std::shared_ptr<const Image> image = find(sample);
  const auto* file = std::get_if<std::filesystem::path>(image.get());
  return file == nullptr || files_->is_cached(*file);
}

void GivenFiles::prefetch_sample(std::int64_t sample, FieldList /*fields*/) const {
  const std::shared_ptr<const Image> image = find(sample);
  if (const auto* file = std::get_if<std::filesystem::path>(image.get())) files_->prefetch(*file);
}

std::string GivenFiles::place_of(std::int64_t sample) const {
  const std::shared_ptr<const Image> image = find(sample);
  const auto* file = std::get_if<std::filesystem::path>(image.get());
  return file != nullptr ? file->string() : "an image that was given as bytes";
}

GivenPixels::GivenPixels(std::shared_ptr<const std::uint8_t> data, Extents shape, Extents strides)
    : ImagesOfCaller("the dataset's array", field_of_pixels(shape), stats_of_pixels(shape)),
      data_(std::move(data)),
      shape_(shape),
      strides_(strides),
      dense_samples_(count_dense_samples(shape, strides)) {}

void GivenPixels::locate(std::span<const std::int64_t> samples, FieldList /*fields*/,
                         std::span<Row> rows) const {
  for (std::size_t i = 0; i < samples.size(); ++i)
    rows[i] = {.group = data_.get() + samples[i] * strides_[0], .index = samples[i]};
}

StoredImage GivenPixels::image(const Row& row, std::size_t /*field*/, Scratch& scratch) const {
  const auto height = static_cast<int>(shape_[1]);
  const auto width = static_cast<int>(shape_[2]);
  const auto channels = static_cast<int>(shape_[3]);
  const ImageInfo info{ImageFormat::kRaw, height, width};
  if (row.index < dense_samples_) return {info, Pixels::dense(row.group, channels, height, width)};

  const MutablePixels copy = scratch.pixels(channels, height, width);
  const bool is_interleaved =
      strides_[3] == 1 && strides_[2] == channels && strides_[1] == shape_[2] * channels;
  if (is_interleaved) {
    deinterleave(row.group, copy);
    return {info, copy};
  }
  for (int channel = 0; channel < channels; ++channel) {
    for (int y = 0; y < height; ++y) {
      const std::uint8_t* from = row.group + channel * strides_[3] + y * strides_[1];
      std::uint8_t* to = copy.row(channel, y);
      for (int x = 0; x < width; ++x) to[x] = from[x * strides_[2]];
    }
  }
  return {info, copy};
}

std::size_t GivenPixels::dense_values(std::span<const Row> rows, std::size_t /*field*/,
                                      std::span<const std::uint8_t*> addresses) const {
  for (std::size_t i = 0; i < addresses.size(); ++i) {
    if (rows[i].index >= dense_samples_) return 0;
    addresses[i] = rows[i].group;
    __builtin_prefetch(addresses[i]);
  }
  return strides_[0];
}

}  // namespace headrace
