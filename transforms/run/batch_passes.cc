#include "transforms/run/batch_passes.h"

#include <algorithm>
#include <cstring>
#include <span>
#include <utility>

#include "base/assert.h"
#include "transforms/kernels/kernels.h"

namespace headrace {
namespace {

// A narrower stripe defeats the processor's prefetcher. A wider one would leave the first-level
// cache between its two uses: as what one sample takes from, and then as what is changed.
constexpr std::size_t kMinStripeBytes = 2 << 10;
constexpr std::size_t kMaxStripeBytes = 16 << 10;
constexpr std::size_t kCacheLineBytes = 64;

std::size_t divide_up(std::size_t total, std::size_t part) { return (total + part - 1) / part; }

std::size_t stripe_bytes_for(std::size_t sample_bytes, int threads) {
  const std::size_t lines = divide_up(divide_up(sample_bytes, threads), kCacheLineBytes);
  return std::clamp(lines * kCacheLineBytes, kMinStripeBytes, kMaxStripeBytes);
}

class BlendPass final : public BatchPass {
 public:
  BlendPass(Array values, double own_share, int threads)
      : values_(std::move(values)),
        own_share_(own_share),
        samples_(values_.shape()[0]),
        sample_bytes_(values_.size_bytes() / samples_),
        stripe_bytes_(stripe_bytes_for(sample_bytes_, threads)) {}

  [[nodiscard]] std::int64_t item_count() const override {
    return static_cast<std::int64_t>(divide_up(sample_bytes_, stripe_bytes_));
  }

  [[nodiscard]] std::size_t bytes() const override { return values_.size_bytes(); }

  void run(std::int64_t item, Scratch& scratch) const override {
    const std::size_t start = item * stripe_bytes_;
    const std::size_t width = std::min(stripe_bytes_, sample_bytes_ - start);
    const auto stripe_of = [&](std::int64_t sample) {
      return values_.as<std::uint8_t>().data() + sample * sample_bytes_ + start;
    };
    std::uint8_t* last = scratch.reserve(width);
    std::memcpy(last, stripe_of(samples_ - 1), width);

    const auto mix = kernels().mix;
    const std::size_t count = width / size_of(values_.dtype());
    for (std::int64_t sample = samples_ - 1; sample > 0; --sample) {
      mix(values_.dtype(), stripe_of(sample), stripe_of(sample - 1), count, own_share_);
    }
    mix(values_.dtype(), stripe_of(0), last, count, own_share_);
  }

 private:
  Array values_;
  double own_share_;
  std::int64_t samples_;
  std::size_t sample_bytes_;
  std::size_t stripe_bytes_;
};

// A stripe is some of the rectangle's rows, counted through all planes.
class PastePass final : public BatchPass {
 public:
  PastePass(Array images, bool channels_last, const Rect& rect, int threads)
      : images_(std::move(images)),
        samples_(images_.shape()[0]),
        sample_bytes_(images_.size_bytes() / samples_) {
    const Shape& shape = images_.shape();
    const std::int64_t planes = channels_last ? 1 : shape[1];
    const std::int64_t height = channels_last ? shape[1] : shape[2];
    const std::int64_t width = channels_last ? shape[2] : shape[3];
    const std::size_t pixel_bytes = size_of(images_.dtype()) * (channels_last ? shape[3] : 1);
    row_bytes_ = rect.width * pixel_bytes;
    if (row_bytes_ == 0) return;
    HEADRACE_ASSERT(rect.top + rect.height <= height && rect.left + rect.width <= width);
    for (std::int64_t plane = 0; plane < planes; ++plane) {
      for (int y = rect.top; y < rect.top + rect.height; ++y) {
        row_offsets_.push_back(((plane * height + y) * width + rect.left) * pixel_bytes);
      }
    }
    const std::size_t stripe_bytes = stripe_bytes_for(row_offsets_.size() * row_bytes_, threads);
    rows_per_stripe_ = divide_up(stripe_bytes, row_bytes_);
  }

  [[nodiscard]] std::int64_t item_count() const override {
    return static_cast<std::int64_t>(divide_up(row_offsets_.size(), rows_per_stripe_));
  }

