#include "loader/schedule/batch_maker.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "base/context.h"
#include "base/numbers.h"
#include "base/timed.h"
#include "headrace/error.h"
#include "loader/collate.h"
#include "loader/sample_maker.h"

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
      full_batch_(storage_->order().longest_batch()),
      plan_(dataset_, options_.fields, transforms,
            {(full_batch_ + options_.threads - 1) / options_.threads, options_.defer_conversion}) {
  double batch_bytes = 1;
  bool has_label = false;
  for (const ColumnPlan& plan : plan_.columns) {
    const double mean_stored = static_cast<double>(dataset_.stats(plan.field->name).stored_bytes) /
                               std::max(1.0, static_cast<double>(dataset_.size()));
    // Images whose size is up to a user's function count as large.
    const double unknown =
        plan.pipeline.is_open() && plan.pipeline.spec().is_image ? kPrefetchBytes : 0;
    batch_bytes += unknown + static_cast<double>(full_batch_) *
                                 std::max(static_cast<double>(plan.bytes), mean_stored);
    if (!options_.padding_label || plan.field->role != Role::kLabel) continue;
    has_label = true;
    try {  // Fails now, not at the epoch's end.
      std::int64_t label = 0;
      convert_numbers(DType::kInt64, &*options_.padding_label, plan.pipeline.spec().dtype, &label,
                      1);
    } catch (const Error&) {
      rethrow_at(fmt::format("{}: field '{}'", dataset_.path().string(), plan.name));
    }
  }
  if (options_.padding_label && !has_label) {
    throw ArgumentError(
        "padding_label needs a label among the fields; use each batch's count of padding instead");
  }
  prefetch_ = options_.prefetch > 0
                  ? options_.prefetch
                  : static_cast<int>(std::clamp(kPrefetchBytes / batch_bytes, 3.0, 64.0));
  const auto new_pool = [&] { return std::make_shared<BufferPool>(prefetch_ + 4); };
  pools_.resize(plan_.columns.size());
  std::ranges::generate(pools_, new_pool);
  index_pool_ = new_pool();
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
  draft.batch.columns.reserve(plan_.columns.size());
  draft.gathered.reserve(plan_.columns.size());
  for (const ColumnPlan& plan : plan_.columns) {
    const FieldSpec& spec = plan.pipeline.spec();
    BufferPool& pool = *pools_[draft.gathered.size()];
    draft.batch.columns.push_back({plan.name,
                                   spec.following ? FieldType::kArray : plan.field->type,
                                   plan.gathered ? Array() : take(pool, spec.dtype, plan.shape),
                                   {},
                                   plan.pending});
    draft.gathered.emplace_back(plan.gathered ? size : 0);
  }
  return draft;
}

void BatchMaker::load_arrays(const ColumnPlan& plan, std::span<const Row> rows, Array* out,
                             Workspace& workspace) const {
  const DType stored = plan.field->dtype;
  for (const Row& row : rows) {
    const auto [shape, elements] = reader_.array(row, plan.source, workspace.scratch);
    const Array& array = *out++ = Array(plan.pipeline.spec().dtype, shape);
    convert_numbers(stored, elements.data(), array.dtype(), array.data(),
                    elements.size() / size_of(stored));
  }
}

void BatchMaker::load_numbers(const ColumnPlan& plan, std::span<const Row> rows, std::uint8_t* out,
                              Workspace& workspace) const {
  const DType stored = plan.field->dtype;
  const DType dtype = plan.pipeline.spec().dtype;
  const std::size_t count = plan.bytes / size_of(dtype);
  for (const Row& row : rows) {
    const ByteSpan elements = reader_.elements(row, plan.source, workspace.scratch);
    if (dtype == stored && plan.bytes == 8) {
      std::memcpy(out, elements.data(), 8);  // A label: too small for a call.
    } else {
      convert_numbers(stored, elements.data(), dtype, out, count);
    }
    out += plan.bytes;
  }
}

void BatchMaker::load_images(const ColumnPlan& plan, std::span<const Row> rows, std::uint8_t* out,
                             const Draft& draft, std::int64_t first, Workspace& workspace) const {
  const GroupLayout& layout = reader_.layout();
  const std::size_t dense_bytes = layout.is_dense(plan.source) ? layout.stride(plan.source) : 0;
  const std::size_t ahead = 1 + kLookAheadBytes / (dense_bytes + 1);
  const auto channels = static_cast<int>(plan.field->shape[2]);
  StoredImage image;
  for (std::size_t i = 0; i < rows.size(); ++i, out += plan.bytes) {
    if (dense_bytes > 0 && i > 0) {  // Dense images differ only in their place.
      image.pixels.data = reader_.entry(rows[i], plan.source);
    } else {
      const Timed reading(workspace.read_time);
      image = reader_.image(rows[i], plan.source, workspace.scratch);
    }
    workspace.canvas.start(image, channels, options_.fast_decode);
    if (plan.pipeline.changes_canvas()) {
      Random draws = draft.slice.draws(first + std::int64_t(i)).fork(plan.source);
      plan.pipeline.apply(workspace.canvas, draws);
    }
    plan.pipeline.write(
        workspace.canvas, out,
        {reader_.entry(rows[std::min(i + ahead, rows.size() - 1)], plan.source), dense_bytes},
        draft.may_stream);
  }
}

