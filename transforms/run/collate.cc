#include "transforms/run/collate.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <functional>
#include <numeric>
#include <span>
#include <string>
#include <utility>

#include "headrace/error.h"
#include "transforms/plan/check.h"

namespace headrace {
namespace {

// A page fault costs as much as zeroing several pages of a reused buffer. So a fresh mapping is
// used only for a large column whose values would touch a small share of it.
constexpr std::size_t kMinSparseBytes = 4 << 20;
constexpr std::size_t kMinPaddingFactor = 8;

std::size_t bytes_per_row(std::span<const std::int64_t> shape, std::size_t value_size) {
  return std::accumulate(shape.begin() + 1, shape.end(), value_size, std::multiplies<>());
}

// Copies an array into the corner of a larger one. Returns the end of what it has read.
const std::uint8_t* copy_to_corner(const std::uint8_t* from, std::span<const std::int64_t> shape,
                                   std::uint8_t* to, std::span<const std::int64_t> padded_shape,
                                   std::size_t value_size) {
  const std::size_t row_bytes = bytes_per_row(padded_shape, value_size);
  if (std::ranges::equal(shape.subspan(1), padded_shape.subspan(1))) {
    std::copy_n(from, shape[0] * row_bytes, to);
    return from + shape[0] * row_bytes;
  }
  for (std::int64_t row = 0; row < shape[0]; ++row) {
    from = copy_to_corner(from, shape.subspan(1), to + row * row_bytes, padded_shape.subspan(1),
                          value_size);
  }
  return from;
}

// An item is a sample.
class CopyPass final : public BatchPass {
 public:
  CopyPass(std::vector<Array> samples, Array values, bool is_zeroed, std::size_t written_bytes)
      : samples_(std::move(samples)),
        values_(std::move(values)),
        sample_bytes_(values_.size_bytes() / samples_.size()),
        is_zeroed_(is_zeroed),
        written_bytes_(written_bytes) {}

  [[nodiscard]] std::int64_t item_count() const override { return std::ssize(samples_); }
  [[nodiscard]] std::size_t bytes() const override { return written_bytes_; }

  void run(std::int64_t item, Scratch& /*scratch*/) const override {
    const Array& sample = samples_[item];
    const std::uint8_t* from = sample.as<std::uint8_t>().data();
    std::uint8_t* to = values_.as<std::uint8_t>().data() + item * sample_bytes_;
    if (sample.size_bytes() == sample_bytes_) {
      std::copy_n(from, sample_bytes_, to);
      return;
    }
    if (!is_zeroed_) std::fill_n(to, sample_bytes_, 0);
    if (sample.size_bytes() == 0) return;
    copy_to_corner(from, sample.shape(), to, std::span(values_.shape()).subspan(1),
                   size_of(values_.dtype()));
  }