  [[nodiscard]] std::size_t bytes() const override {
    return samples_ * row_offsets_.size() * row_bytes_;
  }

  void run(std::int64_t item, Scratch& scratch) const override {
    const std::size_t first_row = item * rows_per_stripe_;
    const std::size_t row_count = std::min(rows_per_stripe_, row_offsets_.size() - first_row);
    const auto offsets = std::span(row_offsets_).subspan(first_row, row_count);
    const auto image = [&](std::int64_t sample) {
      return images_.as<std::uint8_t>().data() + sample * sample_bytes_;
    };
    std::uint8_t* last = scratch.reserve(row_count * row_bytes_);
    for (std::size_t row = 0; row < row_count; ++row) {
      std::memcpy(last + row * row_bytes_, image(samples_ - 1) + offsets[row], row_bytes_);
    }
    for (std::int64_t sample = samples_ - 1; sample > 0; --sample) {
      for (const std::size_t offset : offsets) {
        std::memcpy(image(sample) + offset, image(sample - 1) + offset, row_bytes_);
      }
    }
    for (std::size_t row = 0; row < row_count; ++row) {
      std::memcpy(image(0) + offsets[row], last + row * row_bytes_, row_bytes_);
    }
  }

 private:
  Array images_;
  std::int64_t samples_;
  std::size_t sample_bytes_;
  std::size_t row_bytes_ = 0;
  std::vector<std::size_t> row_offsets_;  // Within one sample.
  std::size_t rows_per_stripe_ = 1;
};

std::span<float> row_of_shares(const Array& shares, std::int64_t row) {
  const std::int64_t classes = shares.shape()[1];
  return shares.as<float>().subspan(row * classes, classes);
}

class OneHotPass final : public BatchPass {
 public:
  OneHotPass(std::vector<std::int64_t> labels, Array shares)
      : labels_(std::move(labels)), shares_(std::move(shares)) {}

  [[nodiscard]] std::int64_t item_count() const override { return shares_.shape()[0]; }
  [[nodiscard]] std::size_t bytes() const override { return shares_.size_bytes(); }

  void run(std::int64_t item, Scratch& /*scratch*/) const override {
    const std::span<float> row = row_of_shares(shares_, item);
    std::ranges::fill(row, 0.0F);
    if (item < std::ssize(labels_)) row[labels_[item]] = 1;
  }

 private:
  std::vector<std::int64_t> labels_;
  Array shares_;
};

class SmoothingPass final : public BatchPass {
 public:
  SmoothingPass(Array shares, std::int64_t rows, double smoothing)
      : shares_(std::move(shares)), rows_(rows), smoothing_(smoothing) {}

  [[nodiscard]] std::int64_t item_count() const override { return rows_; }
  [[nodiscard]] std::size_t bytes() const override { return shares_.size_bytes(); }

  void run(std::int64_t item, Scratch& /*scratch*/) const override {
    const std::span<float> row = row_of_shares(shares_, item);
    const double kept = 1 - smoothing_;
    const double spread = smoothing_ / static_cast<double>(row.size());
    for (float& share : row) share = static_cast<float>(share * kept + spread);
  }

 private:
  Array shares_;
  std::int64_t rows_;
  double smoothing_;
};

}  // namespace

std::unique_ptr<BatchPass> blend_pass(Array values, double own_share, int threads) {
  return std::make_unique<BlendPass>(std::move(values), own_share, threads);
}

std::unique_ptr<BatchPass> paste_pass(Array images, bool channels_last, const Rect& rect,
                                      int threads) {
  return std::make_unique<PastePass>(std::move(images), channels_last, rect, threads);
}

std::unique_ptr<BatchPass> one_hot_pass(std::vector<std::int64_t> labels, Array shares) {
  return std::make_unique<OneHotPass>(std::move(labels), std::move(shares));
}

std::unique_ptr<BatchPass> smoothing_pass(Array shares, std::int64_t rows, double smoothing) {
  return std::make_unique<SmoothingPass>(std::move(shares), rows, smoothing);
}

}  // namespace headrace
