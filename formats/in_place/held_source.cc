// MNIST's and CIFAR's own files and .npz archives are compressed or pickled, and small. So they are
// read once, and their values are kept in columns, as dense as in a .hr file.

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "base/context.h"
#include "base/interrupt.h"
#include "base/resources.h"
#include "formats/file/encode.h"
#include "formats/file/image_encoder.h"
#include "formats/file/metadata.h"
#include "formats/file/stored_value.h"
#include "formats/in_place/in_place_source.h"
#include "headrace/error.h"

namespace headrace {
namespace {

// Saved states depend on it.
constexpr std::uint64_t kHeldGroupBytes = 4 << 20;

class HeldSource final : public InPlaceSource {
 public:
  HeldSource(const PreparedSource& prepared, InPlaceOrigin origin)
      : origin_(std::move(origin)), schema_(prepared.source.schema), columns_(schema_.size()) {
    read_samples(prepared);
    content_hash_ = checksum(bytes_of_text(to_json(schema_)));
    for (Column& column : columns_) {
      content_hash_ = checksum(column.bytes, content_hash_);
      column.bytes.resize(column.bytes.size() + kPixelSlack);
    }
    const std::uint64_t sample_bytes = std::max<std::uint64_t>(bytes_ / size_, 1);
    group_size_ = static_cast<std::int64_t>(kHeldGroupBytes / sample_bytes + 1);
  }

  [[nodiscard]] const std::filesystem::path& path() const override { return origin_.shown_path; }
  [[nodiscard]] std::int64_t size() const override { return size_; }
  [[nodiscard]] const Schema& schema() const override { return schema_; }
  [[nodiscard]] std::uint64_t content_hash() const override { return content_hash_; }
  [[nodiscard]] Footprint footprint() const override { return {.in_place_bytes = bytes_}; }
  [[nodiscard]] std::vector<Input> inputs() const override {
    return {{0, {origin_.absolute_path}}};
  }
  [[nodiscard]] const FieldStats& stats(std::size_t field) const override {
    return columns_[field].stats;
  }

  [[nodiscard]] SampleGroup group_of(std::int64_t sample) const override {
    const std::int64_t first = sample - sample % group_size_;
    return {first, std::min(group_size_, size_ - first), kHeldGroupBytes, Residence::kInPlace};
  }

  void locate(std::span<const std::int64_t> samples, FieldList /*fields*/,
              std::span<Row> rows) const override {
    for (std::size_t i = 0; i < samples.size(); ++i)
      rows[i] = {.group = columns_[0].bytes.data(), .index = samples[i]};
  }

  [[nodiscard]] StoredImage image(const Row& row, std::size_t field,
                                  Scratch& /*scratch*/) const override {
    return stored_image(schema_[field], columns_[field].value(row.index));
  }

  [[nodiscard]] StoredArray array(const Row& row, std::size_t field,
                                  Scratch& /*scratch*/) const override {
    return stored_array(schema_[field], columns_[field].value(row.index));
  }

  std::size_t dense_values(std::span<const Row> rows, std::size_t field,
                           std::span<const std::uint8_t*> addresses) const override {
    const Column& column = columns_[field];
    if (column.stride == 0) return 0;
    for (std::size_t i = 0; i < addresses.size(); ++i) {
      addresses[i] = &column.bytes[rows[i].index * column.stride];
      __builtin_prefetch(addresses[i]);
    }
    return column.stride;
  }

  // It needs no index.
  [[nodiscard]] IndexSummary make_index(const ProgressCallback& /*progress*/) const override {
    return {};
  }

 private:
  struct Column {
    Bytes bytes;
    std::size_t stride = 0;                 // 0 unless the values have one size.
    std::vector<std::size_t> starts = {0};  // Of the values and their end, if there is no stride.
    FieldStats stats;

    [[nodiscard]] ByteSpan value(std::int64_t sample) const {
      if (stride > 0) return ByteSpan(bytes).subspan(sample * stride, stride);
      return ByteSpan(bytes).subspan(starts[sample], starts[sample + 1] - starts[sample]);
    }
  };

  void read_samples(const PreparedSource& prepared) {
    const Schema plain_schema = without_compression(schema_);
    const std::int64_t count = prepared.source.units;
    std::vector<StatsAccumulator> stats(schema_.size());
    ImageEncoder encoder;
    prepared.source.read(0, count, [&](const std::string& name, const auto& make) {
      Interruptible::check();
      Sample sample = make();
      if (prepared.relabel) prepared.relabel(sample);
      const EncodedSample encoded =
          encode_sample(plain_schema, std::move(sample), name, size_, origin_.storage, encoder);
      if (size_ == 0) reserve(encoded, count);
      for (std::size_t field = 0; field < schema_.size(); ++field) {
        Column& column = columns_[field];
        extend(column.bytes, encoded.values[field].bytes);
        if (column.stride == 0) column.starts.push_back(column.bytes.size());
        bytes_ += encoded.values[field].size;
        stats[field].merge(encoded.stats[field]);
      }
      ++size_;
    });
    for (std::size_t field = 0; field < schema_.size(); ++field)
      columns_[field].stats = stats[field].result();
  }

  void reserve(const EncodedSample& first, std::int64_t count) {
    double expected_bytes = 0;
    for (const EncodedValue& value : first.values)
      expected_bytes += static_cast<double>(value.size) * static_cast<double>(count);
    if (expected_bytes > static_cast<double>(available_memory()) / 4) {
      throw ArgumentError(fmt::format(
          "it can be read only from front to back, and its {:.1f} GB are too much to hold in "
          "memory. Convert it with `headrace write`.",
          expected_bytes / 1e9));
    }
    for (std::size_t field = 0; field < schema_.size(); ++field) {
      if (!has_fixed_shape(schema_[field])) continue;
      columns_[field].stride = first.values[field].size;
      columns_[field].bytes.reserve(count * columns_[field].stride + kPixelSlack);
    }
  }

  const InPlaceOrigin origin_;
  const Schema schema_;
  std::vector<Column> columns_;
  std::int64_t size_ = 0;
  std::uint64_t bytes_ = 0;
  std::int64_t group_size_ = 0;
  std::uint64_t content_hash_ = 0;
};

}  // namespace

std::shared_ptr<const InPlaceSource> make_held_source(const PreparedSource& prepared,
                                                      InPlaceOrigin origin) {
  const std::string place = origin.shown_path;
  try {
    return std::make_shared<HeldSource>(prepared, std::move(origin));
  } catch (const Error&) {
    rethrow_at(place);
  }
}

}  // namespace headrace
