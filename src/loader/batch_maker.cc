#include "loader/batch_maker.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <functional>
#include <numeric>
#include <utility>

#include "base/context.h"
#include "base/numbers.h"
#include "base/timed.h"
#include "headrace/error.h"

namespace headrace {
namespace {

constexpr std::int64_t kPrefetchBytes = 16 << 20;

// Far enough ahead to hide the memory's latency, and near enough to stay in the first-level cache.
constexpr std::size_t kLookAheadBytes = 3072;

std::size_t bytes_in(DType dtype, const Shape& shape) {
  return Array(dtype, shape, nullptr).size_bytes();
}

Shape batched(std::int64_t size, Shape shape) {
  shape.insert(shape.begin(), size);
  return shape;
}

FieldSpec spec_of(const Field& field, const FieldStats& stats) {
  FieldSpec spec{.is_image = field.type == FieldType::kImage, .dtype = field.dtype};
  if (!spec.is_image) return spec;
  const auto extent = [&](int i) {
    // With no samples, any size will do that no crop exceeds.
    if (stats.min_shape.empty()) {
      const int side = field.shape[i] == kVariable ? 4096 : static_cast<int>(field.shape[i]);
      return Extent{side, side};
    }
    return Extent{static_cast<int>(stats.min_shape[i]), static_cast<int>(stats.max_shape[i])};
  };
  spec.channels = static_cast<int>(field.shape[2]);
  spec.height = extent(0);
  spec.width = extent(1);
  return spec;
}

Transforms::ByField ops_by_field(const Dataset& dataset, const std::vector<std::string>& fields,
                                 const Transforms& transforms) {
  Transforms::ByField ops = transforms.by_field();
  for (const auto& [name, list] : ops) {
    std::ignore = dataset.field_index(name);
    if (std::ranges::count(fields, name) == 0)
      throw ArgumentError(
          fmt::format("field '{}' has a pipeline, but is not among `fields`", name));
  }
  if (transforms.for_image().empty()) return ops;
  const auto image = std::ranges::find_if(fields, [&](const std::string& name) {
    return dataset.schema()[dataset.field_index(name)].type == FieldType::kImage;
  });
  if (image == fields.end()) {
    throw ArgumentError(
        dataset.path().string() +
        ": a list of ops applies to the image field, and none is loaded; give ops by field");
  }
  ops[*image] = transforms.for_image();
  return ops;
}

// Copies an array into the corner of a larger one.
void copy_padded(const std::uint8_t*& from, std::span<const std::int64_t> shape, std::uint8_t* to,
                 std::span<const std::int64_t> padded, std::size_t element) {
  const std::size_t stride =
      std::accumulate(padded.begin() + 1, padded.end(), element, std::multiplies<>());
  if (std::ranges::equal(shape.subspan(1), padded.subspan(1))) {
    std::copy_n(from, shape[0] * stride, to);
    from += shape[0] * stride;
    return;
  }
  for (std::int64_t i = 0; i < shape[0]; ++i)
    copy_padded(from, shape.subspan(1), to + i * stride, padded.subspan(1), element);
}

}  // namespace

struct BatchMaker::Workspace {
  Canvas canvas;
  Scratch scratch;
  std::array<Row, kLongestRun> rows;
  std::chrono::nanoseconds read_time{};
};

BatchMaker::BatchMaker(Dataset dataset, LoaderOptions given, const Transforms& transforms,
                       std::shared_ptr<Storage> storage)
    : dataset_(std::move(dataset)),
      reader_(Reader::of(dataset_)),
      options_(std::move(given)),
      storage_(std::move(storage)),
      full_batch_(storage_->order().longest_batch()) {
  const LoaderOptions& options = options_;
  Transforms::ByField ops = ops_by_field(dataset_, options.fields, transforms);
  double batch_bytes = 1;
  for (const std::string& name : options.fields) {
    if (std::ranges::count(options.fields, name) > 1)
      throw ArgumentError(fmt::format("`fields` has '{}' twice", name));
    sources_.push_back(plan(name, ops[name]));
    const double mean_stored = static_cast<double>(dataset_.stats(name).stored_bytes) /
                               std::max(1.0, static_cast<double>(dataset_.size()));
    batch_bytes += static_cast<double>(full_batch_) *
                   std::max(static_cast<double>(sources_.back().bytes), mean_stored);
  }
  prefetch_ = options.prefetch > 0
                  ? options.prefetch
                  : static_cast<int>(std::clamp(kPrefetchBytes / batch_bytes, 3.0, 64.0));
  const auto new_pool = [&] { return std::make_shared<BufferPool>(prefetch_ + 4); };
  for (Source& source : sources_) source.pool = new_pool();
  index_pool_ = new_pool();
  if (options.padding_label && std::ranges::none_of(sources_, [](const Source& source) {
        return source.field->role == Role::kLabel;
      })) {
    throw ArgumentError(
        "padding_label needs a label among the fields; use each batch's count of padding instead");
  }
}

BatchMaker::Source BatchMaker::plan(const std::string& name, const std::vector<Op>& ops) const {
  const std::size_t column = dataset_.field_index(name);
  const Field& field = dataset_.schema()[column];
  try {
    if (!ops.empty() && (field.type == FieldType::kText || field.type == FieldType::kBytes)) {
      throw ArgumentError("text and bytes take no ops");
    }
    const FieldSpec spec = spec_of(field, dataset_.stats(name));
    Source source{column, &field,
                  Pipeline(spec, ops, (full_batch_ + options_.threads - 1) / options_.threads),
                  field.shape};
    if (options_.defer_conversion) source.pending = source.pipeline.defer_conversion();
    if (options_.padding_label &&
        field.role == Role::kLabel) {  // Fails now, not at the epoch's end.
      std::int64_t label = 0;
      convert_numbers(DType::kInt64, &*options_.padding_label, source.pipeline.dtype(), &label, 1);
    }
    if (spec.is_image) source.shape = source.pipeline.image_shape();
    source.ragged = std::ranges::count(source.shape, kVariable) > 0;
    if (!source.ragged) source.bytes = bytes_in(source.pipeline.dtype(), source.shape);

    return source;
  } catch (const Error&) {
    rethrow_at(fmt::format("{}: field '{}'", dataset_.path().string(), name));
  }
}

std::shared_ptr<void> BatchMaker::allocate(BufferPool& pool, std::size_t bytes) const {
  auto memory =
      options_.allocate && &pool != index_pool_.get() ? options_.allocate(bytes) : nullptr;
  return memory ? memory : pool.take(bytes);
}

Draft BatchMaker::start(Slice slice) const {
  const std::int64_t size = slice.size;
  // A short batch takes a full buffer, so that all of a pool's are alike.
  const auto take = [&](BufferPool& pool, DType dtype, const Shape& shape) {
    return Array(dtype, batched(size, shape),
                 allocate(pool, bytes_in(dtype, batched(full_batch_, shape))));
  };
  Draft draft{std::move(slice)};
  draft.batch.indices = take(*index_pool_, DType::kInt64, {});
  draft.batch.padding = draft.slice.padding;
  draft.skipped.resize(options_.skip_bad_samples ? size : 0);
  draft.batch.columns.reserve(sources_.size());
  draft.ragged.reserve(sources_.size());
  for (const Source& source : sources_) {
    draft.batch.columns.push_back(
        {source.field->name,
         source.field->type,
         source.ragged ? Array() : take(*source.pool, source.pipeline.dtype(), source.shape),
         {},
         source.pending});
    draft.ragged.emplace_back(source.ragged ? size : 0);
  }
  return draft;
}

void BatchMaker::load_ragged(const Source& source, std::span<const Row> rows, Array* out,
                             Workspace& workspace) const {
  const DType stored = source.field->dtype;
  for (const Row& row : rows) {
    const auto [shape, elements] = reader_.array(row, source.column, workspace.scratch);
    const Array& array = *out++ = Array(source.pipeline.dtype(), shape);
    convert_numbers(stored, elements.data(), array.dtype(), array.data(),
                    elements.size() / size_of(stored));
  }
}

void BatchMaker::load_numbers(const Source& source, std::span<const Row> rows, std::uint8_t* out,
                              Workspace& workspace) const {
  const DType stored = source.field->dtype;
  const DType dtype = source.pipeline.dtype();
  const std::size_t count = source.bytes / size_of(dtype);
  for (const Row& row : rows) {
    const ByteSpan elements = reader_.elements(row, source.column, workspace.scratch);
    if (dtype == stored && source.bytes == 8) {
      std::memcpy(out, elements.data(), 8);  // A label: too small for a call.
    } else {
      convert_numbers(stored, elements.data(), dtype, out, count);
    }
    out += source.bytes;
  }
}

void BatchMaker::load_images(const Source& source, std::span<const Row> rows, std::uint8_t* out,
                             const Slice& slice, std::int64_t first, Workspace& workspace) const {
  const GroupLayout& layout = reader_.layout();
  const std::size_t dense_bytes = layout.is_dense(source.column) ? layout.stride(source.column) : 0;
  const std::size_t ahead = 1 + kLookAheadBytes / (dense_bytes + 1);
  const auto channels = static_cast<int>(source.field->shape[2]);
  for (std::size_t i = 0; i < rows.size(); ++i, out += source.bytes) {
    std::optional<Timed> reading;  // Too dear for small images.
    if (dense_bytes == 0) reading.emplace(workspace.read_time);
    workspace.canvas.start(reader_.image(rows[i], source.column, workspace.scratch), channels,
                           options_.fast_decode);
    reading.reset();
    const Random draws = source.pipeline.has_geometry()
                             ? slice.draws(first + std::int64_t(i)).fork(source.column)
                             : Random(0);
    source.pipeline.run(
        workspace.canvas, draws, out,
        {reader_.entry(rows[std::min(i + ahead, rows.size() - 1)], source.column), dense_bytes});
  }
}

void BatchMaker::load(Draft& draft, std::int64_t first, std::span<const std::int64_t> indices,
                      StageTimes& times) const {
  thread_local const auto kOwned = std::make_unique<Workspace>();
  Workspace& workspace = *kOwned;
  const std::span rows(workspace.rows.data(), indices.size());
  const Storage::Held held = storage_->fetch(indices, rows, times.read);
  for (std::size_t number = 0; number < sources_.size(); ++number) {
    const Source& source = sources_[number];
    // In one burst, so that the misses in the address translation cache overlap.
    for (const Row& row : rows) __builtin_prefetch(reader_.entry(row, source.column));
    if (source.ragged) {
      load_ragged(source, rows, &draft.ragged[number][first], workspace);
      continue;
    }
    auto* out = static_cast<std::uint8_t*>(draft.batch.columns[number].values.data()) +
                first * source.bytes;
    if (source.field->type == FieldType::kImage) {
      load_images(source, rows, out, draft.slice, first, workspace);
    } else {
      load_numbers(source, rows, out, workspace);
    }
  }
  flush_streams();
  times.read += std::exchange(workspace.read_time, {});
  times.decode += workspace.canvas.take_decode_time();
}

void BatchMaker::fill(Draft& draft, std::int64_t first, std::int64_t last,
                      StageTimes& times) const {
  const auto indices = draft.batch.indices.as<std::int64_t>().subspan(first, last - first);
  for (std::int64_t i = first; i < last; ++i) indices[i - first] = draft.slice.sample(i);
  try {
    load(draft, first, indices, times);
  } catch (const Error& error) {
    reader_.check_unchanged(indices);
    if (indices.size() > 1) {
      for (std::int64_t i = first; i < last; ++i)
        fill(draft, i, i + 1, times);  // To find which it was.
    } else if (options_.skip_bad_samples && dynamic_cast<const FormatError*>(&error) != nullptr) {
      draft.skipped[first] = reader_.place_of(indices[0]) + ": " + error.what();
      replace(draft, first, times);
    } else {
      rethrow_at(reader_.place_of(indices[0]));
    }
  }
}

void BatchMaker::replace(Draft& draft, std::int64_t slot, StageTimes& times) const {
  constexpr int kAttempts = 100;
  const auto index = draft.batch.indices.as<std::int64_t>().subspan(slot, 1);
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    index[0] = draft.slice.replacement(slot, attempt);
    try {
      load(draft, slot, index, times);
      return;
    } catch (const FormatError&) {
      continue;
    }
  }
  throw FormatError(fmt::format("{} So are {} others that were tried in its place.",
                                draft.skipped[slot], kAttempts));
}