void BatchMaker::load_samples(Draft& draft, std::int64_t first, std::span<const Row> rows,
                              StageTimes& times) const {
  thread_local const auto kMaker = std::make_unique<SampleMaker>();
  std::vector<SampleMaker::Target> targets(plan_.columns.size());
  for (std::int64_t slot = first; const Row& row : rows) {
    for (std::size_t number = 0; number < targets.size(); ++number) {
      if (plan_.columns[number].gathered) {
        targets[number].array = &draft.gathered[number][slot];
      } else {
        targets[number].bytes = draft.batch.columns[number].values.as<std::uint8_t>().data() +
                                slot * plan_.columns[number].bytes;
      }
    }
    kMaker->make({plan_, reader_, row, draft.slice.draws(slot++), options_.fast_decode,
                  draft.may_stream, targets},
                 times);
  }
}

void BatchMaker::load(Draft& draft, std::int64_t first, std::span<const std::int64_t> indices,
                      StageTimes& times) const {
  thread_local const auto kOwned = std::make_unique<Workspace>();
  Workspace& workspace = *kOwned;
  const std::span rows(workspace.rows.data(), indices.size());
  const Storage::Held held = storage_->fetch(indices, rows, times.read);
  for (std::size_t number = 0; number < plan_.columns.size(); ++number) {
    const ColumnPlan& plan = plan_.columns[number];
    if (!plan.plain) continue;
    // In one burst, so that the misses in the address translation cache overlap.
    for (const Row& row : rows) __builtin_prefetch(reader_.entry(row, plan.source));
    if (plan.gathered) {
      load_arrays(plan, rows, &draft.gathered[number][first], workspace);
      continue;
    }
    auto* out =
        static_cast<std::uint8_t*>(draft.batch.columns[number].values.data()) + first * plan.bytes;
    if (plan.field->type == FieldType::kImage) {
      load_images(plan, rows, out, draft, first, workspace);
    } else {
      load_numbers(plan, rows, out, workspace);
    }
  }
  if (!plan_.all_plain) load_samples(draft, first, rows, times);
  flush_streams();
  times.read += std::exchange(workspace.read_time, {});
  times.decode += workspace.canvas.take_decode_time();
}

void BatchMaker::fill(Draft& draft, std::int64_t first, std::int64_t last,
                      StageTimes& times) const {
  // After an error a run is made again, and a user's function must not be.
  if (plan_.calls_user && !plan_.all_plain && last - first > 1) {
    for (std::int64_t i = first; i < last; ++i) fill(draft, i, i + 1, times);
    return;
  }
  const auto indices = draft.batch.indices.as<std::int64_t>().subspan(first, last - first);
  draft.slice.samples(first, indices);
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

void BatchMaker::mark_padding(const Slice& slice, const Array& labels) const {
  if (labels.shape().size() != 1) return;
  for (std::int64_t slot = slice.size - slice.padding; slot < slice.size; ++slot) {
    convert_numbers(DType::kInt64, &*options_.padding_label, labels.dtype(),
                    &labels.as<std::uint8_t>()[slot * size_of(labels.dtype())], 1);
  }
}

void BatchMaker::change_batch(Draft& draft, StageTimes& times) const {
  const std::int64_t first = draft.batch.indices.as<std::int64_t>()[0];
  BatchScene scene{draft.batch, times.lambdas, options_.padding_label ? draft.slice.padding : 0};
  try {
    for (const ColumnPlan& plan : plan_.columns) {
      // Each view has the same ops on the batch. Their stream is apart from every sample's.
      if (plan.view == 0) plan.pipeline.finish(scene, draft.slice.draws(0).fork(~plan.source));
    }
  } catch (const Error&) {
    rethrow_at(reader_.place_of(first) + ", or another in its batch");
  }
}

void BatchMaker::finish(Draft& draft, StageTimes& times) const {
  const auto indices = draft.batch.indices.as<std::int64_t>();
  reader_.check_unchanged(indices);
  for (std::size_t number = 0; number < plan_.columns.size(); ++number) {
    const ColumnPlan& plan = plan_.columns[number];
    Column& column = draft.batch.columns[number];
    if (plan.gathered) {
      collate(
          std::exchange(draft.gathered[number], {}), plan.padded, column,
          [&](std::size_t bytes) { return allocate(*pools_[number], bytes); },
          [&](std::size_t sample) { return reader_.place_of(indices[sample]); });
      // A user's function may have made numbers of text, or an array of a number.
      const std::size_t axes = column.values.shape().size();
      const bool same =
          is_string(*plan.field) ? column.values.dtype() == DType::kUInt8 && axes == 2 : axes == 1;
      if (!same && column.type != FieldType::kImage) column.type = FieldType::kArray;
    }
    if (options_.padding_label && plan.field->role == Role::kLabel)
      mark_padding(draft.slice, column.values);
  }
  if (plan_.changes_batches) change_batch(draft, times);
  std::erase(draft.skipped, "");
}

}  // namespace headrace