 private:
  std::vector<Array> samples_;
  Array values_;
  std::size_t sample_bytes_;
  bool is_zeroed_;
  std::size_t written_bytes_;
};

// The sample that the others must be like. An empty list has no type or further axes to go by.
const Array& model_sample(const std::vector<Array>& samples) {
  const auto found =
      std::ranges::find_if(samples, [](const Array& sample) { return sample.size_bytes() > 0; });
  return found == samples.end() ? samples.front() : *found;
}

bool goes_with(const Array& sample, const Array& model, bool is_padded) {
  const bool has_same_type = sample.dtype() == model.dtype();
  if (!is_padded) return has_same_type && sample.shape() == model.shape();
  if (sample.size_bytes() == 0) return true;
  return has_same_type && sample.shape().size() == model.shape().size();
}

std::string type_and_shape(const Array& array) {
  return fmt::format("{} [{}]", name_of(array.dtype()), fmt::join(array.shape(), ", "));
}

// Writes each sample's shape to the column, and returns the largest extent of each axis.
Shape record_shapes(const std::vector<Array>& samples, const Array& model, Column& column) {
  Shape largest = model.shape();
  const std::size_t axes = largest.size();
  column.shapes = Array(DType::kInt64, {std::ssize(samples), std::ssize(largest)});
  for (std::size_t i = 0; i < samples.size(); ++i) {
    const Shape& shape = samples[i].shape();
    if (shape.size() != axes) continue;  // It is empty, and its shape stays all zeros.
    for (std::size_t axis = 0; axis < axes; ++axis) {
      largest[axis] = std::max(largest[axis], shape[axis]);
      column.shapes.as<std::int64_t>()[i * axes + axis] = shape[axis];
    }
  }
  return largest;
}

// An upper bound on the memory that the samples would take in a fresh mapping.
std::size_t touched_bytes(const std::vector<Array>& samples, const Shape& largest, DType dtype) {
  const auto page_bytes = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  const std::size_t row_bytes = bytes_per_row(largest, size_of(dtype));
  std::size_t bytes = 0;
  for (const Array& sample : samples) {
    if (sample.size_bytes() > 0) bytes += sample.shape()[0] * row_bytes + 2 * page_bytes;
  }
  return bytes;
}

std::shared_ptr<void> map_zero_pages(std::size_t bytes) {
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (memory == MAP_FAILED) {
    throw Error(fmt::format("there is no memory for a batch of {} bytes; lower batch_size", bytes));
  }
#ifdef MADV_NOHUGEPAGE
  madvise(memory, bytes, MADV_NOHUGEPAGE);  // Or each short sample would take 2 MB.
#endif
  return {memory, [bytes](void* start) { munmap(start, bytes); }};
}

// A user's function may have made numbers of a text, or an array of a number.
FieldType type_of_values(const Column& column, const Field& field) {
  if (column.type == FieldType::kImage) return column.type;
  const std::size_t sample_axes = column.values.shape().size() - 1;
  bool is_as_stored = sample_axes == 0;
  if (is_string(field)) is_as_stored = column.values.dtype() == DType::kUInt8 && sample_axes == 1;
  return is_as_stored ? column.type : FieldType::kArray;
}

}  // namespace

Collated collate(std::vector<Array> samples, const ColumnPlan& plan, Batch& batch,
                 const BatchHost& host) {
  Column& column = batch.columns[plan.index];
  const Array& model = model_sample(samples);
  const DType dtype = model.dtype();
  const bool is_padded = plan.collation == Collation::kPadded && !model.shape().empty();
  for (std::size_t i = 0; i < samples.size(); ++i) {
    if (goes_with(samples[i], model, is_padded)) continue;
    throw ArgumentError(fmt::format(
        "{}: field '{}' is {} after the Lambda, and {} in another sample of the batch; give them "
        "one type and {}",
        host.place_of(batch.indices.as<std::int64_t>()[i]), column.name, type_and_shape(samples[i]),
        type_and_shape(model), is_padded ? "number of axes" : "shape, as a resize does"));
  }
  const Shape sample_shape = is_padded ? record_shapes(samples, model, column) : model.shape();
  Shape shape = sample_shape;
  shape.insert(shape.begin(), std::ssize(samples));
  const std::size_t bytes = Array(dtype, shape, nullptr).size_bytes();

  std::size_t written_bytes = bytes;
  std::shared_ptr<void> memory = host.users_memory(bytes);
  if (!memory && is_padded && bytes >= kMinSparseBytes) {
    const std::size_t touched = touched_bytes(samples, sample_shape, dtype);
    if (touched < bytes / kMinPaddingFactor) {
      memory = map_zero_pages(bytes);
      written_bytes = touched;
    }
  }
  if (!memory) memory = host.pooled_memory(plan.index, bytes);
  column.values = Array(dtype, std::move(shape), std::move(memory));
  column.type = type_of_values(column, *plan.field);

  const bool is_zeroed = written_bytes < bytes;
  return {std::make_unique<CopyPass>(std::move(samples), column.values, is_zeroed, written_bytes),
          bytes - written_bytes};
}

}  // namespace headrace