void BatchMaker::pad_ragged(const Source& source, const std::vector<Array>& samples,
                            Column& column) const {
  column.shapes = Array(DType::kInt64, {std::ssize(samples), std::ssize(source.shape)});
  Shape padded(source.shape.size());
  auto shapes = column.shapes.as<std::int64_t>().begin();
  for (const Array& sample : samples) {
    std::ranges::transform(padded, sample.shape(), padded.begin(),
                           [](auto a, auto b) { return std::max(a, b); });
    shapes = std::ranges::copy(sample.shape(), shapes).out;
  }
  const DType dtype = source.pipeline.dtype();
  const Shape shape = batched(std::ssize(samples), padded);
  column.values = Array(dtype, shape, allocate(*source.pool, bytes_in(dtype, shape)));
  const auto bytes = column.values.as<std::uint8_t>();
  std::ranges::fill(bytes, 0);
  for (std::size_t i = 0; i < samples.size(); ++i) {
    const std::uint8_t* from = samples[i].as<std::uint8_t>().data();
    if (samples[i].size_bytes() == 0) continue;
    copy_padded(from, samples[i].shape(), &bytes[i * (bytes.size() / samples.size())], padded,
                size_of(dtype));
  }
}

void BatchMaker::finish(Draft& draft) const {
  reader_.check_unchanged(draft.batch.indices.as<std::int64_t>());
  for (std::size_t number = 0; number < sources_.size(); ++number) {
    const Source& source = sources_[number];
    Column& column = draft.batch.columns[number];
    if (source.ragged) pad_ragged(source, std::exchange(draft.ragged[number], {}), column);
    if (!options_.padding_label || source.field->role != Role::kLabel || !source.shape.empty())
      continue;
    for (std::int64_t slot = draft.slice.size - draft.slice.padding; slot < draft.slice.size;
         ++slot) {
      convert_numbers(DType::kInt64, &*options_.padding_label, column.values.dtype(),
                      &column.values.as<std::uint8_t>()[slot * source.bytes], 1);
    }
  }
  std::erase(draft.skipped, "");
}

std::string BatchMaker::describe() const {
  std::vector<std::string> lines;
  for (const Source& source : sources_) {
    const bool decodes = source.field->type == FieldType::kImage && !has_fixed_shape(*source.field);
    std::string shape = "N";
    for (const std::int64_t extent : source.shape)
      shape += extent == kVariable ? ", padded" : fmt::format(", {}", extent);
    lines.push_back(fmt::format(
        "{}: {}{} -> {} [{}]", source.field->name, decodes ? "decode what is needed -> " : "",
        source.pipeline.describe(), name_of(source.pipeline.dtype()), shape));
  }
  return fmt::to_string(fmt::join(lines, "\n"));
}

}  // namespace headrace
